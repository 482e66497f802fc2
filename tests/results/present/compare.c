#include <math.h>

#include "fixtures.h"

SUITE(compare);

static const char *compared(const char *arguments, int status, const char *outcome)
{
    result got = ranksim("compare %s --json", arguments);
    cr_assert_eq(got.status, status, "%s: %s%s", arguments, got.out, got.err);
    cr_assert_str_eq(member(got.out, "$.result"), outcome, "%s: %s", arguments, got.out);
    return got.out;
}

Test(compare, runs_that_check_differently_are_equal_in_what_they_share)
{
    ranksim_ok("run " TINY " --tag full");
    ranksim_ok("run " TINY " --no-reference --check-every 3 --shuffle 5");
    ranksim_ok("verify " TINY);
    compared("full 2", 0, "equal");
    compared("2 full", 0, "equal");
    cr_assert_str_eq(member(compared("last 2", 0, "equal"), "$.a.variant"), "parallel");
}

Test(compare, names_the_changed_option_and_the_first_tensor_that_it_reaches)
{
    ranksim_ok("run " TINY " --lr 0.01");
    ranksim_ok("run " TINY " --lr 0.0100001");
    const char *json = compared("1 2", 1, "different");
    cr_assert_str_eq(member(json, "$.settings[0].name"), "lr");
    cr_assert_str_eq(member(json, "$.settings[1]"), "");
    const char *text = ranksim("compare 1 2").out;
    assert_contains(text, "DIFFERENT  The runs part at step 1, in conv1.weight of single.");
    assert_contains(text, "0.01  0.0100001");
}

Test(compare, finds_the_earliest_difference_wherever_it_is)
{
    dice d = {8};
    invent((invented){.steps = 40});
    for (int i = 0; i < 8; i++) {
        int64_t in_loss = roll(&d, 1, 40), in_x = roll(&d, 1, 40);
        invent((invented){.steps = 40, .odd_step = in_loss, .odd_loss = 9, .x_changes_at = in_x});
        const char *json = compared("1 last", 1, "different");
        cr_assert_eq(strtol(member(json, "$.first_difference.step"), NULL, 10),
                     in_loss <= in_x ? in_loss : in_x);
        cr_assert_str_eq(member(json, "$.first_difference.tensor"), in_loss <= in_x ? "loss" : "x");
        cr_assert_eq(strtol(member(json, "$.variants[0].at_step"), NULL, 10), in_loss);
    }
}

Test(compare, a_tolerance_passes_gaps_up_to_itself_and_no_further)
{
    invent((invented){.steps = 4});
    invent((invented){.steps = 4, .odd_step = 2, .odd_loss = usual_loss(2) + 0.5});
    const char *json = compared("1 2 --tolerance 0.5", 0, "close");
    cr_assert_str_eq(member(json, "$.variants[0].mean_loss_gap"), "0.125");
    compared("1 2 --tolerance 0.499", 1, "different");
    compared("1 2 --tolerance 0.25 --relative", 0, "close");
    compared("1 2 --tolerance 0.249 --relative", 1, "different");
    assert_refused(ranksim("compare 1 2 --tolerance -1"), 2, "--tolerance");
}

Test(compare, no_tolerance_excuses_a_nan_a_missing_loss_or_missing_steps)
{
    invent((invented){.steps = 4});
    invent((invented){.steps = 4, .odd_step = 3, .odd_loss = NAN});
    invent((invented){.steps = 4, .without_loss = true, .x_changes_at = 2});
    invent((invented){.steps = 3});
    cr_assert_str_eq(member(compared("1 2 --tolerance 1e300", 1, "different"), "$.max_loss_gap"),
                     "Infinity");
    compared("1 3 --tolerance 1e300", 1, "different");
    compared("1 4 --tolerance 1e300", 1, "different");
    assert_contains(ranksim("compare 1 4").out, "ends at step 4 and the other at step 3");
}

Test(compare, the_variants_under_test_are_paired_whatever_their_names)
{
    invent((invented){"ddp", .steps = 4});
    invent((invented){"fsdp", .steps = 4, .x_changes_at = 3, .ranks = 5});
    const char *json = compared("1 2", 1, "different");
    cr_assert_str_eq(member(json, "$.first_difference.step"), "3");
    cr_assert_str_eq(member(json, "$.b.memory_bytes"), "1004");
    cr_assert_str_eq(member(json, "$.b.sent_bytes"), "14");
    assert_contains(ranksim("compare 1 2").out, "+27.3%");
}

Test(compare, comparing_nothing_does_not_pass)
{
    invent((invented){.steps = 0});
    compared("1 1", 1, "incomparable");
    compared("1 1 --tolerance 1", 1, "incomparable");
    assert_refused(ranksim("compare 1 nightly"), 2, "no run \"nightly\"");
    assert_refused(ranksim("compare 1"), 2, "missing");
}
