#include "name_match.h"
#include "support.h"

SUITE(name_match);

Test(name_match, knows_each_of_bashs_extended_forms)
{
    static const struct {
        const char *pattern, *matched, *unmatched;
    } cases[] = {
        {"*.@(weight|bias)", "fc.bias", "fc.bias.grad"},
        {"@(loss|*weight*)", "a.weight.grad", "losses"},
        {"x?(.grad)", "x", "x.grad.grad"},
        {"x*(.grad)", "x.grad.grad", "x.gra"},
        {"conv+([0-9]).bias", "conv12.bias", "conv.bias"},
        {"+(a|)b", "b", "a"},
        {"!(*.grad|loss)", "loss2", "x.grad"},
        {"!(a).w", "aa.w", "a.w"},
        {"@(a|b@(c|d))e", "bde", "de"},
        {"@([)|]|\\))", "|", "]"},
        {"@([![:digit:]]|[]])?", "]1", "11"},
        {"@(a|b", "@(a|b", "a"},
        {"f(x)*", "f(x)", "fx"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        cr_expect(rsi_name_matches(cases[i].pattern, cases[i].matched), "%s", cases[i].pattern);
        cr_expect_not(rsi_name_matches(cases[i].pattern, cases[i].unmatched), "%s",
                      cases[i].pattern);
    }
}
