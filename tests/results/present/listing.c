#include "fixtures.h"

SUITE(listing);

static const char *ids(const char *filters)
{
    return shell("$RANKSIM runs --csv %s | tail -n +2 | cut -d, -f1 | xargs", filters).out;
}

Test(listing, each_filter_selects_its_runs)
{
    ranksim_ok("run " TINY " --tag night-1 --dtype bf16");
    ranksim_ok("run " TINY " --tag night-2 --ranks 2 --async");
    ranksim_ok("run collective --count 4 --ranks 2");
    sql("UPDATE stored_run SET verdict = 'fail', finding = 'hang',"
        " started_at = '2001-02-03T00:00:00Z' WHERE id = 1");
    static const char *const cases[][2] = {
        {"", "1 2 3\n"},
        {"--limit 2", "2 3\n"},
        {"--scenario conv3d", "1 2\n"},
        {"--verdict pass", "2 3\n"},
        {"--finding hang", "1\n"},
        {"--tag 'night-*'", "1 2\n"},
        {"--since 2001-02-04", "2 3\n"},
        {"--where dtype=bfloat16", "1\n"},
        {"--where ranks=2,async=on", "2\n"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        cr_expect_str_eq(ids(cases[i][0]), cases[i][1], "%s", cases[i][0]);
    assert_refused(ranksim("runs --where rnaks=2"), 2, "rnaks");
    assert_refused(ranksim("runs --since yesterday"), 2, "--since");
    assert_refused(ranksim("runs --csv --json"), 2, "exclude");
}

Test(listing, a_run_is_named_by_id_uuid_tag_or_last)
{
    ranksim_ok("run " TINY " --tag same");
    ranksim_ok("run " TINY " --tag same");
    ranksim_ok("run " TINY " --tag 1e0");
    const char *cases[][2] = {{"1", "1"},
                              {"same", "2"},
                              {"1e0", "3"},
                              {"last", "3"},
                              {sql("SELECT uuid FROM runs WHERE id = 2"), "2"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        cr_expect_str_eq(member(ranksim_ok("show %s --json", cases[i][0]).out, "$.run"),
                         cases[i][1]);
}

Test(listing, show_plots_the_loss_from_its_first_value_to_its_last)
{
    invent((invented){.steps = 4});
    const char *text = ranksim_ok("show").out;
    assert_contains(text, "          2 |o\n");
    assert_contains(text, rsi_format("       1.25 |%63so\n", "").text);
    assert_contains(ranksim_ok("show --csv").out, "1,parallel,2,loss,1.5\n");
}

Test(listing, a_pytorch_run_can_be_shown_compared_and_reported)
{
    invent((invented){.mode = "torchrun", .steps = 3});
    cr_assert_null(strstr(ranksim_ok("show").out, "memory"));
    cr_assert_str_eq(member(ranksim_ok("compare 1 1 --json").out, "$.a.memory_bytes"), "");
    ranksim_ok("compare 1 1");
    ranksim_ok("report");
    cr_assert_str_eq(member(report_data("report.html"), "$[0].memory_curves"), "[]");
}

Test(listing, a_script_has_a_conclusion_if_it_was_verified_whichever_command_ran_it)
{
    static const char *const modes[] = {"torchrun", "exec"};
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
        invent((invented){.mode = modes[i], .steps = 1});
        cr_assert_str_eq(member(ranksim_ok("show --json").out, "$.conclusion"), "");
        sql("UPDATE stored_run SET options = json_set(options, '$.verify', json('true'))");
        assert_contains(ranksim_ok("show").out, "PASS  invented: equivalent up to rounding");
    }
}

Test(listing, a_warning_that_fails_a_strict_run_is_not_called_wrong_values)
{
    static const char *const cases[][2] = {
        {"timeout", "a bus finding"}, {"dropped-nan", "a bus finding"}, {"unwatched", "undecided"}};
    invent((invented){.mode = "torchrun", .steps = 1});
    sql("UPDATE stored_run SET options = json_set(options, '$.verify', json('true'))");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        sql("UPDATE stored_run SET verdict = 'fail', finding = '%s'", cases[i][0]);
        cr_expect_str_eq(member(ranksim("show --json").out, "$.conclusion"), cases[i][1]);
    }
}
