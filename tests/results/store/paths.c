/* No name of a file loses data. */
#include <stdlib.h>
#include <unistd.h>

#include "arithmetic.h"
#include "fixtures.h"

SUITE(paths);

Test(paths, a_database_is_the_file_that_was_named)
{
    static const char *const names[] = {
        "é.db",      "josé/結果.db", "latin\xe9\xff", "a b\n.db",           "%41%",
        "a?mode=ro", "#x",           ":memory:",      "file:x?mode=memory", "\\'\"",
    };
    shell("mkdir josé");
    for (int i = 0; i < RSI_COUNT(names); i++) {
        setenv("NAME", names[i], 1);
        ranksim_ok("run " TINY " --db \"$NAME\"");
        ranksim_ok("run " TINY " --db \"/$PWD/$NAME\"");
        assert_contains(ranksim_ok("merge \"$NAME\" --db résumé.db").out, "2 added");
        cr_assert_eq(shell("test -s \"$NAME\" && rm \"$NAME\"").status, 0, "%s", names[i]);
    }
    cr_assert_str_eq(shell("find * -type f").out, "résumé.db\n");
}

Test(paths, the_longest_names_work_and_longer_ones_are_refused_before_the_run)
{
    assert_refused(ranksim("run " TINY " --db %0248d", 0), 2, "at most 247 bytes");
    shell("mkdir -p %0250d/%0250d", 0, 0);
    assert_refused(ranksim("run " TINY " --db %0250d/%0250d/db", 0, 0), 2, "its full path 504");
    cr_assert_str_empty(shell("find * -type f").out);
    ranksim_ok("run " TINY " --db %0247d --save %0255d", 0, 0);
    cr_assert_str_eq(shell("find * -type f -size +0 | wc -l").out, "2\n");
}

Test(paths, a_database_is_never_taken_for_the_log_of_another)
{
    static const char *const suffixes[] = {"-journal", "-wal", "-shm"};
    for (int i = 0; i < RSI_COUNT(suffixes); i++) {
        ranksim_ok("run " TINY " --db a%s", suffixes[i]);
        assert_refused(ranksim("run " TINY " --db a"), 2, "would destroy the database");
        shell("cp a%s a", suffixes[i]);
        assert_refused(ranksim("runs --db a"), 2, "would destroy the database");
        cr_assert_eq(shell("cmp a a%s && rm a-*", suffixes[i]).status, 0);
        assert_refused(ranksim("run " TINY " --db a%s", suffixes[i]), 2, "needs for itself");
        shell("rm a");
    }
}

Test(paths, no_output_replaces_a_database_or_its_log)
{
    static const char *const commands[] = {"report -o", "trace -o", "run " TINY " --save",
                                           "sweep " TINY " --junit"};
    static const char *const targets[] = {"other.db", "link", "other.db-wal"};
    ranksim_ok("run " TINY " --trace");
    shell("cp ranksim.db other.db; ln -s other.db link");
    const char *before = shell("cksum *").out;
    for (int i = 0; i < RSI_COUNT(commands); i++)
        for (int j = 0; j < RSI_COUNT(targets); j++)
            assert_refused(ranksim("%s %s", commands[i], targets[j]), 2, "a database");
    cr_assert_str_eq(shell("cksum *").out, before);
}

Test(paths, no_output_replaces_an_input)
{
    const char *text = shell("seq 100 | tee text").out;
    assert_refused(ranksim("run gpt --text text --save ./text"), 2, "which --text reads");
    assert_refused(ranksim("sweep gpt --text .out,text --junit text"), 2, "which --text reads");
    cr_assert_str_eq(read_file("text", NULL), text);
}

Test(paths, a_log_without_its_index_is_read_in_a_read_only_folder)
{
    enum { NOBODY = 65534 };
    ranksim_ok("run " TINY);
    rsi_problem problem = {0};
    rsi_db db;
    rsi_db_open_to_write(&db, "ranksim.db", &problem);
    cr_assert(rsi_db_run(&db, "UPDATE stored_run SET tag = 'in the log'", ""));
    shell("mkdir kept; cp ranksim.db ranksim.db-wal kept; chmod 555 . kept kept/*");
    rsi_db_close(&db);
    const char *before = shell("cksum kept/*").out;

    bool is_root = geteuid() == 0;
    cr_assert(!is_root || setresuid(NOBODY, NOBODY, 0) == 0);
    rsi_db_open_to_read(&db, "kept/ranksim.db", &problem);
    int64_t run = rsi_db_find_run(&db, "in the log");
    rsi_db_close(&db);
    cr_assert(!is_root || setresuid(0, 0, 0) == 0);

    shell("chmod 755 . kept");
    cr_assert_eq(run, 1, "%s", problem.text);
    cr_assert_str_eq(shell("cksum kept/*").out, before);
}
