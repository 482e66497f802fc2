#include <math.h>

#include "fixtures.h"
#include "table.h"

SUITE(reliability);

#define ENDLESS "run " TINY " --steps 100000000"

static const char *const reading[] = {"runs",     "show 1",        "compare 1 1",
                                      "replay 1", "report 1 -o -", "trace 1 -o -"};
enum { READING_COMMANDS = sizeof reading / sizeof *reading };

Test(reliability, eight_processes_write_one_new_database_at_once)
{
    result got = shell("seq 8 | xargs -P 8 -I N $RANKSIM run " TINY " --tag run-N");
    cr_assert_eq(got.status, 0, "%s", got.err);
    cr_assert_str_eq(sql("SELECT count(DISTINCT tag), count(DISTINCT digest),"
                         " (SELECT count(*) FROM losses) FROM runs WHERE verdict = 'pass'"),
                     "8|1|64");
}

Test(reliability, a_wait_for_a_lock_is_announced_and_ends_at_the_first_ctrl_c)
{
    ranksim_ok("run " TINY);
    rsi_db holder;
    rsi_problem problem = {0};
    cr_assert(rsi_db_open_to_write(&holder, "ranksim.db", &problem) && rsi_db_begin(&holder));
    static const char *const commands[] = {"run", "sweep"};
    for (int i = 0; i < 2; i++) {
        result got = shell(": >said; $RANKSIM %s " TINY " 2>said &"
                           " while kill -0 $! && ! grep -q waiting said; do sleep 0.02; done;"
                           " kill -INT $!; wait $!",
                           commands[i]);
        cr_assert_eq(got.status, 130);
        cr_assert_str_eq(read_file("said", NULL),
                         "Another process has locked ranksim.db; waiting up to a minute for it.\n"
                         "ranksim: interrupted while waiting to write to ranksim.db\n");
    }
    rsi_db_close(&holder);
    cr_assert_str_eq(sql("SELECT count(*) FROM runs"), "1");
}

static void assert_only_the_second_run_is_cut(const char *first_as_it_was)
{
    assert_contains(ranksim_ok("show 2").out, "INCOMPLETE");
    cr_assert_str_eq(ranksim_ok("show 1 --json").out, first_as_it_was);
    cr_assert_str_eq(sql("PRAGMA integrity_check"), "ok");
    cr_assert_str_eq(sql("SELECT steps > 0 AND 2 * steps = (SELECT count(*) FROM losses"
                         " WHERE run = 2) FROM runs WHERE id = 2"),
                     "1");
    ranksim_ok("report 2");
    ranksim_ok("run " TINY);
    ranksim_ok("compare 1 3");
}

Test(reliability, a_killed_run_is_incomplete_and_reading_leaves_its_log_alone)
{
    ranksim_ok("run " TINY);
    const char *first = ranksim_ok("show 1 --json").out;
    shell("$RANKSIM " ENDLESS " & while kill -0 $! && ! $RANKSIM show 2 --csv | grep -q loss;"
          " do sleep 0.02; done; kill -9 $!; wait");
    const char *files = shell("cksum ranksim.db ranksim.db-wal").out;
    ranksim_ok("runs");
    cr_assert_str_eq(shell("cksum ranksim.db ranksim.db-wal").out, files);
    assert_only_the_second_run_is_cut(first);
}

/* A limit on the size of files fails a write as a full disk does, and needs no privileges. */
Test(reliability, a_full_disk_ends_the_run_with_status_3_and_harms_nothing)
{
    ranksim_ok("run " TINY);
    const char *first = ranksim_ok("show 1 --json").out;
    assert_refused(shell("ulimit -f 200; $RANKSIM " ENDLESS), 3, "ranksim.db");
    assert_only_the_second_run_is_cut(first);
}

Test(reliability, a_run_whose_write_was_rolled_back_is_never_finished)
{
    enter_scratch();
    rsi_problem problem = {0};
    rsi_db db;
    rsi_db_open_to_write(&db, "ranksim.db", &problem);
    rsi_run_plan plan = {0};
    rsi_plan_add(&plan, "v", 1, RS_F32);
    rsi_writer *writer =
        rsi_writer_new(&db, &(rsi_run_header){"s", "run", NULL, "{}", "", "", "", NULL, ""}, &plan);
    for (int i = 0; i < 2; i++) /* a second row for one step fails the transaction */
        write_invented_row(writer, &plan, (invented_row){"loss", 1, .scalar = true});
    cr_assert_not(rsi_writer_flush(writer, &(rsi_outcome){.steps = 1}, 0));
    problem = (rsi_problem){0};
    cr_assert(rsi_db_begin(&db) && rsi_db_run(&db, "SELECT * FROM runs", "") && rsi_db_commit(&db));
    invent((invented){.steps = 3}); /* takes the id that the first run lost */
    cr_assert_not(rsi_writer_flush(writer, &(rsi_outcome){.steps = 2}, 0));
    rsi_writer_free(writer);
    rsi_db_close(&db);
    cr_assert_str_eq(sql("SELECT id, steps FROM runs"), "1|3");
}

