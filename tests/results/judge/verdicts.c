/* What verify says, on the scenarios of flawed.c and on correct built-in ones. */
#include "arithmetic.h"
#include "support.h"
#include "text.h"

SUITE(verdicts);

static const char *verdict_of(const char *arguments, int status)
{
    result got = shell("'" FLAWED_PROGRAM "' verify %s", arguments);
    cr_assert_eq(got.status, status, "status %d for %s:\n%s%s", got.status, arguments, got.out,
                 got.err);
    return got.out;
}

static void assert_lacks(const char *text, const char *part)
{
    cr_assert_null(strstr(text, part), "did not expect \"%s\" in:\n%s", part, text);
}

Test(verdicts, a_gradient_wrong_by_one_part_in_a_million_is_caught_in_every_dtype)
{
    static const char *const dtypes[] = {"f64", "f32", "bf16", "f16"};
    for (int i = 0; i < RSI_COUNT(dtypes); i++) {
        assert_contains(verdict_of(rsi_format("layers --dtype %s", dtypes[i]).text, 0),
                        "equivalent up to rounding");
        const char *said =
            verdict_of(rsi_format("layers --flaw gradient --dtype %s", dtypes[i]).text, 1);
        assert_contains(said, "last.bias.grad is the first tensor that differs");
        assert_contains(said, "it is 1.000001 times the reference");
    }
}

Test(verdicts, each_pattern_is_named_and_no_other)
{
    static const char *const cases[][3] = {
        {"scaled --by 4", "1|y", "it is 4 times the reference, and 4 is the size of group world."},
        {"scaled --by 0.25", "1|y", "it is 1/4 times the reference, and 4 is the size of group"},
        {"scaled --by 3", "1|y", "it is 3 times the reference."},
        {"scaled --by 4.001", "1|y", "it is 4.001 times the reference."},
        {"scaled --by 0", "1|y", "zeros where the reference has values"},
        {"swapped", "1|y", "shards swapped"},
        {"stale", "2|y", "a stale value: it is what step 1 had.\n  Everything was right at step 1"},
        {"accumulated", "2|y", "step 1's value has been added to it"},
    };
    for (int i = 0; i < RSI_COUNT(cases); i++) {
        const char *said = verdict_of(rsi_format("shards --flaw %s", cases[i][0]).text, 1);
        assert_contains(said, cases[i][2]);
        assert_lacks(strstr(said, "Pattern:") + 1, "Pattern:");
        cr_assert_str_eq(sql("SELECT step, tensor FROM findings WHERE run = %d", i + 1),
                         cases[i][1]);
    }
}

Test(verdicts, one_wrong_shard_is_given_with_its_rank_and_region)
{
    const char *said = verdict_of("shards --flaw one-shard", 1);
    assert_contains(said,
                    "3000 of 12000 elements are wrong, in [4:6, 0:1500] of [8, 1500], on rank 2");
    assert_contains(said, "one shard only");
}

Test(verdicts, faults_that_need_no_comparison_are_explained)
{
    static const char *const cases[][2] = {
        {"drift", "replica drift in copy: it is 0 on rank 0 and 1 on rank 3"},
        {"nan", "y is NaN or infinite in 12000 of 12000 elements"},
        {"missing", "y is recorded by single"},
        {"unplaced", "does it need a placement?"},
        {"all-overflow --dtype f16", "the reference itself overflows f16"},
    };
    for (int i = 0; i < RSI_COUNT(cases); i++)
        assert_contains(verdict_of(rsi_format("shards --flaw %s", cases[i][0]).text, 1),
                        cases[i][1]);
}

Test(verdicts, a_hidden_cast_to_f32_is_not_taken_for_a_factor)
{
    const char *said = verdict_of("shards --flaw through-f32", 1);
    assert_contains(said, "look for a cast or a constant in f32");
    assert_lacks(said, "Pattern:");
}

Test(verdicts, an_overflow_that_one_rank_avoids_is_lost_precision)
{
    verdict_of("shards --flaw overflow --dtype bf16", 0);
    const char *said = verdict_of("shards --flaw overflow --dtype f16", 1);
    assert_contains(said, "right but losing precision");
    assert_contains(said, "y is right in f64, but in f16 it overflows");
    assert_contains(ranksim("show last --json").out, "\"rel_l2\": null, \"share_of_bound\": null");
}

Test(verdicts, a_module_output_is_named_before_the_gradients_that_it_spoils)
{
    const char *said = verdict_of("layers --flaw output", 1);
    assert_contains(said, "middle.output is the first tensor that differs");
    assert_contains(said, "The first result that it spoils is last.bias.grad");
}

