/* A comparison of two runs or batches, for people. */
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

static void print_result(rsi_screen screen, const json_t *comparison)
{
    rsi_print_in_capitals(screen, rsi_comparison_passed(comparison) ? RSI_GREEN : RSI_RED,
                          rsi_text_in(comparison, "result"));
    fputs("  ", screen.out);
}

static void print_distances(FILE *out, const json_t *distances, double tolerance)
{
    int64_t failed = rsi_integer_in(distances, "failed"),
            noise = rsi_integer_in(distances, "noise");
    int64_t unmeasured = rsi_integer_in(distances, "unmeasured");
    int64_t tensors = rsi_integer_in(distances, "tensors"),
            scalars = rsi_integer_in(distances, "scalars");
    fprintf(out, "Of %s and %s, the number within %g at every shared step is %" PRId64 ".\n",
            rsi_counted(tensors, "tensor").text, rsi_counted(scalars, "scalar").text, tolerance,
            tensors + scalars - failed - noise - unmeasured);
    const json_t *old_runs = json_object_get(distances, "format_1_runs");
    for (size_t i = 0; i < json_array_size(old_runs); i++)
        fprintf(out,
                "Run %lld was stored in format version 1, without projections, so it cannot be "
                "compared by --tensor-tolerance; run it again.\n",
                json_integer_value(json_array_get(old_runs, i)));
    if (noise)
        fprintf(out, "Left out as the rounding noise of a zero: %s.\n",
                rsi_counted(noise, "tensor").text);
    if (rsi_integer_in(distances, "left_out"))
        fprintf(out, "Left out, at steps that only one run checked: %s.\n",
                rsi_counted(rsi_integer_in(distances, "left_out"), "value").text);
}

static bool is_close_by_losses_alone(const json_t *comparison)
{
    return strcmp(rsi_text_in(comparison, "result"), "close") == 0 &&
           !json_is_object(json_object_get(comparison, "distances"));
}

static const char TENSORS_LEFT_OUT[] = "Only losses were held to the tolerance, and tensors were "
                                       "left out; --tensor-tolerance compares them.\n";

/* What the result rests on. */
static void print_reasons(FILE *out, const json_t *comparison)
{
    const json_t *runs[] = {json_object_get(comparison, "a"), json_object_get(comparison, "b")};
    int64_t a_steps = rsi_integer_in(runs[0], "steps"), b_steps = rsi_integer_in(runs[1], "steps");
    const json_t *distances = json_object_get(comparison, "distances");
    rsi_print_parting(out, comparison);
    for (int side = 0; side < 2; side++) {
        const char *fault = rsi_unstored_fault(runs[side], runs[!side]);
        if (fault)
            fprintf(out,
                    "Only run %" PRId64
                    " has a finding of %s, which its stored values cannot show.\n",
                    rsi_integer_in(runs[side], "run"), fault);
    }
    if (a_steps != b_steps)
        fprintf(out, "One run ends at step %" PRId64 " and the other at step %" PRId64 ".\n",
                a_steps, b_steps);
    if (json_is_object(json_object_get(comparison, "first_difference")))
        print_loss_gap(out, comparison);
    if (json_is_object(distances))
        print_distances(out, distances,
                        json_real_value(json_object_get(comparison, "tensor_tolerance")));
}

static void print_worst_tensors(rsi_screen screen, const json_t *comparison)
{
    json_t *worst = json_object_get(json_object_get(comparison, "distances"), "worst");
    rsi_print_objects(screen, worst, "Furthest tensors, in relative norm");
}

static void print_runs_left_out(FILE *out, const json_t *facts)
{
    int64_t others = rsi_integer_in(facts, "runs_left_out");
    if (!others)
        return;
    fputs("The tag ", out);
    rsi_print_text(out, rsi_text_in(facts, "tag"), NULL);
    fprintf(out, " has %" PRId64 " runs, and only the latest was compared; --batch compares all.\n",
            others + 1);
}

void rsi_print_comparison(rsi_db *db, rsi_screen screen, json_t *comparison)
{
    json_t *a = json_object_get(comparison, "a"), *b = json_object_get(comparison, "b");
    print_result(screen, comparison);
    print_reasons(screen.out, comparison);
    if (is_close_by_losses_alone(comparison))
        fputs(TENSORS_LEFT_OUT, screen.out);
    print_runs_left_out(screen.out, a);
    print_runs_left_out(screen.out, b);
    fputc('\n', screen.out);
    print_side(screen.out, "a", a);
    print_side(screen.out, "b", b);
    print_worst_tensors(screen, comparison);
    rsi_print_settings(db, screen, json_object_get(comparison, "settings"), "a", "b");
    rsi_print_objects(screen, json_object_get(comparison, "variants"), "Variants compared");
    print_costs(db, screen, a, b);
}

/* ---- Batches ---- */

static void print_batch_totals(FILE *out, const json_t *batch)
{
    const json_t *pairs = json_object_get(batch, "pairs");
    int64_t total = (int64_t)json_array_size(pairs), passed = 0, equal = 0;
    bool by_losses_alone = false;
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        passed += rsi_comparison_passed(pair);
        equal += strcmp(rsi_text_in(pair, "result"), "equal") == 0;
        by_losses_alone |= is_close_by_losses_alone(pair);
    }
    fprintf(out, "%s: %" PRId64 " equal, %" PRId64 " close, %" PRId64 " neither; %s unpaired.\n",
            rsi_counted(total, "pair").text, equal, passed - equal, total - passed,
            rsi_counted((int64_t)json_array_size(json_object_get(batch, "unpaired")), "run").text);
    if (by_losses_alone)
        fputs(TENSORS_LEFT_OUT, out);
    if (rsi_integer_in(batch, "superseded"))
        fprintf(out, "Left out for a later run with the same tag and options: %s.\n",
                rsi_counted(rsi_integer_in(batch, "superseded"), "run").text);
}

void rsi_print_batch_comparison(rsi_screen screen, const json_t *batch)
{
    print_result(screen, batch);
    print_batch_totals(screen.out, batch);
    size_t index;
    const json_t *run, *pair;
    json_array_foreach (json_object_get(batch, "unpaired"), index, run) {
        fputs(index == 0 ? "\nOnly in " : "Only in ", screen.out);
        print_side(screen.out, rsi_text_in(run, "only_in"), run);
    }
    json_array_foreach (json_object_get(batch, "pairs"), index, pair) {
        if (strcmp(rsi_text_in(pair, "result"), "equal") == 0)
            continue;
        fputc('\n', screen.out);
        print_result(screen, pair);
        print_reasons(screen.out, pair);
        print_side(screen.out, "a", json_object_get(pair, "a"));
        print_side(screen.out, "b", json_object_get(pair, "b"));
        if (!rsi_comparison_passed(pair))
            print_worst_tensors(screen, pair);
    }
}
