/* A run and its judge, on the scenarios of faulty.c. */
#include "driving.h"

SUITE(declared);

static void assert_ended(result got, int status, const char *verdict_and_finding)
{
    cr_assert_eq(got.status, status, "status %d for %s:\n%s%s", got.status, verdict_and_finding,
                 got.out, got.err);
    cr_assert_str_eq(of_last_run("verdict, finding"), verdict_and_finding);
}

Test(declared, every_kind_of_placement_assembles_into_the_whole)
{
    assert_ended(faulty("run records"), 0, "pass|");
    cr_assert_str_eq(sql("SELECT count(*), max(max_abs) FROM errors"), "28|0.0");
    cr_assert_str_eq(sql("SELECT DISTINCT shape FROM tensors"), "[4, 2000]");
    cr_assert_str_eq(sql("SELECT count(DISTINCT hash) FROM tensors WHERE variant = 'whole'"), "4");
}

Test(declared, each_fault_is_stored_with_its_step_and_printed_again_by_show)
{
    static const char *const faults[][3] = {
        {"value", "difference", "copy differs from whole: the largest error is 1"},
        {"gap", "gap", "no rank recorded element [0, 1199]"},
        {"drift", "drift", "replica drift in copy: element [3, 1999]"},
        {"missing", "unmatched", "copy is recorded by whole but not by parts"},
        {"unplaced", "unmatched", "shard is [4, 500] in parts but [4, 2000] in whole"},
        {"one-unplaced", "gap", "and rank 1 as f32 [4, 500]"},
        {"nan", "nan", "NaN or infinite in 8000 of 8000 elements"},
        {"hang", "hang", "rank 2"},
        {"mismatch", "mismatch", "max"},
        {"race", "race", "read before wait"},
        {"check", "check", "the count is 7"},
    };
    for (int i = 0; i < RSI_COUNT(faults); i++) {
        result got = faulty("run records --from 3 --fault %s", faults[i][0]);
        cr_assert_eq(got.status, 1, "%s:\n%s%s", faults[i][0], got.out, got.err);
        cr_assert_str_eq(of_last_run("verdict"), "fail");
        cr_assert_str_eq(of_last_run("finding"), faults[i][1]);
        cr_assert_str_eq(of_last_run("(SELECT variant || step FROM findings WHERE run = id)"),
                         "parts3", "%s", got.out);
        assert_contains(got.out, faults[i][2]);
        result shown = ranksim_ok("show last");
        assert_contains(shown.out, faults[i][2]);
    }
}

Test(declared, comparing_nothing_fails)
{
    assert_ended(faulty("run records --fault no-comparison"), 1, "fail|empty");
    result got = faulty("run records --fault idle-pattern");
    assert_ended(got, 1, "fail|empty");
    assert_contains(got.out, "no record matches \"typo*\"");
}

Test(declared, nan_passes_where_it_is_expected_and_is_counted)
{
    assert_ended(faulty("run records --fault nan --allow-nan"), 0, "pass|");
    cr_assert_str_eq(sql("SELECT DISTINCT tensor, nonfinite FROM tensors WHERE nonfinite"),
                     "copy|8000");
}

Test(declared, a_warning_is_stored_and_fails_only_under_strict)
{
    assert_ended(faulty("run records --fault order"), 0, "pass|order");
    result shown = ranksim_ok("show last");
    assert_contains(shown.out, "warning: order in parts");
    assert_ended(faulty("run records --fault order --strict"), 1, "fail|order");
    assert_ended(faulty("run records --strict"), 0, "pass|");
}

Test(declared, a_failure_at_a_later_step_keeps_the_earlier_ones)
{
    static const char *const faults[] = {"hang", "check", "race", "invalid"};
    for (int i = 0; i < 2 * RSI_COUNT(faults); i++) {
        result got = faulty("run records --steps 40 --from 21 --fault %s --check-every %d",
                            faults[i / 2], i % 2);
        cr_assert_eq(got.status, i < 6 ? 1 : 2, "%s%s", got.out, got.err);
        cr_assert_str_eq(of_last_run("steps, (SELECT count(*) FROM losses WHERE run = id)"),
                         "20|40");
    }
    cr_assert_str_eq(of_last_run("verdict"), "error");
}

