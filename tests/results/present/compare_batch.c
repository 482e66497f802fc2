#include "fixtures.h"

SUITE(compare_batch);

Test(compare_batch, an_unpaired_run_is_a_difference_and_is_listed_with_its_options)
{
    ranksim_ok("sweep " TINY " --lr 0.002,0.01 --tag a");
    ranksim_ok("sweep " TINY " --lr 0.001,0.01 --tag b");
    assert_contains(ranksim_ok("compare a b").out,
                    "a has 2 runs, and only the latest was compared; --batch");
    cr_assert_null(strstr(ranksim_ok("compare 2 4").out, "--batch"));
    result got = ranksim("compare a b --batch --tolerance 1e300");
    cr_assert_eq(got.status, 1);
    assert_contains(got.out, "1 pair: 1 equal, 0 close, 0 neither; 2 runs unpaired");
    assert_contains(got.out, "--lr 0.002");
    const char *json = ranksim("compare a b --batch --json").out;
    cr_assert_str_eq(member(json, "$.result"), "different");
    cr_assert_str_eq(member(json, "$.unpaired[1].only_in"), "b");
    cr_assert_str_eq(member(json, "$.unpaired[1].options.lr"), "0.001");
}

Test(compare_batch, pairs_by_scenario_mode_and_the_options_that_change_a_result)
{
    ranksim_ok("sweep " TINY " --seed 1,2 --jobs 1 --tag a");
    ranksim_ok("sweep " TINY " --seed 2,1 --jobs 2 --shuffle 3 --trace --max-memory 1 --tag b");
    ranksim_ok("sweep " TINY " --seed 1,2 --jobs 1 --tag c");
    const char *json = ranksim_ok("compare a b --batch --json").out;
    cr_assert_str_eq(member(json, "$.result"), "equal");
    cr_assert_str_eq(member(json, "$.pairs[0].b.run"), "4");
    cr_assert_str_eq(member(json, "$.pairs[1].b.run"), "3");
    ranksim_ok("compare a a --batch");
    sql("UPDATE stored_run SET mode = 'verify' WHERE id = 5;"
        " UPDATE stored_run SET scenario = 'other' WHERE id = 6");
    assert_contains(ranksim("compare a c --batch").out, "4 runs unpaired");
    assert_refused(ranksim("compare a 1 --batch"), 2, "no run tagged \"1\"");
}

Test(compare_batch, an_option_that_an_older_build_lacked_parts_runs_only_if_it_is_given)
{
    ranksim_ok("run " TINY " --tag old");
    ranksim_ok("run " TINY " --tag new");
    ranksim_ok("run " TINY " --tag given --check-every 2");
    sql("UPDATE stored_run SET options = json_remove(options, '$.check-every') WHERE id = 1");
    ranksim_ok("compare old new --batch");
    ranksim_ok("compare new old --batch");
    assert_contains(ranksim("compare old given --batch").out, "2 runs unpaired");
}

/* A run with another learning rate than it claims stands for a change to the code. */
Test(compare_batch, holds_each_pair_to_the_tolerances)
{
    ranksim_ok("sweep " TINY " --lr 0.01,0.02 --tag a");
    ranksim_ok("sweep " TINY " --lr 0.0100001,0.02 --tag b");
    sql("UPDATE stored_run SET options = (SELECT options FROM runs WHERE id = 1) WHERE id = 3");
    cr_assert_eq(ranksim("compare a b --batch").status, 1);
    assert_contains(ranksim_ok("compare a b --batch --tolerance 1").out, "tensors were left out");
    assert_contains(ranksim_ok("compare a b --batch --tensor-tolerance 0.01").out,
                    "CLOSE  2 pairs: 1 equal, 1 close");
    result got = ranksim("compare a b --batch --tolerance 1 --tensor-tolerance 1e-9");
    cr_assert_eq(got.status, 1);
    assert_contains(got.out, "beyond");
}

Test(compare_batch, only_an_exact_repeat_supersedes_a_run)
{
    ranksim_ok("run " TINY " --tag a");
    ranksim_ok("run " TINY " --tag b --seed 1");
    ranksim_ok("run " TINY " --tag b");
    sql("UPDATE stored_run SET options = (SELECT options FROM runs WHERE id = 1) WHERE id = 2");
    cr_assert_str_eq(member(ranksim_ok("compare a b --batch --json").out, "$.superseded"), "1");
    sql("UPDATE stored_run SET options = json_set(options, '$.shuffle', 7) WHERE id = 2");
    assert_contains(ranksim("compare a b --batch").out, "DIFFERENT  2 pairs: 1 equal");
}