Test(verdicts, an_output_whose_difference_is_undone_is_not_blamed)
{
    const char *said = verdict_of("layers --flaw undone", 1);
    assert_contains(said, "last.bias.grad is the first tensor that differs");
    assert_lacks(said, "middle.output");
}

Test(verdicts, module_outputs_alone_prove_nothing)
{
    assert_contains(verdict_of("silent --flaw output", 1), "undecided");
}

Test(verdicts, a_result_that_depends_on_the_schedule_is_wrong)
{
    assert_contains(verdict_of("tickets --jobs 1", 1),
                    "ticket changes with the order in which ranks run");
}

Test(verdicts, the_note_says_which_checks_were_made)
{
    assert_contains(verdict_of("layers --dtype bf16", 0),
                    "Checks: differences in f64, bf16 errors against one rank's, replicas, 2 shuf");
    assert_contains(verdict_of("layers --dtype f64", 0), "Checks: differences in f64, replicas");
    assert_contains(verdict_of("layers --dtype bf16 --coarse", 0),
                    "Not checked in f64, since the test rounds to bf16");
    assert_contains(ranksim_ok("show last").out, "Not checked in f64");
    assert_contains(ranksim_ok("verify data-parallel --amp bf16 --steps 2").out,
                    "Checks: differences in f64, bf16 errors");
    assert_refused(ranksim("verify conv3d --no-reference"), 2, "verify needs a reference");
}

Test(verdicts, without_f64_a_wrong_update_is_still_caught)
{
    assert_contains(verdict_of("layers --dtype bf16 --coarse --flaw update", 1),
                    "first.weight gets a wrong update: its gradient was right");
}

Test(verdicts, an_update_that_one_side_leaves_out_is_no_pass_even_at_the_last_step)
{
    assert_contains(verdict_of("layers --flaw idle --steps 3", 1),
                    "from single's optimizer, but this time none from parallel's");
    assert_contains(verdict_of("layers --flaw idle-reference --steps 3", 1),
                    "from parallel's optimizer, but this time none from single's");
    assert_contains(verdict_of("layers --flaw idle --steps 3 --coarse", 1), "this time none");
    assert_contains(verdict_of("layers --flaw idle --steps 4", 1), "layers: wrong");
}

Test(verdicts, a_right_last_variant_hides_no_fault_of_an_earlier_one)
{
    verdict_of("layers --third --coarse", 0);
    assert_contains(verdict_of("layers --third --coarse --flaw frozen", 1), "wrong in parallel");
    assert_contains(verdict_of("layers --third --flaw idle --steps 3", 1), "none from parallel's");
    verdict_of("shards --third --dtype f16", 0);
    assert_contains(verdict_of("shards --third --dtype f16 --flaw overflow", 1),
                    "y is right in f64, but in f16 it overflows");
}

Test(verdicts, a_record_in_a_short_type_does_not_widen_its_own_bound)
{
    assert_contains(verdict_of("shards --flaw in-bf16", 1), "shards: wrong");
    assert_contains(verdict_of("shards --flaw in-bf16 --dtype f64", 1), "shards: wrong");
}

Test(verdicts, a_loop_that_ends_early_on_an_unchecked_step_is_said_to)
{
    verdict_of("shards --stop 2 --check-every 2 --strict", 0);
    assert_contains(verdict_of("shards --stop 2 --check-every 0 --strict", 1), "Try --steps 2.");
}

Test(verdicts, drift_makes_two_runs_different_though_their_first_copies_are_equal)
{
    verdict_of("shards --steps 1", 0);
    verdict_of("shards --steps 1 --flaw drift", 1);
    verdict_of("shards --steps 1 --flaw drift", 1);
    assert_contains(ranksim("compare 1 2").out, "Only run 2 has a finding of drift");
    cr_assert_eq(ranksim("compare 2 1 --tensor-tolerance 1").status, 1);
    ranksim_ok("compare 2 3");
}

Test(verdicts, a_late_step_is_judged_as_sharply_as_the_first)
{
    assert_contains(verdict_of("late --at 200 --by 1.25 --steps 300", 1),
                    "step 200\n  fc.weight gets a wrong update");
    assert_contains(verdict_of("late --at 2 --by 0 --steps 4", 1), "its update is zero");
    assert_contains(verdict_of("late --by 1 --steps 300", 0),
                    "Compared in steps 1-300: 600 gradients, 600 updates");
}

Test(verdicts, a_failure_ranks_the_wrong_tensors_and_names_the_right_ones)
{
    const char *said = verdict_of("layers --flaw gradient", 1);
    assert_contains(strstr(said, "Wrong tensors"), "\n  last.bias.grad ");
    assert_contains(strstr(said, "Right: "), "last.weight.grad");
    said = strstr(verdict_of("layers --flaw update", 1), "Right: ");
    assert_lacks(said, "weight,");
    assert_lacks(said, ".update");
}

