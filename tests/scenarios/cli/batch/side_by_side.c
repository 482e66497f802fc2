/* Cases in workers. On one core a batch has none, and must give the same. */
#include <signal.h>

#include "allowance.h"
#include "toys.h"

SUITE(side_by_side);

#define RUNS "SELECT id, verdict, " OPTION("n") " FROM runs"

/* Shell text that waits until the batch has stored a run of this verdict. */
#define UNTIL_STORED(verdict)                                                                      \
    "until '" TOYS "' runs 2>/dev/null | grep -q " verdict "; do sleep 0.05; done"

static void need_two_cores(void)
{
    if (rsi_usable_cores() < 2)
        cr_skip_test("a batch on one core has no workers");
}

/* All that a batch prints and stores, but for times and identities. */
static const char *results_of(const char *batch, const char *jobs)
{
    result got = shell("rm -f ranksim.db; $RANKSIM %s %s --csv | cut -d, -f1-5", batch, jobs);
    return sql("SELECT '%s' UNION ALL SELECT id || '|' || verdict || '|' || digest FROM runs"
               " UNION ALL SELECT json_array(run, tensor, times, share) FROM checks"
               " UNION ALL SELECT json_array(run, step, tensor, rel_l2) FROM errors"
               " UNION ALL SELECT json_array(run, step, tensor, hash) FROM tensors"
               " UNION ALL SELECT json_array(run, rank, calls, bytes) FROM traffic",
               got.out);
}

Test(side_by_side, results_and_their_order_are_those_of_one_case_at_a_time)
{
    const char *batch = "sweep data-parallel --steps 9,1,2 --dtype bf16,f32";
    const char *alone = results_of(batch, "--jobs 1");
    assert_contains(alone, "\n6|pass|");
    cr_assert_str_eq(results_of(batch, ""), alone);
    cr_assert_str_eq(sql("SELECT count(DISTINCT uuid) FROM runs"), "6");
}

Test(side_by_side, a_shrunk_failure_is_stored_right_after_its_case)
{
    const char *stored = "SELECT id, verdict, digest, json_remove(options, '$.jobs') FROM runs";
    with_status(1, toys("fuzz faulty --cases 8 --jobs 1"));
    const char *alone = sql("%s", stored);
    with_status(1, shell("rm ranksim.db; '" TOYS "' fuzz faulty --cases 8"));
    cr_assert_str_eq(sql("%s", stored), alone);
}

Test(side_by_side, a_later_case_runs_meanwhile_with_its_own_globals_and_prints_in_its_turn)
{
    need_two_cores();
    result got = with_status(0, toys("sweep sharing --n 1,2 --event meet"));
    assert_contains(got.out, "case 1 says 1\nPASS  1/2");
    assert_contains(got.out, "case 2 says 2\nPASS  2/2");
    cr_assert_str_eq(got.err, "case 1 warns\ncase 2 warns\n");
}

Test(side_by_side, a_case_that_outgrows_its_part_of_the_memory_runs_again_alone)
{
    with_status(0, toys("sweep sharing --n 1,2,3 --event grow --max-memory 6M"));
    cr_assert_str_eq(sql(RUNS), "1|pass|1\n2|pass|2\n3|pass|3");
    cr_assert_str_eq(sql("SELECT count(*) FROM tensors WHERE run = 1"),
                     sql("SELECT count(*) FROM tensors WHERE run = 3"));
}

Test(side_by_side, options_that_lack_memory_for_their_check_are_checked_again_alone)
{
    need_two_cores();
    with_status(0, toys("sweep sharing --n 1,2,3 --event crowd"));
    cr_assert_str_eq(sql(RUNS), "1|pass|1\n2|pass|2\n3|pass|3");
}

Test(side_by_side, a_crash_ends_the_batch_in_its_turn_though_a_second_try_would_pass)
{
    const struct {
        const char *event;
        int status;
    } ends[] = {{"crash", 128 + SIGUSR1}, {"exit", 42}};
    for (int i = 0; i < 2; i++) {
        result got = shell("rm -f mark ranksim.db*; '" TOYS "' sweep sharing --n 2,1,3 --event %s;"
                           " exit $?",
                           ends[i].event);
        assert_contains(with_status(ends[i].status, got).err, "last words");
        cr_assert_str_eq(sql(RUNS " WHERE verdict != 'incomplete'"), "1|pass|2");
    }
}

Test(side_by_side, code_that_leaves_with_a_status_of_zero_has_not_passed)
{
    static const char *const commands[] = {"run sharing --n 1", "sweep sharing --n 2,1,3 --jobs 1",
                                           "sweep sharing --n 2,1,3 --jobs 2"};
    for (int i = 0; i < 3; i++) {
        result got = shell("rm -f mark; '" TOYS "' %s --event leave", commands[i]);
        assert_contains(with_status(1, got).err, "has called exit");
    }
}

Test(side_by_side, an_error_in_a_case_gets_no_second_try)
{
    result got = with_status(2, toys("sweep sharing --n 2,1,3 --event refuse"));
    assert_contains(got.out, "refused once");
    assert_contains(got.out, "2 passed, 1 failed");
}

Test(side_by_side, a_program_with_a_thread_of_its_own_keeps_it_for_every_case)
{
    with_status(0, toys("sweep sharing --n 1,2,3 --event thread"));
}

Test(side_by_side, cases_that_wait_for_their_turn_hold_no_open_files)
{
    for (int most = 10; most <= 40; most += 30)
        with_status(0, shell("rm -f ranksim.db; ulimit -n %d; '" TOYS "' sweep sharing --event grow"
                             " --n $(seq -s, 30)",
                             most));
}

Test(side_by_side, a_long_case_can_be_watched_and_keeps_its_steps_at_sigterm)
{
    result got = toys(
        "sweep sharing --n 1,2,3 --steps 1e9 & " UNTIL_STORED("incomplete") "; kill $!; wait $!");
    assert_contains(with_status(130, got).out, "interrupted with 3 to go");
    cr_assert_str_eq(sql(RUNS " WHERE steps > 0"), "1|interrupted|1");
    cr_assert_str_eq(sql("SELECT count(*) FROM runs"), "1");
}

Test(side_by_side, workers_end_when_the_batch_is_killed)
{
    /* They inherit descriptor 9, so cat ends only when they have. */
    with_status(0, shell("{ '" TOYS "' sweep sharing --n 1,2 --steps 1e9 9>&1 & " UNTIL_STORED(
                       "incomplete") "; kill -9 $!; } | cat"));
    cr_assert_str_eq(sql(RUNS), "1|incomplete|1");
}
