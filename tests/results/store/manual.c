/* What docs/results.md promises: its queries, commands and columns, and the stored format. */
#include "fixtures.h"

SUITE(manual);

#define MANUAL SOURCE_ROOT "/docs/results.md"

/* The text of the next block in this language, moving `rest` past it; NULL after the last. */
static const char *next_block(char **rest, const char *language)
{
    rsi_phrase opening = rsi_format("```%s\n", language);
    char *start = strstr(*rest, opening.text);
    if (!start)
        return NULL;
    start += strlen(opening.text);
    char *end = strstr(start, "```");
    *end = '\0';
    *rest = end + 1;
    return start;
}

Test(manual, its_commands_run_and_its_queries_answer)
{
    char *rest = (char *)read_file(MANUAL, NULL);
    for (const char *commands; (commands = next_block(&rest, "sh"));) {
        /* The examples' runs are shrunk, and otherwise as written. */
        result got = shell("set -e; ranksim() { if [ $1 = run ]; then $RANKSIM \"$@\""
                           " --shape 1x2x16x6x6 --steps 3; else $RANKSIM \"$@\"; fi; }\n%s",
                           commands);
        cr_assert_eq(got.status, 0, "%s\n%s%s", commands, got.out, got.err);
    }
    sql("INSERT INTO stored_finding VALUES (2, 1, 'error', 'hang', 'parallel', 3, NULL, 'why')");
    static const char *const beginnings[] = {"4|bf16|",      "1|", "1|0.0",
                                             "2|world|all_", "4|", "2|hang|3|why"};
    size_t count = 0;
    rest = (char *)read_file(MANUAL, NULL);
    for (const char *query; (query = next_block(&rest, "sql")); count++) {
        cr_assert_lt(count, sizeof beginnings / sizeof *beginnings);
        const char *rows = sql("%s", query);
        cr_expect_eq(strstr(rows, beginnings[count]), rows, "%s\ngave:\n%s", query, rows);
        if (count == 1)
            assert_contains(ranksim("compare yesterday today").out,
                            rsi_format("in %.*s of", (int)strcspn(rows + 2, "|"), rows + 2).text);
    }
    cr_assert_eq(count, sizeof beginnings / sizeof *beginnings);
}

static const char VIEWS[] =
    "SELECT '| `' || v.name || '` | `' || group_concat(c.name, ', ') || '` |'"
    " FROM sqlite_schema v, pragma_table_info(v.name) c WHERE v.type = 'view' GROUP BY v.name";

Test(manual, lists_every_view_with_its_columns)
{
    invent((invented){.steps = 1});
    char *views = (char *)sql(VIEWS);
    const char *manual = read_file(MANUAL, NULL);
    for (const char *view; (view = strsep(&views, "\n"));)
        cr_expect_not_null(strstr(manual, view), "%s", view);
}

/* tests/results/make_sample.sh writes the sample of the newest format. */
Test(manual, a_database_of_version_2_opens_whole)
{
    shell("cp \"$SOURCE/tests/results/version-2.sqlite\" ranksim.db; chmod u+w ranksim.db");
    cr_assert_str_eq(sql("PRAGMA user_version"), "2");
    char *views = (char *)sql("SELECT name FROM sqlite_schema WHERE type = 'view'");
    assert_contains(ranksim_ok("merge ranksim.db --db new.db").out, "3 added");
    for (const char *view; (view = strsep(&views, "\n"));) {
        cr_expect_str_neq(sql("SELECT count(*) FROM %s", view), "0", "%s", view);
        cr_expect_str_eq(sql("ATTACH 'new.db' AS new; SELECT count(*) FROM (SELECT * FROM main.%s"
                             " EXCEPT SELECT * FROM new.%s)",
                             view, view),
                         "0", "%s", view);
    }
    assert_contains(ranksim_ok("show verified").out, "Compared in steps 1-2: ");
    assert_contains(ranksim_ok("show failed").out, "Wrong tensors");
    assert_contains(ranksim_ok("trace traced -o -").out, "in flight");
    ranksim_ok("report 1 2 3");
    ranksim_ok("run conv3d --shape 1x1x8x4x4 --channels 2 --steps 2 --ranks 4");
    ranksim_ok("compare traced last --tensor-tolerance 1e-4");
}

/* version-1.sqlite is never made anew: it stands for the databases that users already have. */
Test(manual, a_database_of_version_1_is_read_and_extended)
{
    shell("cp \"$SOURCE/tests/results/version-1.sqlite\" ranksim.db");
    cr_assert_str_eq(sql("PRAGMA user_version"), "1");
    char *ids = (char *)sql("SELECT id FROM runs");
    for (const char *id; (id = strsep(&ids, "\n"));) {
        ranksim_ok("show %s", id);
        ranksim_ok("report %s", id);
        cr_assert_str_eq(member(ranksim_ok("show %s --json", id).out, "$.run"), id);
    }
    assert_contains(ranksim_ok("runs --verdict fail").out, "failed");
    assert_contains(ranksim_ok("trace traced -o -").out, "in flight");
    ranksim_ok("compare traced verified");
    cr_assert_eq(ranksim("compare traced failed").status, 1);
    result replayed = ranksim("replay traced"); /* another CPU may give other bits */
    cr_assert_leq(replayed.status, 1, "%s", replayed.err);
    assert_contains(ranksim_ok("merge ranksim.db --db new.db").out, "3 added");

    ranksim_ok("run " TINY);
    static const char *const counts[][2] = {
        {"variants", "8"}, {"losses", "32"},       {"scalars", "32"}, {"tensors", "208"},
        {"errors", "152"}, {"worst_errors", "38"}, {"findings", "7"}, {"memory", "9"},
        {"traffic", "12"}, {"events", "60"},
    };
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        cr_expect_str_eq(sql("SELECT count(*) FROM %s WHERE run <= 3", counts[i][0]), counts[i][1],
                         "%s", counts[i][0]);
}
