#include "fixtures.h"

SUITE(report);
SUITE(trace);

static size_t size_of(const char *path)
{
    size_t size;
    read_file(path, &size);
    return size;
}

Test(report, stays_small_and_keeps_a_spike_at_100000_steps_and_4096_ranks)
{
    invent((invented){.steps = 100000, .ranks = 4096, .odd_step = 54321, .odd_loss = 77});
    ranksim_ok("report -o big.html");
    cr_assert_lt(size_of("big.html"), 2000000);
    const char *data = report_data("big.html");
    cr_assert_str_eq(member(data, "$[0].step_axis.width"), "500");
    cr_assert_str_eq(member(data, "$[0].loss_curves[0].high[108]"), "77.0");
    cr_assert_str_eq(member(data, "$[0].error_maps[0].high[108]"), "0.5");
    cr_assert_str_eq(member(data, "$[0].error_maps[0].rows[0].high[107]"), "1.0e-07");
    cr_assert_str_eq(member(data, "$[0].memory_curves[0].high[#-1]"), "5095.0");
    cr_assert_str_eq(member(data, "$[0].traffic_curves[0].low[0]"), "10.0");
}

Test(report, stays_small_with_many_tensors_and_the_most_runs)
{
    invent((invented){.steps = 200, .ranks = 200, .more_tensors = 100});
    ranksim_ok("report $(yes 1 | head -32)");
    cr_assert_lt(size_of("report.html"), 2000000);
    cr_assert_str_eq(member(report_data("report.html"), "$[31].error_maps[0].tensors"), "101");
    assert_refused(ranksim("report $(yes 1 | head -33)"), 2, "at most 32 runs");
}

Test(report, refers_to_nothing_outside_itself)
{
    ranksim_ok("run " TINY);
    const char *page = ranksim_ok("report -o -").out;
    static const char *const references[] = {"://", "src=", "href=", "url(", "@import", "{{"};
    for (size_t i = 0; i < sizeof references / sizeof *references; i++)
        cr_expect_null(strstr(page, references[i]), "%s", references[i]);
}

Test(report, a_refusal_leaves_files_as_they_were)
{
    invent((invented){.steps = 2});
    write_file("old", "kept", 4);
    assert_refused(ranksim("report 1 2 -o old"), 2, "no run \"2\"");
    assert_refused(ranksim("trace 1 -o old"), 2, "--trace");
    assert_refused(ranksim("report -o ./ranksim.db"), 2, "it is the database");
    assert_refused(ranksim("report -o /dev/full"), 3, "/dev/full");
    cr_assert_str_eq(shell("cat old; ls").out, "keptold\nranksim.db\n");
}

/* A query on trace.json, whose events are the table e, with times in nanoseconds. */
static const char *in_trace(const char *query)
{
    const char *text = read_file("trace.json", NULL);
    member(text, "$.displayTimeUnit");
    return sql("WITH raw AS (SELECT key, value v FROM json_each('%s', '$.traceEvents')),"
               " e AS MATERIALIZED (SELECT key, json_extract(v, '$.ph') ph,"
               " json_extract(v, '$.name') name, json_extract(v, '$.pid') pid,"
               " json_extract(v, '$.tid') tid, json_extract(v, '$.args.name') title,"
               " round(json_extract(v, '$.ts') * 1e3) begins, round(json_extract(v, '$.ts') * 1e3)"
               " + round(json_extract(v, '$.dur') * 1e3) ends FROM raw) %s",
               text, query);
}

static void assert_slices_nest(void)
{
    cr_assert_str_eq(in_trace("SELECT count(*) FROM e a JOIN e b USING (tid)"
                              " WHERE a.key < b.key AND b.begins < a.ends AND b.ends > a.ends"),
                     "0");
}

Test(trace, has_every_event_of_a_real_run_and_a_lane_for_each_rank)
{
    ranksim_ok("run " TINY " --ranks 3 --async --trace");
    ranksim_ok("trace last");
    cr_assert_str_eq(in_trace("SELECT count(*) FROM e WHERE ph = 'X'"),
                     sql("SELECT count(*) FROM events"));
    cr_assert_str_eq(
        in_trace("SELECT group_concat(title) FROM e WHERE title NOT LIKE '% in flight'"),
        "single,rank 0,parallel,rank 0,rank 1,rank 2");
    assert_slices_nest();
}

Test(trace, overlapping_transfers_get_lanes_and_a_stuck_call_outlasts_everything)
{
    static const rsi_stored_event events[] = {
        {"parallel", "async", "first", "dp", "", 0, 1, 8, 1, 3},
        {"parallel", "async", "second", "dp", "", 0, 1, 8, 2, 5},
        {"parallel", "async", "third", "dp", "", 0, 1, 8, 4, 6},
        {"parallel", "span", "step", NULL, "", 0, 1, 0, 0, 8},
        {"parallel", "span", "forward", NULL, "", 1, 1, 0, 1, 2},
        {"parallel", "stuck", "barrier", "world", "", 1, 1, 0, 2, 2},
        {"parallel", "span", "step", NULL, "", 1, 1, 0, 0, 2.5},
    };
    invent((invented){.steps = 1, .events = events, .event_count = 7});
    ranksim_ok("trace");
    assert_slices_nest();
    cr_assert_str_eq(in_trace("SELECT name, tid - 1000, ends > 8e9 FROM e WHERE ph = 'X'"),
                     "step|0|0\nfirst|1|0\nsecond|2|0\nthird|1|0\n"
                     "step|3|1\nforward|3|0\nSTUCK in barrier|3|1");
}
