#include <math.h>
#include <xxhash.h>

#include "fixtures.h"

SUITE(compare_tensors);

enum { ELEMENTS = 64, STEPS = 4 };

/* A run with a weight w of ones, a scalar, and a tensor g that is odd at one step. */
typedef struct {
    int64_t odd_step;
    double factor, first; /* on all of the odd g; in place of its first element, unless 0 */
    bool missing, reshaped, never_g;
    double size;      /* of g's elements; 1 unless given */
    double own_error; /* of g, from the run's own reference */
    double scalar;
    int check_every;
    bool failed;
} oddity;

static void write_tensor(rsi_writer *writer, rsi_comparison *c, const char *name, oddity run)
{
    static rsi_projection_buckets buckets;
    bool odd = c->step == run.odd_step;
    double values[ELEMENTS], squares = 0;
    for (int i = 0; i < ELEMENTS; i++) {
        values[i] = (run.size ? run.size : 1) * (odd && run.factor ? run.factor : 1);
        values[i] = odd && i == 0 && run.first != 0 ? run.first : values[i];
        squares += isfinite(values[i]) ? values[i] * values[i] : 0;
    }
    rsi_region whole = odd && run.reshaped ? rsi_whole_region((int64_t[]){8, 8}, 2)
                                           : rsi_whole_region((int64_t[]){ELEMENTS}, 1);
    c->tensor->name = name;
    c->of[0] = (rsi_summary){
        .wants_projection = true, .l2 = sqrt(squares), .nonfinite = !isfinite(values[0])};
    rsi_projection_add(&c->of[0].projection, &buckets, &whole, values, 0, false);
    c->of[0].hash = XXH3_64bits(&c->of[0].projection, sizeof c->of[0].projection);
    c->of[1] = c->of[0];
    for (int v = 0; v < 2; v++)
        c->tensor->in[v] = (rsi_assembly){.count = 1, .recorded = RS_F32, .whole = whole};
    c->between[0] = (rsi_distance){1, 0, .measured = true, .rel_l2 = run.own_error};
    if (!run.never_g && !(odd && run.missing))
        rsi_series_add(rsi_writer_series(writer), c);
}

static void measure_nothing(void *arg, rsi_writer *writer)
{
}

static void store(oddity run)
{
    static const rsi_pairs pairs = {1, {{1, 0, true}}};
    static rsi_named_tensor tensor;
    static rsi_comparison c;
    enter_scratch();
    rsi_run_plan plan = {0};
    rsi_plan_add(&plan, "single", 1, RS_F32);
    rsi_plan_add(&plan, "parallel", 2, RS_F32);
    int every = run.check_every ? run.check_every : 1;
    rsi_phrase options = rsi_format("{\"check-every\":%d}", every);
    rsi_problem problem = {0};
    rsi_db db;
    rsi_db_open_to_write(&db, "ranksim.db", &problem);
    rsi_writer *writer = rsi_writer_new(
        &db, &(rsi_run_header){"s", "run", NULL, options.text, "", "", "", NULL, ""}, &plan);
    for (int64_t step = 1; step <= STEPS; step++) {
        write_invented_row(writer, &plan,
                           (invented_row){"norm", step, .scalar = true, .value = 1 + run.scalar});
        if (step % every != 0)
            continue;
        c = (rsi_comparison){.plan = &plan, .pairs = &pairs, .step = step, .tensor = &tensor};
        write_tensor(writer, &c, "w", (oddity){0});
        write_tensor(writer, &c, "g", run);
    }
    rsi_outcome outcome = {.verdict = run.failed ? RSI_FAIL : RSI_PASS, .steps = STEPS};
    rsi_writer_finish(writer, &(rsi_run_ending){&outcome, 1, "", measure_nothing});
    rsi_writer_free(writer);
    rsi_db_close(&db);
    cr_assert_eq(problem.status, RS_OK, "%s", problem.text);
}

