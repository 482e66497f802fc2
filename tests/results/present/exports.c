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

static const char *in_report_of(const char *command, const char *path)
{
    cr_assert_leq(ranksim("%s", command).status, 1);
    ranksim_ok("report");
    return member(report_data("report.html"), path);
}

Test(report, begins_with_the_map_that_decided_the_verdict)
{
    const char *first = "$[0].error_maps[0].variant";
    cr_expect_str_eq(in_report_of("verify bug-loss-scaled-twice", first), "parallel@f64");
    cr_expect_str_eq(in_report_of("verify bug-bf16-gradient-sum", first), "parallel");
    cr_expect_str_eq(sql("SELECT finding FROM runs"), "wrong\nprecision");
    cr_expect_str_eq(in_report_of("verify bug-unsummed-norm-grad", "$[0].error_maps[0].share[0]"),
                     "Infinity");
}

Test(report, keeps_the_tensors_nearest_their_bounds_and_not_those_with_the_largest_errors)
{
    invent((invented){.steps = 200, .more_tensors = 60});
    sql("UPDATE stored_series SET share = 0.9 WHERE name = 'layers.59.weight';"
        "UPDATE stored_share SET share = 0.9 WHERE step = 3");
    ranksim_ok("report");
    const char *data = report_data("report.html");
    cr_assert_str_eq(member(data, "$[0].error_maps[0].rows[#-1].name"), "layers.59.weight");
    cr_assert_str_eq(member(data, "$[0].error_maps[0].rows[#-1].share[2]"), "0.9");
    cr_assert_str_eq(member(data, "$[0].error_maps[0].rows[#-1].share[3]"), "0.1");
}

Test(report, has_points_only_at_checks_and_loses_no_spike_of_a_scalar_between_them)
{
    ranksim_ok("run " TINY " --check-every 2");
    sql("UPDATE stored_error SET rel_l2 = 0.5 WHERE step = 3");
    ranksim_ok("report");
    const char *data = report_data("report.html");
    cr_assert_str_eq(sql("SELECT group_concat(key + 1) FROM json_each('%s') WHERE value NOT NULL",
                         member(data, "$[0].error_maps[0].share")),
                     "2,4");
    cr_assert_str_eq(member(data, "$[0].error_maps[0].high[3]"), "0.5");
}

Test(report, of_a_batch_has_the_latest_run_of_each_of_its_cases)
{
    ranksim_ok("sweep " TINY " --ranks 2,3,2 --tag swept");
    ranksim_ok("run " TINY " --ranks 4");
    ranksim_ok("verify " TINY " --tag other");
    ranksim_ok("report swept --batch");
    const char *data = report_data("report.html");
    cr_assert_str_eq(
        sql("SELECT json_extract(value, '$.run') FROM json_each('%s', '$.points')", data), "2\n3");
    cr_assert_str_eq(member(data, "$.points[0].memory_bytes"),
                     sql("SELECT max(total) FROM memory WHERE run = 2 AND variant = 'parallel'"));
    ranksim_ok("report 4 --batch");
    cr_assert_str_eq(member(report_data("report.html"), "$.points[#-1].run"), "4");
    assert_refused(ranksim("report 1 2 --batch"), 2, "one tag or run");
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

Test(trace, names_the_peer_of_a_message_as_a_rank_of_the_world)
{
    ranksim_ok("run gpt --ranks 4 --tp 2 --pp 2 --steps 1 --no-reference --trace");
    ranksim_ok("trace");
    cr_assert_str_eq(shell("grep -o 'send to rank .\\|recv from rank .' trace.json | sort -u").out,
                     "recv from rank 0\nrecv from rank 1\nrecv from rank 2\nrecv from rank 3\n"
                     "send to rank 0\nsend to rank 1\nsend to rank 2\nsend to rank 3\n");
    cr_assert_str_eq(sql("SELECT DISTINCT rank, peer FROM events JOIN stored_route"
                         " USING (run, position) ORDER BY 1"),
                     "0|2\n1|3\n2|0\n3|1");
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