Test(declared, a_handle_from_an_earlier_step_is_refused_by_name_unless_kept)
{
    static const char *const faults[][2] = {
        {"tensor", "mul_scalar: the tensor from step 1 was freed"},
        {"module", "forward: the module \"fc\" from step 1 was freed"},
        {"optimizer", "zero_grad: the optimizer of fc.weight from step 1 was freed"},
    };
    for (int i = 0; i < RSI_COUNT(faults); i++) {
        result got = faulty("run lazy --fault %s", faults[i][0]);
        assert_ended(got, 2, "error|error");
        assert_contains(got.err, faults[i][1]);
        assert_contains(got.err, "rs_keep");
    }
    assert_ended(faulty("run lazy"), 0, "pass|");
}

Test(declared, a_shape_error_in_the_first_backward_is_stored_with_its_op_and_step)
{
    result got = faulty("run lazy --fault backward");
    assert_ended(got, 2, "error|error");
    assert_contains(got.err, "backward of mine: the gradient is [3, 4] but input 0 is [4, 3]");
    cr_assert_str_eq(sql("SELECT step FROM findings"), "1");
}

Test(declared, drift_is_found_without_a_reference)
{
    assert_ended(faulty("run records --no-reference --fault drift"), 1, "fail|drift");
}

Test(declared, each_criterion_passes_below_its_bound_and_fails_above)
{
    static const struct {
        const char *options;
        double bound;
    } criteria[] = {
        {"--by largest", 0.5 + 0.01 * 100},
        {"--by element", 0.5 + 0.02 * 1},
        {"--by mean", (0.5 + 0.02 * 100) * 4},
        {"--by after-first --at 1", 0.5 + 0.01 * 100},
        {"--by after-first --at 2", 0.5 + 0.02 * 100},
        {"--wider-from 3 --at 2", 0.5 + 0.01 * 100},
        {"--wider-from 3 --at 3", 7},
        {"--by l0", 2},
        {"--by l1", 1.5},
    };
    for (int i = 0; i < RSI_COUNT(criteria); i++) {
        for (int above = 0; above < 2; above++)
            assert_ended(faulty("run criteria %s --error %g", criteria[i].options,
                                criteria[i].bound * (above ? 1.01 : 0.99)),
                         above, above ? "fail|difference" : "pass|");
    }
}

Test(declared, errors_are_measured_as_documented)
{
    faulty("run criteria --error 0.5 --at 2");
    cr_assert_str_eq(sql("SELECT step, tensor, variant, against, max_abs,"
                         " abs(rel_l2 * rel_l2 * 10001 - 0.25) < 1e-12 FROM errors WHERE max_abs"),
                     "2|x|tested|golden|0.5|1");
}

Test(declared, a_step_boundary_is_no_barrier)
{
    for (int shuffle = 0; shuffle < 4; shuffle++)
        assert_ended(faulty("run ahead --jobs %d --shuffle %d", 1 + shuffle % 2, shuffle), 0,
                     "pass|");
    cr_assert_str_eq(sql("SELECT count(*), min(loss = step) FROM losses"), "40|1");
}

Test(declared, a_file_parameter_gives_its_bytes_and_checks_alone_can_pass)
{
    write_file("good", "ok", 2);
    write_file("bad", "no", 2);
    assert_ended(faulty("run mistakes --text good"), 0, "pass|");
    assert_ended(faulty("run mistakes --text bad"), 1, "fail|check");
}

Test(declared, a_mistake_in_a_declaration_is_named)
{
    static const char *const messages[] = {
        "two options named steps",
        "\"Batch Size\" cannot name an option",
        "default of rate is not finite",
        "not \"2by3\"",
        "kind has no choices",
        "\"step=3\" is not name=value for a known option",
        "not a range",
        "two variants named only",
        "a variant needs a function",
        "--ranks needs a value from 1",
        "absent, which is not declared",
        "only is compared with itself",
        "negative or not finite",
        "9 is not a criterion",
        "level is 2",
        "no real parameter \"number\"",
        "not \"f128\"",
        "only a variant can do this",
        "rs_compare_from needs a comparison before it",
        "rs_compare_from got step -1",
        "cannot limit a mean",
    };
    for (int i = 0; i < RSI_COUNT(messages); i++)
        assert_refused(faulty("run mistakes --number %d", i + 1), 2, messages[i]);
    assert_refused(faulty("run no-variant"), 2, "scenario no-variant: it declares no variant");
}

Test(declared, limits_bind_the_users_ranks_and_not_a_variants_own)
{
    assert_refused(faulty("run records --ranks 1"), 2, "--ranks needs a value from 4 to 4");
    assert_ended(faulty("run records"), 0, "pass|");
    cr_assert_str_eq(sql("SELECT ranks FROM variants ORDER BY position"), "1\n4");
}
