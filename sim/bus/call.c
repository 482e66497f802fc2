/* A call's life on its own rank: post, wait, deliver. A blocking call is a post and a wait. */
#include "call.h"

#include <inttypes.h>
#include <stdlib.h>

#include "agreement.h"
#include "arithmetic.h"
#include "bus_state.h"
#include "call_sites.h"
#include "communicator.h"
#include "handle.h"
#include "idle.h"
#include "layer.h"
#include "match.h"
#include "nccl_order.h"
#include "scheduler.h"
#include "staging.h"
#include "trace.h"
#include "traffic.h"
#include "transfer.h"
#include "world_hooks.h"
#include "world_state.h"

enum { MOST_UNWAITED = 1 << 16 };

/* Belongs to its rank's thread, and is freed by its wait. */
struct rs_work {
    rsi_handle handle;
    rs_rank *rank;
    rsi_call *call;
    bool for_batch;
    void (*ended)(void *arg);
    void *ended_arg;
    TAILQ_ENTRY(rs_work) link;
};

void rsi_free_call_buffers(rsi_call *call)
{
    rs_free(call->staging);
    rs_free(call->offsets);
    rs_free(call->receive_offsets);
    call->staging = call->offsets = call->receive_offsets = NULL;
}

static void complete(rs_rank *rank, rsi_match *match)
{
    rs_world *world = rank->world;
    match->state = RSI_TRANSFERRING; /* from here on, no member leaves */
    rsi_unlock(world);
    rsi_phrase difference;
    bool agreed = rsi_calls_agree(match, &difference);
    if (agreed)
        rsi_transfer(rank, match);
    rsi_lock(world);

    match->state = agreed ? RSI_COMPLETE : RSI_MISMATCHED;
    match->completed_at = agreed && world->events_per_rank ? rsi_transfer_end(match) : 0;
    if (!agreed)
        world->failing = true;
    if (agreed)
        rsi_check_sites(world, match);
    for (int i = 0; i < match->size && (agreed || world->status); i++) {
        rs_rank *member = match->calls[i].is.group->rank;
        if (member->phase == RSI_BLOCKED && rsi_endpoint_of(member)->awaited == &match->calls[i])
            rsi_make_ready(member);
    }
}

/* Locked. Returns the call as its match holds it, or NULL if the world has stopped. */
static rsi_call *post(rsi_call *request)
{
    rs_rank *rank = request->is.group->rank;
    rsi_endpoint *endpoint = rsi_endpoint_of(rank);
    rs_world *world = rank->world;
    rsi_maybe_yield(rank);
    rsi_call *call = world->status ? NULL : rsi_join_match(request);
    if (!call) {
        rsi_stop_world(world, RS_ERR_SYSTEM, "out of memory");
        rsi_free_call_buffers(request);
        return NULL;
    }
    endpoint->history[endpoint->issued++ % RSI_HISTORY] = call->is;
    TAILQ_INSERT_TAIL(&endpoint->open_calls, call, open_link);
    rsi_count_traffic(call);
    rsi_nccl_enqueue(call);
    if (!call->is.notes.manner.unordered)
        call->match->logical_time = rsi_max(call->match->logical_time, ++rank->logical_time);
    if (call->match->arrived == call->match->size)
        complete(rank, call->match);
    return call;
}

/* Locked. False if the world stopped first. */
static bool await_match(rsi_call *call)
{
    rs_rank *rank = call->is.group->rank;
    rsi_endpoint *endpoint = rsi_endpoint_of(rank);
    if (call->match->state != RSI_COMPLETE && !rank->world->status) {
        endpoint->awaited = call;
        rsi_suspend(rank, RSI_BLOCKED);
        endpoint->awaited = NULL;
    }
    bool completed = !rank->world->status;
    if (completed && !call->is.notes.manner.unordered)
        rank->logical_time = rsi_max(rank->logical_time, call->match->logical_time);
    rsi_trace_wait(call, completed);
    return completed;
}

bool rsi_in_transfer(const rs_rank *rank)
{
    const rsi_call *call = rsi_endpoint_of(rank)->awaited;
    return call && call->match->state == RSI_TRANSFERRING;
}

static void close_call(rsi_call *call)
{
    TAILQ_REMOVE(&rsi_endpoint_of(call->is.group->rank)->open_calls, call, open_link);
    rsi_free_call_buffers(call);
    rsi_release_match(call->match);
}

static rs_work *new_work(rs_rank *rank)
{
    rsi_endpoint *endpoint = rsi_endpoint_of(rank);
    if (endpoint->unwaited == MOST_UNWAITED) {
        rsi_fail(rank, RS_ERR_UNWAITED, "%d async calls have not been waited for; the first is %s",
                 MOST_UNWAITED, rsi_work_text(TAILQ_FIRST(&endpoint->works)).text);
        return NULL;
    }
    rs_work *work = rsi_handle_new(rank, sizeof *work);
    if (work) {
        work->rank = rank;
        TAILQ_INSERT_TAIL(&endpoint->works, work, link);
        endpoint->unwaited++;
    }
    return work;
}

static void end_work(rs_work *work)
{
    rs_rank *rank = work->rank;
    rsi_endpoint *endpoint = rsi_endpoint_of(rank);
    TAILQ_REMOVE(&endpoint->works, work, link);
    endpoint->unwaited--;
    if (work->ended)
        work->ended(work->ended_arg);
    rsi_handle_free(work);
}

