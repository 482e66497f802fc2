/* The events that a traced world keeps. */
#include "bus_support.h"

SUITE(trace);

static void traced_steps(rs_rank *r, void *arg)
{
    float x = 0;
    rs_work *work;
    for (int step = 0; step < 20; step++) {
        rs_span_begin(r, "step");
        rs_label(r, "x");
        rs_bus_all_reduce(rs_world_group(r), &x, &x, 1, RS_F32, RS_SUM, &work);
        rs_wait(work);
        rs_bus_barrier(rs_world_group(r), NULL);
        rs_span_end(r);
        rsi_rank_finish_step(r, step);
    }
    if (arg && rs_rank_index(r) == 0) {
        rs_span_begin(r, "open");
        rs_bus_barrier(rs_world_group(r), NULL);
    }
}

static void list_event(void *arg, const rsi_event *event)
{
    static const char *const types[] = {"span", "call", "async", "wait", "stuck"};
    rsi_phrase *lists = arg;
    cr_assert(event->begin >= 0 && event->begin <= event->end);
    rsi_append(lists[event->rank].text, sizeof lists->text, "%d %s %s%s%s; ", (int)event->step,
               types[event->type], event->name, *event->label ? " of " : "", event->label);
}

static rsi_phrase trace_of_rank_0(int64_t limit, bool hangs)
{
    rs_world *world = rs_world_new(2);
    if (limit)
        rsi_world_set_trace(world, limit);
    cr_assert_eq(rs_world_run(world, traced_steps, hangs ? world : NULL),
                 hangs ? RS_ERR_HANG : RS_OK);
    rsi_phrase lists[2] = {0};
    rsi_world_visit_events(world, list_event, lists);
    rs_world_free(world);
    return lists[0];
}

Test(trace, the_trace_keeps_each_ranks_latest_events_and_no_more)
{
    rsi_phrase trace = trace_of_rank_0(10, false);
    cr_assert_str_eq(trace.text, "18 span step; 19 async all_reduce of x; 19 wait all_reduce of x; "
                                 "19 call barrier; 19 span step; ");
}

Test(trace, the_trace_shows_the_call_that_never_ended)
{
    rsi_phrase trace = trace_of_rank_0(8, true);
    assert_contains(trace.text, "20 stuck barrier; 20 span open; ");
}

Test(trace, there_is_no_trace_unless_asked_for)
{
    rsi_phrase trace = trace_of_rank_0(0, false);
    cr_assert_str_empty(trace.text);
}
