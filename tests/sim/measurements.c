/* Traffic counts and the trace. */
#include "bus_support.h"
#include "trial.h"

SUITE(measurements);

enum { RANKS = 4, BLOCK = 6, BLOCK_BYTES = BLOCK * 4 };

static void call_twice(rs_rank *r, void *arg)
{
    for (int async = 0; async < 2; async++) {
        trial t = {*(trial_kind *)arg, RS_F32, RS_SUM, 1, BLOCK, .async = async};
        trial_begin(&t, rs_world_group(r));
        trial_end(&t, false);
    }
}

static void add_traffic(void *arg, const rsi_traffic *row)
{
    rsi_traffic *total = arg;
    cr_assert_str_eq(row->group, "world");
    if (strcmp(row->kind, total->kind) == 0) {
        total->calls += row->calls;
        total->bytes += row->bytes;
    }
    total->wire_bytes += row->wire_bytes;
}

Test(measurements, traffic_matches_the_closed_forms)
{
    /* The whole array in blocks, and the bytes sent by all ranks as a multiple of it. */
    const struct {
        const char *name;
        int64_t blocks;
        double sent;
    } forms[] = {
        [BROADCAST] = {"broadcast", 1, RANKS - 1},
        [REDUCE] = {"reduce", 1, RANKS - 1},
        [ALL_REDUCE] = {"all_reduce", 1, 2 * (RANKS - 1)},
        [ALL_GATHER] = {"all_gather", RANKS, RANKS - 1},
        [GATHER] = {"gather", RANKS, (RANKS - 1.0) / RANKS},
        [SCATTER] = {"scatter", RANKS, (RANKS - 1.0) / RANKS},
        [REDUCE_SCATTER] = {"reduce_scatter", RANKS, RANKS - 1},
        [ALL_TO_ALL] = {"all_to_all", RANKS, RANKS - 1},
        [SHIFT] = {"send", 1, RANKS},
    };
    for (trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
        rs_world *world = rs_world_new(RANKS);
        cr_assert_eq(rs_world_run(world, call_twice, &kind), RS_OK);
        rsi_traffic total = {.kind = forms[kind].name};
        rsi_world_visit_traffic(world, add_traffic, &total);
        int64_t whole = forms[kind].blocks * BLOCK_BYTES;
        cr_assert_eq(total.calls, 2 * RANKS, "%s", total.kind);
        cr_assert_eq(total.bytes, total.calls * whole, "%s", total.kind);
        cr_assert_eq((double)total.wire_bytes, 2 * forms[kind].sent * (double)whole, "%s",
                     total.kind);
        cr_assert_str_eq(rsi_world_group_of_size(world, RANKS), "world");
        cr_assert_null(rsi_world_group_of_size(world, 3));
        rs_world_free(world);
    }
}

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

Test(measurements, the_trace_keeps_each_ranks_latest_events_and_no_more)
{
    rsi_phrase trace = trace_of_rank_0(10, false);
    cr_assert_str_eq(trace.text, "18 span step; 19 async all_reduce of x; 19 wait all_reduce of x; "
                                 "19 call barrier; 19 span step; ");
}

Test(measurements, the_trace_shows_the_call_that_never_ended)
{
    rsi_phrase trace = trace_of_rank_0(8, true);
    assert_contains(trace.text, "20 stuck barrier; 20 span open; ");
}

Test(measurements, there_is_no_trace_unless_asked_for)
{
    rsi_phrase trace = trace_of_rank_0(0, false);
    cr_assert_str_empty(trace.text);
}