static rs_status issue_async(rsi_call *request, rs_work **handle)
{
    rs_rank *rank = request->is.group->rank;
    request->is_async = !request->is.notes.manner.blocks;
    rs_work *work = !request->is.notes.is_remote && rsi_stage(request) ? NULL : new_work(rank);
    if (!work) {
        rsi_free_call_buffers(request);
        return rs_rank_status(rank);
    }
    rsi_lock(rank->world);
    work->call = post(request);
    rsi_unlock(rank->world);
    rsi_skip_clock(rank);
    work->for_batch = !handle;

    rs_status status = rs_rank_status(rank);
    if (status)
        end_work(work);
    else if (handle)
        *handle = work;
    return status;
}

rs_status rsi_issue(rsi_call *call, rs_work **work)
{
    rs_rank *rank = call->is.group->rank;
    rsi_endpoint *endpoint = rsi_endpoint_of(rank);
    if (rank->phase == RSI_DETACHED) { /* it has no permit to give up, and no one would wake it */
        rsi_free_call_buffers(call);
        return RS_ERR_INVALID;
    }
    call->is.notes = endpoint->next;
    call->is.step = rsi_rank_step(rank);
    call->issued = endpoint->issued;
    call->batch = endpoint->batch_depth > 0 ? endpoint->batch : endpoint->issued;
    call->posted_at = rsi_clock(rank);
    endpoint->next = (rsi_notes){0};
    call->source = call->in;
    call->target = call->out;
    if (work || endpoint->batch_depth > 0)
        return issue_async(call, work);

    rsi_lock(rank->world);
    rsi_call *posted = post(call);
    if (posted && await_match(posted))
        close_call(posted);
    rsi_unlock(rank->world);
    rsi_skip_clock(rank);
    return rs_rank_status(rank);
}

rs_status rs_wait(rs_work *work)
{
    if (!work)
        return RS_OK;
    if (!rsi_is_live(work))
        return rsi_fail(rsi_handle_rank(work), RS_ERR_INVALID,
                        "wait: this work has been waited for already");

    rs_rank *rank = work->rank;
    rsi_call *call = work->call;
    if (!rs_rank_status(rank)) {
        rsi_clock(rank);
        rsi_lock(rank->world);
        bool completed = await_match(call);
        rsi_unlock(rank->world);
        if (completed) {
            if (call->staging)
                rsi_deliver(call);
            rsi_lock(rank->world);
            close_call(call);
            rsi_unlock(rank->world);
        }
        rsi_skip_clock(rank);
    }
    end_work(work);
    return rs_rank_status(rank);
}

void rsi_next_call_is_remote(rs_rank *rank, rsi_manner manner)
{
    rsi_endpoint_of(rank)->next.is_remote = true;
    rsi_endpoint_of(rank)->next.manner = manner;
}

rsi_wait_end rsi_await_work(rs_work *work, double patience)
{
    rs_rank *rank = work->rank;
    rsi_wait_end end = RSI_WAIT_DONE;
    rsi_clock(rank);
    rsi_lock(rank->world);
    if (work->call->match->state != RSI_COMPLETE) {
        rsi_endpoint_of(rank)->awaited = work->call;
        end = rsi_block_in(rank, &(rsi_idle_wait){.patience = patience});
        rsi_endpoint_of(rank)->awaited = NULL;
    }
    if (end == RSI_WAIT_FAILED)
        rsi_trace_wait(work->call, false);
    rsi_unlock(rank->world);
    return end;
}

void rsi_forget_work(rs_work *work)
{
    rsi_lock(work->rank->world);
    work->rank->world->has_forgotten_work = true;
    rsi_unlock(work->rank->world);
    end_work(work);
}

rs_status rs_batch_begin(rs_rank *rank)
{
    if (!rank)
        return RS_ERR_INVALID;
    rsi_endpoint *endpoint = rsi_endpoint_of(rank);
    if (endpoint->batch_depth++ == 0)
        endpoint->batch = endpoint->issued;
    return rs_rank_status(rank);
}

rs_status rs_batch_end(rs_rank *rank)
{
    rsi_endpoint *endpoint = rank ? rsi_endpoint_of(rank) : NULL;
    if (!endpoint || endpoint->batch_depth == 0)
        return rsi_fail(rank, RS_ERR_INVALID, "batch_end: no batch has begun");
    if (--endpoint->batch_depth > 0)
        return rs_rank_status(rank);
    for (rs_work *work = TAILQ_FIRST(&endpoint->works), *next; work; work = next) {
        next = TAILQ_NEXT(work, link);
        if (work->for_batch)
            rs_wait(work);
    }
    return rs_rank_status(rank);
}

bool rsi_in_batch(const rs_rank *rank)
{
    return rsi_endpoint_of(rank)->batch_depth > 0;
}

void rsi_abandon_works(rs_rank *rank)
{
    rsi_endpoint *endpoint = rsi_endpoint_of(rank);
    rs_work *first = TAILQ_FIRST(&endpoint->works);
    if (first) {
        rsi_phrase more = rsi_format(" and %" PRId64 " more", endpoint->unwaited - 1);
        rsi_fail(rank, RS_ERR_UNWAITED, "never %s %s%s",
                 first->for_batch ? "ended the batch with" : "waited for",
                 rsi_placed_call_text(&first->call->is, true).text,
                 endpoint->unwaited > 1 ? more.text : "");
    }
    while (!TAILQ_EMPTY(&endpoint->works))
        end_work(TAILQ_FIRST(&endpoint->works));
}

void rsi_work_on_end(rs_work *work, void (*ended)(void *arg), void *arg)
{
    work->ended = ended;
    work->ended_arg = arg;
}

rsi_phrase rsi_work_text(const rs_work *work)
{
    return rsi_placed_call_text(&work->call->is, true);
}
