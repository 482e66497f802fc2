#include <stdlib.h>

#include "toys.h"

SUITE(fuzz);

Test(fuzz, verifies_and_stores_each_case_of_a_built_in_scenario)
{
    assert_contains(ranksim_ok("fuzz conv3d --cases 8").out, "\n8 passed, 0 failed\n");
    cr_assert_str_eq(sql("SELECT count(DISTINCT options), min(mode), max(mode) FROM runs"),
                     "8|verify|verify");
}

Test(fuzz, a_case_depends_on_the_seed_and_its_number_alone)
{
    const char *few = toys("fuzz faulty --list --cases 5 --seed 3").out;
    cr_assert_str_not_empty(few);
    cr_assert_str_eq(toys("fuzz faulty --list --cases 9 --seed 3 | head -5").out, few);
    cr_assert_str_neq(toys("fuzz faulty --list --cases 5 --seed 4").out, few);
    toys("fuzz faulty --cases 5 --seed 3 --no-shrink");
    cr_assert_str_eq(
        sql("SELECT group_concat('%s' || substr(command, 5) || char(10), '') FROM runs", TOYS),
        few);
}

/* The values that follow an option in 300 listed cases, sorted. */
static const char *drawn(const char *environment, const char *arguments, const char *option)
{
    return shell("%s '" TOYS "' fuzz %s --list --cases 300 | grep -o -- '--%s [^ ]*' |"
                 " cut -d' ' -f2 | LC_ALL=C sort -u | LC_ALL=C sort -g | xargs",
                 environment, arguments, option)
        .out;
}

Test(fuzz, draws_every_value_of_a_range_and_no_other)
{
    cr_assert_str_eq(drawn("RANGES='n=2..4|9'", "open", "n"), "2 3 4 9\n");
    cr_assert_str_eq(drawn("RANGES='to=-3..-2x0|0x5..6'", "open", "to"), "-3x0 -2x0 0x5 0x6\n");
    cr_assert_str_eq(drawn("RANGES=n=0..9 LIMITS=n=4..5", "open", "n"), "4 5\n");
    cr_assert_str_eq(drawn("", "faulty", "lr"), "0.001 0.25\n");
    cr_assert_str_eq(drawn("", "faulty", "sync"), "skip\n");
    cr_assert_str_eq(drawn("", "faulty", "dtype"), "bf16 f16 f64\n");
    cr_assert_str_eq(drawn("", "faulty", "order"), "gloo rank tree\n");
}

Test(fuzz, leaves_given_options_and_those_that_change_no_result)
{
    cr_assert_str_eq(drawn("", "faulty --rows 700", "rows"), "700\n");
    cr_assert_str_eq(toys("fuzz faulty --list --no-fused | grep -cE -- "
                          "'--(fused|fixed|no-reference|trace|jobs|check-every|shuffle)'")
                         .out,
                     "0\n");
}

Test(fuzz, keeps_to_the_most_ranks_unless_the_scenario_needs_more)
{
    cr_assert_str_eq(drawn("", "open --max-ranks 3", "ranks"), "1 2 3\n");
    cr_assert_str_eq(drawn("RANGES=ranks=15..40", "open", "ranks"), "15 16\n");
    cr_assert_str_eq(drawn("RANGES=ranks=32..33", "open", "ranks"), "32 33\n");
    cr_assert_str_eq(drawn("LIMITS=ranks=..3", "open", "ranks"), "1 2 3\n");
    assert_contains(drawn("", "open --max-ranks 18", "ranks"), " 16 17 18\n");
    assert_refused(toys_with("RANGES=ranks=8..9", "fuzz open --max-ranks 4"), 2,
                   "starts at 8, above --max-ranks 4");
    assert_refused(toys("fuzz open --ranks 5 --max-ranks 4"), 2, "above --max-ranks 4");
}

static int count_listed(const char *pattern)
{
    return atoi(shell("grep -cE -- '%s' list", pattern).out);
}

Test(fuzz, favours_the_awkward)
{
    toys_with("RANGES=n=100..999", "fuzz open --list --cases 400 >list");
    cr_assert_gt(count_listed("--n (100|999)\\b"), 60);
    cr_assert_gt(count_listed("--ranks [0-9]*[13579]\\b"), 200);
    cr_assert_lt(count_listed("--ranks 1\\b"), 30);
    cr_assert_gt(count_listed("--steps [23]"), 300);
}