Test(verdicts, a_wrong_update_by_hand_counts_as_compared)
{
    const char *said = ranksim("verify bug-dirty-grad-buffer").out;
    assert_contains(said, "6 gradients, 6 updates");
    assert_lacks(said, "Not compared");
}

Test(verdicts, chaos_is_not_called_a_bug)
{
    for (int seed = 0; seed < 3; seed++)
        ranksim_ok(
            "run data-parallel --shape 2x2x8x8 --relu --optimizer adam --steps 200 --seed %d",
            seed);
    ranksim_ok("run conv3d --shape 1x1x8x5x5 --ranks 2 --steps 2000");
    ranksim("verify gpt --layers 2 --hidden 16 --heads 2 --vocab 32 --seq 8 --batch 4 --ranks 4"
            " --tp 2 --lr 100 --steps 5");
    ranksim("verify data-parallel --shape 2x2x6x6 --lr 100 --steps 5");
    cr_assert_str_eq(
        sql("SELECT count(*) FROM runs WHERE verdict = 'pass' OR finding = 'undecided'"), "6");
}

Test(verdicts, a_tensor_of_one_element_may_cancel)
{
    ranksim_ok("run model-wrapper --seed 4608 --dtype f64 --ranks 7 --order tree --round once"
               " --wrapper separate");
    const char *sweep = "sweep conv3d --steps 1 --ranks 3 --dtype f32,bf16";
    ranksim_ok("%s --shape 1x1x9x3x3 --channels 1x1 --kernel 3x1x1 --seed 15,224", sweep);
    ranksim_ok("%s --shape 1x1x8x3x3 --channels 1 --kernel 1 --seed 7,168,219", sweep);
}

Test(verdicts, a_small_gradient_that_no_nudge_moves_is_left_out_and_said_to_be)
{
    assert_contains(ranksim_ok("verify gpt --steps 1 --seed 1147 --dtype bf16 --ranks 2 --tp 2"
                               " --order tree --layers 6 --hidden 4 --heads 4 --vocab 2 --seq 2"
                               " --reuse-fp32-param --batch 2 --sequence-parallel"
                               " --virtual-stages 3 --tie-embeddings")
                        .out,
                    "no larger than its bound");
}

Test(verdicts, with_few_tokens_the_errors_in_a_norm_need_not_cancel)
{
    ranksim_ok("run gpt --steps 41 --seed 6817 --dtype bf16 --ranks 5 --round once --layers 5"
               " --hidden 16 --heads 1 --vocab 11 --seq 1 --lr 0.01 --weight-decay 0.1 --clip 0.1"
               " --distributed-optimizer --overlap-grad-reduce --batch 10 --micro-batch 2"
               " --sequence-parallel --tie-embeddings");
}

Test(verdicts, a_run_without_a_reference_says_that_it_compared_nothing)
{
    assert_contains(ranksim_ok("run bug-loss-scaled-twice --no-reference").out,
                    "nothing was compared with a reference");
}

Test(verdicts, adam_may_send_a_weight_either_way_where_its_gradient_is_all_rounding)
{
    ranksim_ok("verify gpt --steps 1 --seed 4240 --dtype bf16 --ranks 2 --order rank --layers 6"
               " --hidden 14 --heads 2 --vocab 2 --seq 2 --distributed-optimizer"
               " --reuse-fp32-param --batch 10");
}

Test(verdicts, underflow_of_the_result_itself_is_rounding)
{
    ranksim_ok("verify matmul --dtype f16 --std 1e-4 --op all-reduce --seq 8 --out 8");
}

Test(verdicts, a_fuzzed_sample_of_every_scenario_raises_no_false_alarm)
{
    shell("for s in $($RANKSIM list | awk '/^ *[a-z]/ {print $1}'); do"
          " $RANKSIM fuzz $s --cases 4 --max-ranks 6 --seed 3"
          " $(case $s in bug-*) echo --fixed;; esac); done");
    cr_assert_str_eq(sql("SELECT count(DISTINCT scenario) >= 25, sum(verdict = 'pass') >= 98"
                         " FROM runs"),
                     "1|1");
    /* One rounding to e5m2 is up to 12%, so a short sum of such products may show nothing. */
    cr_assert_str_eq(sql("SELECT command FROM runs WHERE verdict != 'pass' AND NOT (finding IS"
                         " 'undecided' AND json_extract(options, '$.fp8') IS 'e5m2')"),
                     "");
}
