#include "made_up.h"

/* The class of finding when the variant's y is `factor` times the reference's at `odd_step`. */
static const char *under(rsi_rule rule, double factor, int64_t odd_step)
{
    made_up *run = new_run(RS_F64);
    rule.variant = PARALLEL;
    run->plan.rules[run->plan.rule_count++] = rule;
    for (int64_t step = 1; step <= 4; step++) {
        put(run, SINGLE, step, (rsi_record){"y"}, ramp(1));
        put(run, PARALLEL, step, (rsi_record){"y"}, ramp(step == odd_step ? factor : 1));
    }
    const char *class = finish_at(run, 4);
    free_run(run);
    return class;
}

Test(tolerance, a_bound_holds_up_to_itself_and_no_further)
{
    rsi_rule rule = {.pattern = "y", .rtol = 0.01};
    cr_assert_str_empty(under(rule, 1.0099, 2));
    cr_assert_str_eq(under(rule, 1.0101, 2), "difference");
}

Test(tolerance, a_mean_spreads_one_error_over_all_steps)
{
    rsi_rule rule = {.pattern = "y", .criterion = RSI_BY_MEAN, .rtol = 0.01};
    cr_assert_str_empty(under(rule, 1.039, 2));
    cr_assert_str_eq(under(rule, 1.041, 2), "difference");
}

Test(tolerance, a_rule_waits_for_its_first_step)
{
    rsi_rule rule = {.pattern = "y", .from_step = 2};
    cr_assert_str_empty(under(rule, 2, 1));
    cr_assert_str_eq(under(rule, 2, 2), "difference");
}

Test(tolerance, a_rule_that_matches_nothing_fails)
{
    cr_assert_str_eq(under((rsi_rule){.pattern = "z"}, 1, 0), "empty");
}

Test(tolerance, copies_that_differ_are_drift_without_any_rule)
{
    made_up *run = new_run(RS_F32);
    put_copy(run, PARALLEL, 0, 1, (rsi_record){"w"}, ramp(1));
    put_copy(run, PARALLEL, 1, 1, (rsi_record){"w"}, ramp(2));
    cr_assert_str_eq(finish_at(run, 1), "drift");
    assert_says(run, "element [0] is 1 on rank 0 and 2 on rank 1");
    free_run(run);
}

Test(tolerance, integers_too_long_for_f64_are_told_apart)
{
    made_up *run = new_run(RS_F64);
    run->plan.rules[run->plan.rule_count++] = (rsi_rule){.pattern = "hash", .variant = PARALLEL};
    put_integer(run, SINGLE, 1, "hash", INT64_MAX);
    put_integer(run, PARALLEL, 1, "hash", INT64_MAX - 3);
    cr_assert_str_eq(finish_at(run, 1), "difference");
    assert_says(run, "the largest error is 3,");
    free_run(run);
}