/* Drawing everything again until it is legal would give --tp and --pp above 1 in 4% of cases. */
Test(fuzz, divisibility_rules_do_not_leave_only_ones)
{
    with_status(0, toys("fuzz divisible --list --cases 200 >list"));
    cr_assert_gt(count_listed("--tp [234] --pp [234]"), 60);
    cr_assert_gt(count_listed("--heads 3"), 20);
    with_status(0, toys("fuzz divisible --cases 10"));
}

Test(fuzz, says_why_when_nothing_is_legal)
{
    assert_refused(toys("fuzz tied --from 1 --to 2"), 2,
                   "the last refusal was: --from and --to must be equal");
    cr_assert_str_eq(shell("ls").out, "");
}

Test(fuzz, refuses_a_malformed_range)
{
    const char *ranges[] = {"n=",
                            "n=5..2",
                            "n=1..",
                            "n=1x2",
                            "n=1|",
                            "n=1.5",
                            "to=1x",
                            "dtype=f8",
                            "load=a",
                            "to=1x1x1x1x1x1x1x1x1",
                            "n=99999999999999999999",
                            "n=-5..-1"};
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++)
        assert_refused(toys_with("RANGES='%s'", "fuzz open", ranges[i]), 2, "the fuzz range of --");
}

Test(fuzz, shrinks_each_class_of_finding_to_its_smallest_command)
{
    for (int seed = 0; seed < 3; seed++) {
        result got = with_status(1, toys("fuzz faulty --cases 16 --seed %d", seed));
        assert_contains(got.out, "/toys verify faulty --ranks 3 --rows 5 --fused\n");
        assert_contains(got.out, "/toys verify faulty --ranks 2 --rows 1 --sync skip\n");
    }
    cr_assert_str_eq(sql("SELECT count(*) FROM runs"), "54", "each case, and each smallest one");
}

Test(fuzz, shrinking_leaves_given_options)
{
    assert_contains(toys("fuzz faulty --cases 3 --sync none --fused --ranks 7 --noise").out,
                    "/toys verify faulty --ranks 7 --rows 5 --fused --noise\n");
    with_status(0, toys("fuzz faulty --cases 3 --sync none --fused --ranks 7 --fixed"));
}

Test(fuzz, a_late_refusal_is_a_failure_and_tied_options_shrink_together)
{
    result got = with_status(1, toys("fuzz tied --cases 4"));
    assert_contains(got.out, "too late to refuse");
    assert_contains(got.out, "/toys verify tied --ranks 1 --from 4 --to 4\n");
}

Test(fuzz, without_a_prepare_function_draws_again_when_the_set_up_refuses)
{
    assert_contains(with_status(0, toys("fuzz unprepared --no-late --cases 12")).out, "12 passed");
    cr_assert_str_eq(sql("SELECT count(*), sum(12 %% " OPTION(
                         "ranks") "),"
                                  " count(DISTINCT " OPTION("ranks") ") > 2 FROM runs"),
                     "12|0|1");
    assert_contains(with_status(1, toys("fuzz unprepared --late --cases 1")).out,
                    "too late to refuse");
}

Test(fuzz, prints_commands_that_can_be_pasted_and_stores_no_absolute_path)
{
    shell("mkdir 'my bin' && ln -s '" TOYS "' 'my bin/mine'");
    const char *typed[] = {"'./my bin/mine'", "\"$PWD/my bin/mine\""};
    for (int i = 0; i < 2; i++) {
        shell("%s fuzz faulty --sync skip --cases 1 >out", typed[i]);
        assert_contains(with_status(1, shell("grep -A1 Smallest out | tail -n1 | sh")).out, "hang");
        with_status(0, shell("%s fuzz open --list --cases 1 | sh", typed[i]));
    }
    cr_assert_str_eq(sql("SELECT DISTINCT substr(command, 1, instr(command, ' verify')) FROM runs"),
                     "'./my bin/mine' \nmine ");
    cr_assert_null(strstr(ranksim_ok("runs").out, "mine"));
}

Test(fuzz, refuses_to_run_without_the_reference)
{
    assert_refused(toys("fuzz faulty --no-reference"), 2, "--no-reference");
    assert_refused(toys("sweep faulty --verify --no-reference"), 2, "--no-reference");
}

Test(fuzz, shrinks_a_finding_that_follows_a_case_without_memory)
{
    result got =
        with_status(3, toys_with("RANGES='n=7|7|7|13'", "fuzz open --cases 12 --max-memory 0.001"));
    cr_assert_lt(strstr(got.out, "--n 7"), strstr(got.out, "--n 13"));
    assert_contains(got.out, "Smallest command that fails with \"check\"");
    cr_assert_null(strstr(got.out, "fails with \"error\""));
}