Test(reliability, reading_never_creates_or_changes_a_database)
{
    for (int i = 0; i < READING_COMMANDS; i++)
        assert_refused(ranksim("%s", reading[i]), 2, "there is no database");
    cr_assert_str_empty(shell("ls").out);
    ranksim_ok("run " TINY " --trace");
    const char *before = shell("cksum *; stat -c %%y *").out;
    for (int i = 0; i < READING_COMMANDS; i++)
        ranksim_ok("%s", reading[i]);
    ranksim_ok("merge ranksim.db --db .other.db");
    cr_assert_str_eq(shell("cksum *; stat -c %%y *").out, before);
}

Test(reliability, foreign_newer_and_damaged_files_are_refused_untouched)
{
    invent((invented){.steps = 2});
    shell("head -c 5000 ranksim.db >cut.db; touch foreign.db");
    sql("ATTACH 'foreign.db' AS f; CREATE TABLE f.t (x); PRAGMA user_version = 1000");
    const char *before = shell("cksum *").out;
    for (int writes = 0; writes < 2; writes++) {
        const char *command = writes ? "run " TINY : "runs";
        assert_refused(ranksim("%s", command), 2, "from a newer ranksim");
        assert_refused(ranksim("%s --db foreign.db", command), 2, "not a ranksim database");
        assert_refused(ranksim("%s --db cut.db", command), 2, "damaged");
    }
    cr_assert_str_eq(shell("cksum *").out, before);
}

Test(reliability, a_tag_stays_text_everywhere)
{
    static const char *const tags[][3] = {
        /* as typed, in JSON, in CSV */
        {"</script>'; --", "</script>'; --", ",</script>'; --,"},
        {"=1+1", "=1+1", ",\"'=1+1\","},
        {"<!--\",%s\n\033[2J", "<!--\",%s\n\033[2J", ",\"<!--\"\",%s\n\033[2J\","},
        {"é\xff\xed\xa0\x80", "é\?\?\?\?", ",é\xff\xed\xa0\x80,"},
    };
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++) {
        setenv("TAG", tags[i][0], 1);
        ranksim_ok("run " TINY " --tag \"$TAG\"");
        cr_assert_str_eq(sql("SELECT tag FROM runs ORDER BY id DESC LIMIT 1"), tags[i][0]);
        cr_assert_str_eq(member(ranksim_ok("runs --json --tag \"$TAG\"").out, "$[0].tag"),
                         tags[i][1]);
        assert_contains(ranksim_ok("runs --csv").out, tags[i][2]);
        ranksim_ok("report \"$TAG\"");
        const char *data = report_data("report.html");
        cr_assert_null(strchr(data, '<'));
        cr_assert_str_eq(member(data, "$[0].tag"), tags[i][1]);
        result text = shell("$RANKSIM runs && $RANKSIM show && $RANKSIM compare \"$TAG\" last");
        cr_assert(text.status == 0 && !strchr(text.out, '\033'));
    }
}

Test(reliability, nan_and_infinity_survive_storage_and_give_valid_json)
{
    const double values[] = {NAN, INFINITY, -INFINITY};
    static const char *const forms[][2] = {
        {"|1", "NaN"}, {"Inf|0", "Infinity"}, {"-Inf|0", "-Infinity"}};
    for (int i = 0; i < 3; i++) {
        invent((invented){.steps = 3, .odd_step = 3, .odd_loss = values[i]});
        cr_assert_str_eq(
            sql("SELECT value, is_nan FROM scalars WHERE run = %d AND step = 3", i + 1),
            forms[i][0]);
        cr_assert_str_eq(member(ranksim_ok("show --json").out, "$.losses[0].last"), forms[i][1]);
        assert_contains(ranksim_ok("show --csv").out, rsi_format("loss,%s\n", forms[i][1]).text);
        assert_contains(ranksim_ok("show").out, forms[i][1]);
        ranksim_ok("compare last last");
        ranksim_ok("report");
        cr_assert_str_eq(member(report_data("report.html"), "$[0].loss_curves[0].high"),
                         "[2.0,1.5,\"Infinity\"]");
    }
}

static int allocations_left;

static void *failing_malloc(size_t size)
{
    return allocations_left-- == 0 ? NULL : malloc(size);
}

Test(reliability, json_is_whole_or_absent_whichever_allocation_fails)
{
    static const char whole[] = "{\"a key longer than a first buffer\": [1, {\"b\": 2}]}";
    json_t *value = json_loads(whole, 0, NULL);
    json_set_alloc_funcs(failing_malloc, free);
    for (int failing = 0; allocations_left <= 0; failing++) {
        allocations_left = failing;
        char *text = rsi_json_dump(value, 0);
        cr_assert(text ? strcmp(text, whole) == 0 : allocations_left < 0);
        free(text);
    }
    json_decref(value);
}