/* The result, and the name, step and status of the worst tensor. */
static const char *outcome_of(const char *arguments)
{
    result got = ranksim("compare %s --json", arguments);
    const char *word = member(got.out, "$.result");
    cr_assert_eq(got.status, strcmp(word, "equal") != 0 && strcmp(word, "close") != 0);
    return sql("SELECT '%s: %s %s %s'", word, member(got.out, "$.distances.worst[0].tensor"),
               member(got.out, "$.distances.worst[0].step"),
               member(got.out, "$.distances.worst[0].status"));
}

#define assert_outcome(arguments, expected) cr_assert_str_eq(outcome_of(arguments), expected)

Test(compare_tensors, a_doubled_gradient_is_not_close_although_the_losses_are)
{
    ranksim("run bug-loss-scaled-twice --tag a");
    ranksim_ok("run bug-loss-scaled-twice --fixed --tag b");
    assert_contains(ranksim_ok("compare a b --tolerance 1e-4").out, "tensors were left out");
    result got = ranksim("compare a b --tensor-tolerance 1e-4");
    cr_assert_eq(got.status, 1);
    assert_contains(strstr(got.out, "Furthest tensors"), "fc1.weight.grad  parallel");
    assert_contains(outcome_of("a b --tolerance 1 --tensor-tolerance 1e-4"), ".grad 1 beyond");
    assert_refused(ranksim("compare a b --tensor-tolerance -1"), 2, "--tensor-tolerance");
}

Test(compare_tensors, layouts_are_close_and_both_tolerances_must_hold)
{
    ranksim_ok("run " TINY " --ranks 2");
    ranksim_ok("run " TINY " --ranks 4");
    ranksim_ok("run " TINY " --ranks 4 --lr 0.00101");
    assert_contains(outcome_of("1 2 --tensor-tolerance 1e-3"), "close");
    assert_contains(outcome_of("1 2 --tensor-tolerance 1e-12"), "different");
    assert_contains(outcome_of("2 3 --tensor-tolerance 0.5 --tolerance 1"), "close");
    assert_contains(outcome_of("2 3 --tensor-tolerance 0.5 --tolerance 1e-12"), "different");
    cr_assert_null(strstr(ranksim_ok("compare 1 2 --tensor-tolerance 1e-3").out, "left out"));
}

Test(compare_tensors, equal_tensors_have_one_projection_under_any_layout_and_jobs)
{
    ranksim_ok("run linear --style column --ranks 2 --jobs 1 --steps 1 --in 96 --out 192");
    ranksim_ok("run linear --style column --ranks 4 --jobs 2 --steps 1 --in 96 --out 192");
    cr_assert_str_eq(sql("SELECT max(kinds), max(copies) >= 4 FROM (SELECT count(*) AS copies,"
                         " count(DISTINCT projection) AS kinds FROM stored_tensor"
                         " JOIN stored_projection USING (run, series, step)"
                         " WHERE length(projection) = 272 GROUP BY hash)"),
                     "1|1");
}

Test(compare_tensors, a_distance_that_may_be_beyond_the_tolerance_is_not_close)
{
    store((oddity){0});
    store((oddity){.odd_step = 3, .first = 1.008}); /* one element: exactly 0.001 away */
    assert_outcome("1 2 --tensor-tolerance 0.0009", "different: g 3 beyond");
    assert_outcome("1 2 --tensor-tolerance 0.0019", "different: g 3 too near");
    assert_outcome("1 2 --tensor-tolerance 0.0021", "close: g 3 within");
    store((oddity){.scalar = 1});
    assert_outcome("1 3 --tensor-tolerance 0.499", "different: norm 1 beyond");
    assert_outcome("1 3 --tensor-tolerance 0.5", "close: norm 1 within");
}

