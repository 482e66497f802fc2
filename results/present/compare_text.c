/* A comparison of two runs, for people. */
#include <inttypes.h>
#include <string.h>

#include "arithmetic.h"
#include "compare_runs.h"

void rsi_print_parting(FILE *out, const json_t *comparison)
{
    const json_t *first = json_object_get(comparison, "first_difference");
    if (!json_is_object(first)) {
        fputs(strcmp(rsi_text_in(comparison, "result"), "incomparable") == 0
                  ? "The runs have no recorded value in common.\n"
                  : "Every value that both runs recorded has the same bits.\n",
              out);
        return;
    }
    fprintf(out, "The runs part at step %" PRId64 ", in ", rsi_integer_in(first, "step"));
    rsi_print_text(out, rsi_text_in(first, "tensor"), NULL);
    fputs(" of ", out);
    rsi_print_text(out, rsi_text_in(first, "variant"), NULL);
    fputs(".\n", out);
}

/* Tables round reals, which could make two settings look alike. */
static json_t *in_full(json_t *value)
{
    if (json_is_real(value))
        return json_string(rsi_exact_text(json_real_value(value)).text);
    if (json_is_integer(value))
        return json_sprintf("%lld", json_integer_value(value));
    return json_is_null(value) ? json_string("-") : json_incref(value);
}

void rsi_print_settings(rsi_db *db, rsi_screen screen, json_t *changed, const char *a_heading,
                        const char *b_heading)
{
    json_t *rows = json_array(), *change;
    size_t index;
    json_array_foreach (changed, index, change) {
        json_t *row = json_pack("{ss}", "name", rsi_text_in(change, "name"));
        rsi_json_put(db, row, a_heading, in_full(json_object_get(change, "a")));
        rsi_json_put(db, row, b_heading, in_full(json_object_get(change, "b")));
        rsi_json_add(db, rows, row);
    }
    rsi_print_objects(screen, rows, "Settings that differ");
    json_decref(rows);
}

static void print_loss_gap(FILE *out, const json_t *comparison)
{
    const json_t *gap = json_object_get(comparison, "max_loss_gap"),
                 *tolerance = json_object_get(comparison, "tolerance");
    if (json_is_null(gap)) {
        if (json_is_real(tolerance))
            fputs("The tolerance is for losses, and these runs do not both have one.\n", out);
        return;
    }
    fprintf(out, "The largest %sloss gap is %s",
            json_is_true(json_object_get(comparison, "relative")) ? "relative " : "",
            json_is_real(gap) ? rsi_format("%.4g", json_real_value(gap)).text : "not finite");
    if (json_is_real(tolerance))
        fprintf(out, "; the tolerance is %g", json_real_value(tolerance));
    fputs(".\n", out);
}

static json_t *change_between(const json_t *before, const json_t *after)
{
    double from = json_number_value(before), to = json_number_value(after);
    if (!json_is_number(before) || !json_is_number(after) || from == 0 || from == to)
        return json_null();
    return to > 10 * from ? json_sprintf("x%.3g", to / from)
                          : json_sprintf("%+.1f%%", 100 * (to - from) / from);
}

static void print_costs(rsi_db *db, rsi_screen screen, json_t *a, json_t *b)
{
    static const char *const columns[] = {"variant",    "verdict", "worst_rel_l2", "memory_bytes",
                                          "sent_bytes", "calls",   "seconds"};
    json_t *rows = json_pack("[{ss} {ss} {ss}]", "run", "a", "run", "b", "run", "change");
    for (int i = 0; i < RSI_COUNT(columns); i++) {
        json_t *before = json_object_get(a, columns[i]), *after = json_object_get(b, columns[i]);
        json_t *cells[] = {before ? json_incref(before) : json_null(),
                           after ? json_incref(after) : json_null(), change_between(before, after)};
        for (size_t row = 0; row < 3; row++)
            rsi_json_put(db, json_array_get(rows, row), columns[i], cells[row]);
    }
    rsi_print_objects(screen, rows, "Error, and peak memory and traffic of a rank");
    json_decref(rows);
}

static void print_side(FILE *out, const char *letter, const json_t *facts)
{
    fprintf(out, "%s: run %" PRId64, letter, rsi_integer_in(facts, "run"));
    if (*rsi_text_in(facts, "tag")) {
        fputs(" (", out);
        rsi_print_text(out, rsi_text_in(facts, "tag"), NULL);
        fputc(')', out);
    }
    fputs(", ", out);
    rsi_print_text(out, rsi_text_in(facts, "command"), NULL);
    fputc('\n', out);
}

void rsi_print_comparison(rsi_db *db, rsi_screen screen, json_t *comparison)
{
    json_t *a = json_object_get(comparison, "a"), *b = json_object_get(comparison, "b");
    const char *result = rsi_text_in(comparison, "result");
    bool equal = strcmp(result, "equal") == 0, close = strcmp(result, "close") == 0;
    rsi_print_styled(screen, equal || close ? RSI_GREEN : RSI_RED,
                     equal                              ? "EQUAL"
                     : close                            ? "CLOSE"
                     : strcmp(result, "different") == 0 ? "DIFFERENT"
                                                        : "INCOMPARABLE");
    fputs("  ", screen.out);
    rsi_print_parting(screen.out, comparison);
    if (rsi_integer_in(a, "steps") != rsi_integer_in(b, "steps"))
        fprintf(screen.out, "One run ends at step %" PRId64 " and the other at step %" PRId64 ".\n",
                rsi_integer_in(a, "steps"), rsi_integer_in(b, "steps"));
    if (json_is_object(json_object_get(comparison, "first_difference")))
        print_loss_gap(screen.out, comparison);
    fputc('\n', screen.out);
    print_side(screen.out, "a", a);
    print_side(screen.out, "b", b);
    rsi_print_settings(db, screen, json_object_get(comparison, "settings"), "a", "b");
    rsi_print_objects(screen, json_object_get(comparison, "variants"), "Variants compared");
    print_costs(db, screen, a, b);
}
