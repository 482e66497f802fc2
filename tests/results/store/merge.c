#include "fixtures.h"

SUITE(merge);

Test(merge, copies_every_view_of_a_run_under_a_new_id)
{
    ranksim_ok("run " TINY " --trace --tag kept");
    sql("INSERT INTO stored_finding VALUES (1, 1, 'warning', 'order', NULL, NULL, NULL, 'text')");
    shell("mv ranksim.db 'a?b#%%.db'");
    invent((invented){.steps = 2});
    assert_contains(ranksim_ok("merge 'a?b#%%.db'").out, "1 added");
    shell("mv 'a?b#%%.db' source.db");

    char *views = (char *)sql("SELECT name FROM sqlite_schema WHERE type = 'view'");
    for (char *view; (view = strsep(&views, "\n"));) {
        const char *key = strcmp(view, "runs") == 0 ? "id" : "run";
        const char *columns =
            sql("SELECT group_concat(name) FROM pragma_table_info('%s') WHERE cid > 0", view);
        const char *copied = sql("SELECT %s FROM %s WHERE %s = 2", columns, view, key);
        cr_assert_str_not_empty(copied, "%s", view);
        cr_assert_str_eq(copied,
                         sql("ATTACH 'source.db' AS s; SELECT %s FROM s.%s", columns, view));
    }
}

Test(merge, twice_adds_nothing_while_equal_runs_stay_distinct)
{
    ranksim_ok("run " TINY " --db a.db");
    ranksim_ok("run " TINY " --db b.db");
    ranksim_ok("merge a.db b.db a.db");
    cr_assert_null(strstr(ranksim_ok("merge *.db").out, "1 added"));
    cr_assert_str_eq(sql("SELECT count(*), count(DISTINCT uuid), count(DISTINCT digest) FROM runs"),
                     "2|2|1");
    ranksim_ok("compare 1 2");
}

Test(merge, completes_a_run_that_it_copied_while_incomplete_and_never_the_reverse)
{
    ranksim_ok("run " TINY " --db whole.db");
    ranksim_ok("merge whole.db");
    sql("UPDATE stored_run SET verdict = 'incomplete', steps = 1;"
        " DELETE FROM stored_scalar WHERE step > 1; VACUUM INTO 'early.db'");
    assert_contains(ranksim_ok("merge whole.db").out, "1 updated");
    assert_contains(ranksim_ok("merge early.db").out, "1 already here");
    cr_assert_str_eq(sql("SELECT id, verdict, (SELECT count(*) FROM losses) FROM runs"),
                     "1|pass|8");
}

Test(merge, one_bad_name_merges_nothing)
{
    ranksim_ok("run " TINY " --db a.db");
    write_file("notes.txt", "some notes\n", 11);
    assert_refused(ranksim("merge a.db missing.db"), 2, "missing.db");
    assert_refused(ranksim("merge a.db notes.txt"), 2, "notes.txt is not a ranksim database");
    cr_assert_str_eq(shell("ls").out, "a.db\nnotes.txt\n");
}

Test(merge, the_latest_run_is_the_one_that_started_last)
{
    ranksim_ok("run " TINY " --tag nightly");
    sql("UPDATE stored_run SET started_at = '2020-01-01T00:00:00Z'");
    shell("mv ranksim.db old.db");
    ranksim_ok("run " TINY " --tag nightly");
    ranksim_ok("merge old.db");
    cr_assert_str_eq(member(ranksim_ok("show nightly --json").out, "$.run"), "1");
    cr_assert_str_eq(member(ranksim_ok("show last --json").out, "$.run"), "1");
    cr_assert_str_eq(member(ranksim_ok("runs --limit 1 --json").out, "$[0].id"), "1");
}