Test(compare_tensors, no_tolerance_excuses_a_nan_a_missing_tensor_or_another_shape)
{
    store((oddity){0});
    store((oddity){.odd_step = 2, .first = NAN});
    store((oddity){.odd_step = 2, .missing = true});
    store((oddity){.never_g = true});
    store((oddity){.odd_step = 1, .reshaped = true});
    store((oddity){.odd_step = 3, .reshaped = true});
    store((oddity){.scalar = NAN});
    assert_outcome("1 2 --tensor-tolerance 1e300", "different: g 2 not finite");
    assert_outcome("1 3 --tensor-tolerance 1e300", "different: g 2 only in a");
    assert_outcome("4 1 --tensor-tolerance 1e300", "different: g 1 only in b");
    assert_outcome("1 5 --tensor-tolerance 1e300", "different: g 1 other shape");
    assert_outcome("1 6 --tensor-tolerance 1e300", "different: g 3 other shape");
    assert_outcome("1 7 --tensor-tolerance 1e300", "different: norm 1 not finite");
}

Test(compare_tensors, only_steps_that_a_run_was_told_to_skip_are_left_out)
{
    store((oddity){0});
    store((oddity){.check_every = 2});
    store((oddity){.check_every = 2, .odd_step = 2, .missing = true});
    assert_contains(ranksim_ok("compare 1 2 --tensor-tolerance 0").out,
                    "only one run checked: 8 values");
    assert_outcome("1 3 --tensor-tolerance 1", "different: g 2 only in a");
}

Test(compare_tensors, the_noise_of_a_zero_is_set_aside_only_on_full_evidence)
{
    static const struct {
        oddity first;
        double factor;
        const char *outcome;
    } cases[] = {
        {{.size = 1e-9, .own_error = 1.3}, -1, "close: g 2 noise"},
        {{.size = 1e-9, .own_error = 1e-6}, -1, "different: g 2 beyond"},
        {{.size = 1e-9, .own_error = 1.3, .failed = true}, -1, "different: g 2 beyond"},
        {{.size = 1e-2, .own_error = 1.3}, -1, "different: g 2 beyond"},
        {{.size = 1e-9, .own_error = 1.3}, 100, "different: g 2 beyond"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        store(cases[i].first);
        store((oddity){.size = cases[i].first.size, .odd_step = 2, .factor = cases[i].factor});
        assert_outcome(rsi_format("%zu last --tensor-tolerance 1e-4", 2 * i + 1).text,
                       cases[i].outcome);
    }
    assert_contains(ranksim_ok("compare 2 1 --tensor-tolerance 1e-4").out, "noise of a zero");
}

Test(compare_tensors, a_run_of_format_1_passes_only_with_equal_bits)
{
    shell("cp \"$SOURCE/tests/results/version-1.sqlite\" ranksim.db; chmod u+w ranksim.db");
    sql("UPDATE stored_series SET hash = hash + 1 WHERE run = 1;"
        " UPDATE stored_tensor SET hash = hash + 1 WHERE run = 1 AND step = 2;"
        " DELETE FROM stored_series WHERE name = 'conv1.output'"); /* which only verify records */
    const char *before = shell("cksum *").out;
    ranksim_ok("compare verified verified --tensor-tolerance 0");
    result got = ranksim("compare traced verified --tensor-tolerance 1e300");
    cr_assert_eq(got.status, 1);
    assert_contains(got.out, "INCOMPARABLE");
    assert_contains(got.out, "Run 1 was stored in format version 1");
    ranksim_ok("merge ranksim.db --db .new.db");
    cr_assert_str_eq(shell("cksum *").out, before);
    assert_contains(outcome_of("traced verified --tensor-tolerance 1e300 --db .new.db"),
                    "format 1");
}

Test(compare_tensors, merge_carries_projections_and_a_damaged_one_is_refused)
{
    store((oddity){0});
    store((oddity){.odd_step = 4, .factor = 1.0001});
    ranksim_ok("merge ranksim.db --db all.db");
    assert_outcome("1 2 --tensor-tolerance 1e-3 --db all.db", "close: g 4 within");
    sql("UPDATE stored_projection SET projection = substr(projection, 1, 100)");
    assert_refused(ranksim("compare 1 2 --tensor-tolerance 1"), 2, "damaged");
}
