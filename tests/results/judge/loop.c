/* What holds whichever method judges. */
#include "made_up.h"

static made_up *comparing_everything(void)
{
    made_up *run = new_run(RS_F32);
    run->plan.rules[run->plan.rule_count++] =
        (rsi_rule){.variant = PARALLEL, .pattern = "*", .rtol = 1e-3};
    return run;
}

static void put_step(made_up *run, int64_t step)
{
    put(run, SINGLE, step, (rsi_record){"y"}, ramp((double)step));
    put(run, PARALLEL, step, (rsi_record){"y"}, ramp(step == 3 ? 4 : (double)step));
}

Test(loop, a_finished_run_is_judged_as_a_live_one_is)
{
    made_up *live = comparing_everything(), *finished = comparing_everything();
    for (int64_t step = 1; step <= 5; step++) {
        put_step(live, step);
        judge_through(live, step);
        put_step(finished, step);
    }
    cr_assert_str_eq(finish_at(live, 5), "difference");
    cr_assert_str_eq(finish_at(finished, 5), "difference");
    cr_assert_eq(live->outcome.findings[0].step, 3);
    cr_assert_eq(finished->outcome.findings[0].step, 3);
    cr_assert_eq(live->outcome.digest, finished->outcome.digest);
    cr_assert_eq(finished->outcome.steps, 5);
    free_run(live);
    free_run(finished);
}

Test(loop, the_digest_follows_the_values_and_not_the_layout)
{
    uint64_t digests[3];
    for (int i = 0; i < 3; i++) {
        made_up *run = comparing_everything();
        put(run, SINGLE, 1, (rsi_record){"y"}, ramp(1));
        if (i == 0)
            put_copy(run, PARALLEL, 1, 1, (rsi_record){"y"}, ramp(1));
        else
            put(run, PARALLEL, 1, (rsi_record){"y"}, ramp(i == 1 ? 1 : 1 + 1e-6));
        cr_assert_str_empty(finish_at(run, 1));
        digests[i] = run->outcome.digest;
        free_run(run);
    }
    cr_assert_eq(digests[0], digests[1]);
    cr_assert_neq(digests[1], digests[2]);
}

Test(loop, the_outcome_counts_by_the_kind_that_records_carry_whatever_their_names)
{
    made_up *run = new_run(RS_F32);
    run->plan.rules[run->plan.rule_count++] = (rsi_rule){.variant = PARALLEL, .pattern = "a*"};
    for (int64_t step = 1; step <= 2; step++) {
        for (int variant = SINGLE; variant <= PARALLEL; variant++) {
            put(run, variant, step, (rsi_record){"a", RSI_GRADIENT}, ramp(1));
            put(run, variant, step, (rsi_record){"a.grad", RSI_OTHER}, ramp(1));
            put(run, variant, step, (rsi_record){"b", RSI_GRADIENT}, ramp(variant));
        }
    }
    cr_assert_str_empty(finish_at(run, 2));
    rsi_tally gradients = rsi_checks_tally(&run->outcome.checks, RSI_GRADIENT),
              others = rsi_checks_tally(&run->outcome.checks, RSI_OTHER);
    cr_assert(gradients.compared == 2 && gradients.skipped == 2);
    cr_assert(others.compared == 2 && others.skipped == 0);
    free_run(run);
}

Test(loop, what_was_asked_for_replaces_an_automatic_record_of_its_name)
{
    made_up *run = comparing_everything();
    put(run, SINGLE, 1, (rsi_record){"w"}, ramp(1));
    put(run, PARALLEL, 1, (rsi_record){"w", RSI_PARAMETER, RSI_AUTOMATIC_PARAMETER}, ramp(7));
    put(run, PARALLEL, 1, (rsi_record){"w"}, ramp(1));
    cr_assert_str_empty(finish_at(run, 1));
    free_run(run);
}

Test(loop, comparing_nothing_does_not_pass)
{
    made_up *run = new_run(RS_F32);
    put(run, SINGLE, 1, (rsi_record){"y"}, ramp(1));
    cr_assert_str_eq(finish_at(run, 1), "empty");
    cr_assert_eq(run->outcome.verdict, RSI_FAIL);
    free_run(run);
}

Test(loop, a_flood_of_findings_leaves_room_for_what_ends_the_run)
{
    rsi_outcome outcome = {0};
    for (int i = 0; i < 100; i++)
        rsi_outcome_add(&outcome, &(rsi_finding){"difference", "", .tensor = "y"});
    rsi_outcome_add(&outcome, &(rsi_finding){"hang", ""});
    cr_assert_eq(outcome.finding_count, RSI_MOST_ERRORS);
    cr_assert_str_eq(outcome.findings[RSI_MOST_ERRORS - 1].class, "hang");
    rsi_outcome_clear(&outcome);
}
