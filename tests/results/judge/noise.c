#include "made_up.h"

static made_up *verifying(rs_dtype dtype, bool in_f64)
{
    made_up *run = new_run(dtype);
    rsi_plan_verify(&run->plan, (rsi_verify_means){in_f64, true, dtype});
    return run;
}

/* What the parallel variant makes of a value, as a factor. */
typedef struct {
    double in_f64, in_own_dtype, when_shuffled;
} factors;

/* Every variant records a ramp; the nudged ones move it by `noise` times their nudge. */
static void put_all(made_up *run, int64_t step, rsi_record what, factors parallel, double noise)
{
    for (int v = 0; v < run->plan.variant_count; v++) {
        const rsi_variant *variant = &run->plan.variants[v];
        double factor = variant->dtype == RS_F64 ? parallel.in_f64 : parallel.in_own_dtype;
        factor *= variant->role == RSI_SHUFFLED ? parallel.when_shuffled : 1;
        factor = variant->twin == PARALLEL ? factor : 1;
        put(run, v, step, what, ramp(factor * (1 + noise * variant->nudge)));
    }
}

static const factors RIGHT = {1, 1, 1};

static const char *class_for(factors parallel, double noise)
{
    made_up *run = verifying(RS_BF16, true);
    put_all(run, 1, (rsi_record){"y"}, parallel, noise);
    const char *class = finish_at(run, 1);
    free_run(run);
    return class;
}

Test(noise, each_kind_of_difference_has_its_class)
{
    cr_assert_str_empty(class_for(RIGHT, 1));
    cr_assert_str_eq(class_for((factors){1 + 1e-9, 1, 1}, 1), "wrong");
    cr_assert_str_eq(class_for((factors){1, 1.5, 1}, 1), "precision");
    cr_assert_str_eq(class_for((factors){1, 1, 1.01}, 1), "schedule");
}

Test(noise, the_bound_follows_the_measured_noise)
{
    cr_assert_str_empty(class_for((factors){1 + 1e-9, 1, 1}, 1e3));
}

Test(noise, it_settles_on_the_first_wrong_tensor_and_reads_no_further)
{
    made_up *run = verifying(RS_F32, true);
    for (int64_t step = 1; step <= 5; step++)
        put_all(run, step, (rsi_record){"y"}, step < 3 ? RIGHT : (factors){2, 2, 1}, 1);
    cr_assert_str_eq(finish_at(run, 5), "wrong");
    cr_assert(rsi_judge_is_settled(run->judge));
    cr_assert_eq(run->outcome.steps, 3);
    assert_says(run, "it is 2 times the reference");
    free_run(run);
}

Test(noise, an_automatic_output_can_neither_fail_a_run_nor_pass_it)
{
    made_up *run = verifying(RS_F32, true);
    put_all(run, 1, (rsi_record){"fc", RSI_OUTPUT, RSI_AUTOMATIC_OUTPUT}, (factors){2, 2, 1}, 1);
    cr_assert_str_eq(finish_at(run, 1), "empty");
    free_run(run);
}

static const char *class_for_integers(rs_dtype dtype, int64_t single, int64_t parallel)
{
    made_up *run = verifying(dtype, false);
    for (int v = 0; v < run->plan.variant_count; v++)
        put_integer(run, v, 1, "hash", run->plan.variants[v].twin == PARALLEL ? parallel : single);
    const char *class = finish_at(run, 1);
    free_run(run);
    return class;
}

Test(noise, integers_of_any_size_must_be_equal)
{
    for (int bits = 1; bits < 63; bits++) {
        int64_t value = INT64_C(1) << bits;
        cr_assert_str_empty(class_for_integers(RS_F64, value + 1, value + 1));
        cr_assert_str_eq(class_for_integers(RS_F64, value, value + 1), "wrong", "2^%d", bits);
        cr_assert_str_eq(class_for_integers(RS_F64, -value, -value - 1), "wrong", "-2^%d", bits);
    }
    cr_assert_str_eq(class_for_integers(RS_F64, INT64_MIN, INT64_MAX), "wrong");
}

