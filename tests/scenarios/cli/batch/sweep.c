#include "fixtures.h"
#include "toys.h"

SUITE(sweep);

Test(sweep, runs_every_combination_of_values_and_switches)
{
    result got = with_status(1, toys("sweep faulty --fused off,on --ranks 2,3 --pad 1x2,'[3, 4]'"));
    assert_contains(got.out, "FAIL  6/8  ranks=3 pad=1x2 fused=on");
    assert_contains(got.out, "ranks  pad  fused  verdict");
    assert_contains(got.out, "\n6 passed, 2 failed\n");
    cr_assert_str_eq(sql("SELECT group_concat(" OPTION("ranks") " || ' ' || " OPTION(
                         "pad") " || ' ' || " OPTION("fused") ") FROM runs"),
                     "2 1x2 0,2 1x2 1,2 3x4 0,2 3x4 1,3 1x2 0,3 1x2 1,3 3x4 0,3 3x4 1");
}

Test(sweep, a_case_has_the_digest_and_loss_of_the_same_run)
{
    ranksim_ok("run conv3d --shape 1x1x8x6x6 --steps 2 --ranks 3");
    result got = ranksim_ok("sweep conv3d --shape 1x1x8x6x6 --steps 2 --ranks 2,3 --csv | tail -1");
    assert_contains(got.out, sql("SELECT digest FROM runs WHERE id = 1"));
    assert_contains(got.out, sql("SELECT ',' || substr(loss, 1, 13) FROM losses"
                                 " WHERE run = 1 AND step = 2 AND variant = 'parallel'"));
}

Test(sweep, skips_illegal_combinations_with_their_reason)
{
    result got = with_status(0, toys("sweep tied --from 1,2 --to 1,2,3 --verify"));
    assert_contains(got.out, "SKIP  2/6  from=1 to=2\n      --from and --to must be equal\n");
    assert_contains(got.out, "\n2 passed, 0 failed, 4 skipped\n");
    cr_assert_str_eq(sql("SELECT mode FROM runs"), "verify\nverify");
}

Test(sweep, without_a_prepare_function_skips_what_the_set_up_refuses)
{
    result got = with_status(0, toys("sweep unprepared --ranks 2,5,3"));
    assert_contains(got.out, "SKIP  2/3  ranks=5\n      column_linear: 5 ranks do not divide");
    assert_contains(got.out, "\n2 passed, 0 failed, 1 skipped\n");
    assert_refused(toys("sweep unprepared --ranks 5,7"), 2, "no combination is legal");
    assert_contains(with_status(2, toys("sweep unprepared --late")).out, "0 passed, 1 failed");
}

Test(sweep, refuses_bad_input_before_it_runs_anything)
{
    assert_refused(toys("sweep tied --from 1,2 --to 3"), 2, "no combination is legal");
    assert_refused(toys("sweep open --ranks 2,x"), 2, "--ranks needs a whole number, not \"x\"");
    assert_refused(toys("sweep open --ranks 2,,3"), 2, "empty value");
    assert_refused(toys("sweep open --n $(seq -s, 400) --seed $(seq -s, 400)"), 2,
                   "at most 100000 combinations");
    assert_refused(toys("sweep open --shard 4/4"), 2, "count from 0, so the last is 3/4");
    const char *shards[] = {"1", "/2", "1/", "0/0", "-1/2", "1/2x", "1/99999999999999999999"};
    for (size_t i = 0; i < sizeof shards / sizeof *shards; i++)
        assert_refused(toys("sweep open --shard=%s", shards[i]), 2, "--shard needs I/N");
    cr_assert_str_eq(shell("ls").out, "");
}

Test(sweep, shards_cover_each_combination_once_in_any_typed_order)
{
    with_status(0, toys("sweep open --n 1,2 --ranks 1,2,3,4,5 --shard 0/3"));
    with_status(0, toys("sweep open --ranks 1,2,3,4,5 --n 1,2 --shard 1/3"));
    with_status(0, toys("sweep open --n 1,2 --ranks 1,2,3,4,5 --shard 2/3"));
    assert_contains(with_status(0, toys("sweep open --n 1,2 --shard 2/3")).out, "0 passed");
    cr_assert_str_eq(sql("SELECT count(*), count(DISTINCT options) FROM runs"), "10|10");
}

Test(sweep, resume_finishes_what_ctrl_c_cut_short)
{
    result cut =
        with_status(130, toys_with("INTERRUPT=1", "sweep open --n 13,2,3,4 --junit cut.xml"));
    assert_contains(cut.out, "\n1 passed, 1 failed; interrupted with 2 to go\n");
    assert_contains(read_file("cut.xml", NULL), "tests=\"3\" failures=\"1\" errors=\"1\"");

    result rest = with_status(1, toys("sweep open --n 13,2,3,4 --resume --jobs 1"));
    assert_contains(rest.out, "run 2, stored earlier)");
    assert_contains(rest.out, "\n3 passed, 1 failed\n");
    cr_assert_str_eq(sql("SELECT " OPTION("n") ", verdict FROM runs"),
                     "13|fail\n2|pass\n3|interrupted\n3|pass\n4|pass");
}

Test(sweep, resume_takes_only_runs_of_the_same_options_mode_tag_and_build)
{
    shell(": >ranksim.db");
    const char *others[] = {"", "--seed 1", "--verify", "--tag other"};
    for (int i = 0; i < 8; i++)
        with_status(0, toys("sweep open --n 1,2 --resume %s", others[i % 4]));
    cr_assert_str_eq(sql("SELECT count(*) FROM runs"), "8");
    sql("UPDATE stored_run SET build = 'older'");
    with_status(0, toys("sweep open --n 1,2 --resume"));
    cr_assert_str_eq(sql("SELECT count(*) FROM runs"), "10");
}

Test(sweep, its_table_has_the_memory_and_the_bytes_of_the_variant_under_test)
{
    const char *sweep = "sweep conv3d --shape 1x1x8x6x6 --steps 2 --ranks 1,3 --verify --resume";
    assert_contains(ranksim_ok("%s", sweep).out, "memory");
    assert_contains(ranksim_ok("%s --csv | head -1", sweep).out, ",memory_bytes,sent_bytes");
    const char *cases = ranksim_ok("%s --json", sweep).out;
    cr_assert_str_eq(member(cases, "$.cases[0].sent_bytes"), "0");
    cr_assert_str_eq(member(cases, "$.cases[1].memory_bytes"),
                     sql("SELECT max(total) FROM memory WHERE run = 2 AND variant = 'parallel'"));
    cr_assert_str_eq(member(cases, "$.cases[1].sent_bytes"),
                     sql("SELECT sum(wire_bytes) FROM traffic WHERE run = 2"
                         " AND variant = 'parallel' GROUP BY rank ORDER BY 1 DESC LIMIT 1"));
}
