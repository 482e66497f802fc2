#include "trace.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "arithmetic.h"
#include "communicator.h"
#include "layer.h"
#include "traffic.h"
#include "world_hooks.h"
#include "world_state.h"

/* The network of the trace's clock. It only gives transfers a plausible width, and does not
 * predict a cluster's times. */
static const double LATENCY_SECONDS = 10e-6, BYTES_PER_SECOND = 10e9;

enum { MOST_SPAN_DEPTH = 8 };

/* Its rank's own thread's. */
typedef struct rsi_tracer {
    double clock, cpu_seen;
    clockid_t cpu_clock;
    int depth;
    rsi_event spans[MOST_SPAN_DEPTH]; /* those still open */
    int64_t count;
    rsi_event events[]; /* a ring */
} rsi_tracer;

/* The clock of a process that has ended stands still. */
static double cpu_seconds(const rsi_tracer *tracer)
{
    struct timespec now;
    if (clock_gettime(tracer->cpu_clock, &now) != 0)
        return tracer->cpu_seen;
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void rsi_start_trace(rs_rank *rank)
{
    int64_t capacity = rank->world->events_per_rank;
    if (!capacity)
        return;
    /* Clamping only keeps the size from wrapping: no machine has room for that many events. */
    size_t ring_bytes = (size_t)rsi_min(capacity, RSI_MAX_ELEMENTS) * sizeof(rsi_event);
    rank->tracer = rsi_calloc(rank, 1, sizeof(rsi_tracer) + ring_bytes);
    rsi_trace_by_clock(rank, CLOCK_THREAD_CPUTIME_ID);
}

void rsi_trace_by_clock(rs_rank *rank, clockid_t clock)
{
    if (rank->tracer)
        rank->tracer->cpu_clock = clock;
    rsi_skip_clock(rank);
}

void rsi_free_trace(rs_rank *rank)
{
    free(rank->tracer);
}

double rsi_clock(rs_rank *rank)
{
    rsi_tracer *tracer = rank->tracer;
    if (!tracer)
        return 0;
    double now = cpu_seconds(tracer);
    tracer->clock += fmax(now - tracer->cpu_seen, 0);
    tracer->cpu_seen = now;
    return tracer->clock;
}

void rsi_skip_clock(rs_rank *rank)
{
    if (rank->tracer)
        rank->tracer->cpu_seen = cpu_seconds(rank->tracer);
}

double rsi_transfer_end(const rsi_match *match)
{
    double last_post = 0, most_bytes = 0;
    for (int i = 0; i < match->size; i++) {
        last_post = fmax(last_post, match->calls[i].posted_at);
        most_bytes = fmax(most_bytes, rsi_wire_bytes(&match->calls[i]));
    }
    return last_post + LATENCY_SECONDS + most_bytes / BYTES_PER_SECOND;
}

static void keep(rs_rank *rank, const rsi_event *event)
{
    rank->tracer->events[rank->tracer->count++ % rank->world->events_per_rank] = *event;
}

void rsi_trace_wait(const rsi_call *call, bool completed)
{
    rs_rank *rank = call->is.group->rank;
    rsi_tracer *tracer = rank->tracer;
    if (!tracer)
        return;
    rsi_event event = {.rank = rank->index,
                       .step = call->is.step,
                       .bytes = rsi_whole_bytes(call),
                       .group = call->is.group->comm->name,
                       .has_peer = rsi_kinds[call->is.kind].message,
                       .has_stream = call->is.notes.manner.has_stream,
                       .stream = call->is.notes.manner.stream};
    if (event.has_peer)
        event.peer = call->is.group->comm->members[call->is.root].rank->index;
    snprintf(event.name, sizeof event.name, "%s", rsi_kinds[call->is.kind].name);
    memcpy(event.label, call->is.notes.label, sizeof event.label);

    if (completed && call->is_async) {
        event.type = RSI_EVENT_ASYNC;
        event.begin = call->posted_at;
        event.end = call->match->completed_at;
        keep(rank, &event);
    }
    event.type = !completed ? RSI_EVENT_STUCK : call->is_async ? RSI_EVENT_WAIT : RSI_EVENT_CALL;
    event.begin = tracer->clock;
    event.end = tracer->clock = fmax(tracer->clock, completed ? call->match->completed_at : 0);
    keep(rank, &event);
}

void rs_span_begin(rs_rank *rank, const char *name)
{
    if (!rank || !rank->tracer || rank->tracer->depth++ >= MOST_SPAN_DEPTH)
        return;
    rsi_event *span = &rank->tracer->spans[rank->tracer->depth - 1];
    *span = (rsi_event){RSI_EVENT_SPAN, rank->index, rsi_rank_step(rank), .begin = rsi_clock(rank)};
    rsi_copy_tail(span->name, sizeof span->name, name ? name : "");
}

void rs_span_end(rs_rank *rank)
{
    if (!rank || !rank->tracer || rank->tracer->depth == 0 ||
        --rank->tracer->depth >= MOST_SPAN_DEPTH)
        return;
    rsi_event *span = &rank->tracer->spans[rank->tracer->depth];
    span->end = rsi_clock(rank);
    keep(rank, span);
}

void rsi_close_spans(rs_rank *rank)
{
    while (rank->tracer && rank->tracer->depth > 0)
        rs_span_end(rank);
}

void rsi_world_visit_events(const rs_world *world, void (*visit)(void *arg, const rsi_event *event),
                            void *arg)
{
    for (int i = 0; i < world->size; i++) {
        const rsi_tracer *tracer = world->ranks[i].tracer;
        if (!tracer)
            continue;
        int64_t first = rsi_max(tracer->count - world->events_per_rank, 0);
        for (int64_t event = first; event < tracer->count; event++)
            visit(arg, &tracer->events[event % world->events_per_rank]);
    }
}
