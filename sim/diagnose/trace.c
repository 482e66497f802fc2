/* What the bus measures: calls and bytes always, and a ring of timed events on request. */
#include <math.h>
#include <string.h>
#include <time.h>

#include "internal.h"

/* The network of the trace's clock. It only gives transfers a plausible width. */
static const double LATENCY_SECONDS = 10e-6, BYTES_PER_SECOND = 10e9;

static int64_t whole_bytes(const rsi_call *call)
{
    rsi_kind kind = call->is.kind;
    if (kind == RSI_GATHER || kind == RSI_SCATTER)
        return rsi_block_start(call, call->offsets, call->meeting->size) *
               rs_dtype_size(call->is.dtype);
    return kind == RSI_ALL_TO_ALL ? call->in_bytes : rsi_max(call->in_bytes, call->out_bytes);
}

/* What this member would send: in a ring, a chain for broadcast and reduce, or else directly. */
static double wire_bytes(const rsi_call *call)
{
    int size = call->is.group->comm->size, self = call->is.group->index, next = (self + 1) % size;
    int64_t width = rs_dtype_size(call->is.dtype) * call->rows;
    double whole = (double)call->bytes;
    double own = (double)(rsi_block_size(call, call->offsets, self) * width);
    switch (call->is.kind) {
    case RSI_ALL_REDUCE: return 2 * whole * (size - 1) / size;
    case RSI_ALL_GATHER: return whole - (double)(rsi_block_size(call, call->offsets, next) * width);
    case RSI_REDUCE_SCATTER:
    case RSI_ALL_TO_ALL: return whole - own;
    case RSI_BROADCAST: return next == call->is.root ? 0 : whole;
    case RSI_REDUCE:
    case RSI_GATHER: return self == call->is.root ? 0 : own;
    case RSI_SCATTER: return self == call->is.root ? whole - own : 0;
    case RSI_SEND: return whole;
    default: return 0;
    }
}

void rsi_count_traffic(rsi_call *call)
{
    rs_group *group = call->is.group;
    call->bytes = whole_bytes(call);
    group->traffic[call->is.kind].calls++;
    group->traffic[call->is.kind].bytes += call->bytes;
    group->traffic[call->is.kind].wire_bytes += wire_bytes(call);
}

void rsi_world_visit_traffic(const rs_world *world,
                             void (*visit)(void *arg, const rsi_traffic *traffic), void *arg)
{
    const rsi_comm *comm;
    SLIST_FOREACH (comm, &world->comms, world_link) {
        for (const rs_group *group = comm->members; group < comm->members + comm->size; group++)
            for (int kind = 0; kind < RSI_KINDS; kind++)
                if (group->traffic[kind].calls)
                    visit(arg,
                          &(rsi_traffic){group->rank->index, comm->name, rsi_kinds[kind].name,
                                         group->traffic[kind].calls, group->traffic[kind].bytes,
                                         llround(group->traffic[kind].wire_bytes)});
    }
}

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void rsi_start_trace(rs_rank *rank)
{
    rsi_tracer *tracer = &rank->tracer;
    int64_t capacity = rank->world->events_per_rank;
    if (!capacity)
        return;
    tracer->events = rsi_calloc(rank, (size_t)capacity + RSI_MAX_SPAN_DEPTH, sizeof(rsi_event));
    tracer->spans = tracer->events ? tracer->events + capacity : NULL;
    tracer->cpu_seen = thread_seconds();
}

double rsi_clock(rs_rank *rank)
{
    rsi_tracer *tracer = &rank->tracer;
    if (!tracer->events)
        return 0;
    double now = thread_seconds();
    tracer->clock += fmax(now - tracer->cpu_seen, 0);
    tracer->cpu_seen = now;
    return tracer->clock;
}

void rsi_skip_clock(rs_rank *rank)
{
    if (rank->tracer.events)
        rank->tracer.cpu_seen = thread_seconds();
}

double rsi_transfer_end(const rsi_meeting *meeting)
{
    double last_post = 0, most_bytes = 0;
    for (int i = 0; i < meeting->size; i++) {
        last_post = fmax(last_post, meeting->calls[i].posted_at);
        most_bytes = fmax(most_bytes, wire_bytes(&meeting->calls[i]));
    }
    return last_post + LATENCY_SECONDS + most_bytes / BYTES_PER_SECOND;
}

static void keep(rs_rank *rank, const rsi_event *event)
{
    rank->tracer.events[rank->tracer.count++ % rank->world->events_per_rank] = *event;
}

void rsi_trace_wait(const rsi_call *call, bool completed)
{
    rs_rank *rank = call->is.group->rank;
    rsi_tracer *tracer = &rank->tracer;
    if (!tracer->events)
        return;
    rsi_event event = {.rank = rank->index,
                       .step = call->is.step,
                       .bytes = call->bytes,
                       .group = call->is.group->comm->name};
    snprintf(event.name, sizeof event.name, "%s", rsi_kinds[call->is.kind].name);
    memcpy(event.label, call->is.notes.label, sizeof event.label);

    if (completed && call->staging) {
        event.type = RSI_EVENT_ASYNC;
        event.begin = call->posted_at;
        event.end = call->meeting->completed_at;
        keep(rank, &event);
    }
    event.type = !completed ? RSI_EVENT_STUCK : call->staging ? RSI_EVENT_WAIT : RSI_EVENT_CALL;
    event.begin = tracer->clock;
    event.end = tracer->clock = fmax(tracer->clock, completed ? call->meeting->completed_at : 0);
    keep(rank, &event);
}

void rs_span_begin(rs_rank *rank, const char *name)
{
    if (!rank || !rank->tracer.events || rank->tracer.depth++ >= RSI_MAX_SPAN_DEPTH)
        return;
    rsi_event *span = &rank->tracer.spans[rank->tracer.depth - 1];
    *span = (rsi_event){RSI_EVENT_SPAN, rank->index, rsi_rank_step(rank), .begin = rsi_clock(rank)};
    rsi_copy_tail(span->name, sizeof span->name, name ? name : "");
}

void rs_span_end(rs_rank *rank)
{
    if (!rank || rank->tracer.depth == 0 || --rank->tracer.depth >= RSI_MAX_SPAN_DEPTH)
        return;
    rsi_event *span = &rank->tracer.spans[rank->tracer.depth];
    span->end = rsi_clock(rank);
    keep(rank, span);
}

void rsi_close_spans(rs_rank *rank)
{
    while (rank->tracer.depth > 0)
        rs_span_end(rank);
}

void rsi_world_visit_events(const rs_world *world, void (*visit)(void *arg, const rsi_event *event),
                            void *arg)
{
    for (int i = 0; i < world->size; i++) {
        const rsi_tracer *tracer = &world->ranks[i].tracer;
        int64_t first = rsi_max(tracer->count - world->events_per_rank, 0);
        for (int64_t event = first; event < tracer->count; event++)
            visit(arg, &tracer->events[event % world->events_per_rank]);
    }
}