Test(noise, without_f64_a_count_may_be_tipped_but_not_be_off_by_a_share)
{
    cr_assert_str_empty(class_for_integers(RS_BF16, 3800, 3802));
    cr_assert_str_eq(class_for_integers(RS_BF16, 3800, 3900), "wrong");
}

/* Terms of size 1 have cancelled to 1e-6, and no nudge reaches them. */
Test(noise, constants_that_cancel_are_judged_by_the_references_own_error)
{
    for (int is_wrong = 0; is_wrong < 2; is_wrong++) {
        made_up *run = verifying(RS_F32, true);
        for (int v = 0; v < run->plan.variant_count; v++) {
            const rsi_variant *variant = &run->plan.variants[v];
            double rounding = rs_dtype_epsilon(variant->dtype) * (variant->twin ? -1 : 1);
            double bug = variant->twin && is_wrong ? 1e-9 : 0;
            put(run, v, 1, (rsi_record){"y"}, ramp(1e-6 + rounding + bug));
        }
        cr_assert_str_eq(finish_at(run, 1), is_wrong ? "wrong" : "");
        free_run(run);
    }
}

Test(noise, a_name_that_only_two_other_variants_compare_need_not_be_the_references)
{
    made_up *run = new_run(RS_F64);
    rsi_plan_add(&run->plan, "last", RANKS, RS_F64);
    run->plan.rules[run->plan.rule_count++] = (rsi_rule){.variant = PARALLEL, .pattern = "y"};
    run->plan.rules[run->plan.rule_count++] =
        (rsi_rule){.variant = 2, .against = PARALLEL, .pattern = "*"};
    rsi_plan_verify(&run->plan, (rsi_verify_means){.coarsest = RS_F64});
    put_all(run, 1, (rsi_record){"y"}, RIGHT, 1);
    put(run, PARALLEL, 1, (rsi_record){"local"}, ramp(1));
    put(run, 2, 1, (rsi_record){"local"}, ramp(1));
    cr_assert_str_empty(finish_at(run, 1));
    free_run(run);
}

static void put_masked(made_up *run, int64_t step, double mask, double factor, double noise)
{
    for (int v = 0; v < run->plan.variant_count; v++) {
        const rsi_variant *variant = &run->plan.variants[v];
        double scores[ELEMENTS];
        memcpy(scores,
               ramp((variant->twin == PARALLEL ? factor : 1) * (1 + noise * variant->nudge)),
               sizeof scores);
        scores[1] = scores[6] = mask;
        put(run, v, step, (rsi_record){"scores"}, scores);
    }
}

static const char *class_beside_a_mask(rs_dtype dtype, bool in_f64, double mask, double factor)
{
    made_up *run = verifying(dtype, in_f64);
    put_masked(run, 1, mask, factor, 2);
    const char *class = finish_at(run, 1);
    free_run(run);
    return class;
}

Test(noise, a_mask_hides_no_error_beside_it)
{
    static const double masks[] = {-1e9, -1e20, -3e38};
    for (int i = 0; i < 3; i++) {
        cr_assert_str_empty(class_beside_a_mask(RS_F32, true, masks[i], 1 + 1e-15));
        cr_assert_str_eq(class_beside_a_mask(RS_F32, true, masks[i], 1 + 1e-9), "wrong");
        cr_assert_str_eq(class_beside_a_mask(RS_F64, false, masks[i], 2), "wrong");
        cr_assert_str_empty(class_beside_a_mask(RS_BF16, false, masks[i], 1.01));
        cr_assert_str_eq(class_beside_a_mask(RS_BF16, false, masks[i], 2), "wrong");
    }
}

Test(noise, a_mask_beside_constants_hides_no_error_and_makes_up_no_pattern)
{
    made_up *run = verifying(RS_F32, true);
    put_masked(run, 1, -1e30, 1, 0);
    put_masked(run, 2, -1e30, 3, 0);
    cr_assert_str_eq(finish_at(run, 2), "wrong");
    assert_says(run, "by 200% in norm");
    assert_says(run, "Pattern: a constant factor: it is 3 times the reference.\nEverything was");
    free_run(run);
}
