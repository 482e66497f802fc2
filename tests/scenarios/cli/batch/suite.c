#include <stdlib.h>

#include "batch/suite_cases.h"
#include "support.h"

SUITE(suite);

#define CASE "conv3d-depth-parallel"

Test(suite, stores_a_case_under_its_name_and_counts_it)
{
    result got = ranksim_ok("suite " CASE " --quick");
    assert_contains(got.out, "PASS  1/1  " CASE "  (");
    assert_contains(got.out, "\n1 passed, 0 failed\n");
    cr_assert_str_eq(sql("SELECT tag, mode, verdict FROM runs"), CASE "|run|pass");
}

Test(suite, passes_options_on_to_the_case)
{
    ranksim_ok("suite " CASE " --quick --jobs 1 --shuffle 5 --steps 1 --tag mine --verify");
    cr_assert_str_eq(sql("SELECT tag, mode, steps, json_extract(options, '$.jobs'),"
                         " json_extract(options, '$.shuffle'), json_extract(options, '$.dtype')"
                         " FROM runs"),
                     "mine|verify|1|1|5|bf16");
}

Test(suite, a_listed_command_repeats_its_case)
{
    ranksim_ok("suite " CASE " --quick --steps 2");
    result listed = ranksim_ok("suite " CASE " --quick --steps 2 --list");
    cr_assert_eq(shell("%s", listed.out).status, 0);
    cr_assert_str_eq(sql("SELECT count(*), count(DISTINCT digest || options || tag) FROM runs"),
                     "2|1");
}

Test(suite, lists_every_row_at_both_sizes_and_stores_nothing)
{
    cr_assert_eq(atoi(ranksim_ok("suite --list | grep -c ' --tag '").out), rsi_suite_case_count);
    cr_assert_eq(atoi(ranksim_ok("suite --list --quick | wc -l").out), rsi_suite_case_count);
    cr_assert_str_eq(shell("ls").out, "");
}

Test(suite, filters_by_part_of_a_name_or_by_pattern)
{
    assert_contains(ranksim_ok("suite DEPTH_par --list").out, CASE);
    assert_contains(ranksim_ok("suite 'conv*parallel' --list").out, CASE);
    assert_refused(ranksim("suite nothing-like-it"), 2, "no case matches \"nothing-like-it\"");
}

Test(suite, a_users_program_says_that_it_has_no_cases)
{
    assert_refused(shell("ONLY=1 '" TOYS "' suite"), 2, "this program has no suite cases");
}
