/* A call's life on its own rank: post, wait, deliver. A blocking call is a post and a wait. */
#include <inttypes.h>
#include <stdlib.h>

#include "internal.h"

enum { MOST_UNWAITED = 1 << 16, SPENT_WORKS_KEPT = 64 };

static void complete(rs_rank *rank, rsi_meeting *meeting)
{
    rs_world *world = rank->world;
    meeting->state = RSI_TRANSFERRING; /* from here on, no member leaves */
    rsi_unlock(world);
    rsi_phrase difference;
    bool agreed = rsi_calls_agree(meeting, &difference);
    if (agreed)
        rsi_transfer(rank, meeting);
    rsi_lock(world);

    meeting->state = agreed ? RSI_COMPLETE : RSI_MISMATCHED;
    meeting->completed_at = agreed && world->events_per_rank ? rsi_transfer_end(meeting) : 0;
    world->doomed |= !agreed;
    if (agreed)
        rsi_check_sites(world, meeting);
    for (int i = 0; i < meeting->size && (agreed || world->status); i++) {
        rs_rank *member = meeting->calls[i].is.group->rank;
        if (member->phase == RSI_BLOCKED && member->awaited == &meeting->calls[i])
            rsi_make_ready(member);
    }
}

/* Locked. Returns the call's place in its meeting, or NULL if the world has stopped. */
static rsi_call *post(rsi_call *request)
{
    rs_rank *rank = request->is.group->rank;
    rs_world *world = rank->world;
    rsi_maybe_yield(rank);
    rsi_call *call = world->status ? NULL : rsi_join_meeting(request);
    if (!call) {
        rsi_stop_world(world, RS_ERR_SYSTEM, "out of memory");
        rsi_free_call_buffers(request);
        return NULL;
    }
    rank->history[rank->issued++ % RSI_HISTORY] = call->is;
    TAILQ_INSERT_TAIL(&rank->open_calls, call, open_link);
    rsi_count_traffic(call);
    rsi_stream_append(call);
    if (call->meeting->arrived == call->meeting->size)
        complete(rank, call->meeting);
    return call;
}

/* Locked. False if the world stopped first. */
static bool await_meeting(rsi_call *call)
{
    rs_rank *rank = call->is.group->rank;
    if (call->meeting->state != RSI_COMPLETE && !rank->world->status) {
        rank->awaited = call;
        rsi_suspend(rank, RSI_BLOCKED);
        rank->awaited = NULL;
    }
    bool completed = !rank->world->status;
    rsi_trace_wait(call, completed);
    return completed;
}

static void close_call(rsi_call *call)
{
    TAILQ_REMOVE(&call->is.group->rank->open_calls, call, open_link);
    rsi_free_call_buffers(call);
    rsi_release_meeting(call->meeting);
}

static rs_work *new_work(rs_rank *rank)
{
    if (rank->unwaited == MOST_UNWAITED) {
        rsi_fail(rank, RS_ERR_UNWAITED, "%d async calls have not been waited for; the first is %s",
                 MOST_UNWAITED, rsi_work_text(TAILQ_FIRST(&rank->works)).text);
        return NULL;
    }
    rs_work *work = TAILQ_FIRST(&rank->spent_works);
    if (rank->spent > SPENT_WORKS_KEPT) {
        TAILQ_REMOVE(&rank->spent_works, work, link);
        rank->spent--;
    } else {
        work = rsi_calloc(rank, 1, sizeof *work);
    }
    if (work) {
        *work = (rs_work){.rank = rank};
        TAILQ_INSERT_TAIL(&rank->works, work, link);
        rank->unwaited++;
    }
    return work;
}

static void end_work(rs_work *work)
{
    rs_rank *rank = work->rank;
    TAILQ_REMOVE(&rank->works, work, link);
    TAILQ_INSERT_TAIL(&rank->spent_works, work, link);
    rank->unwaited--;
    rank->spent++;
    work->call = NULL;
    if (work->ended)
        work->ended(work->ended_arg);
}

static rs_status issue_async(rsi_call *request, rs_work **handle)
{
    rs_rank *rank = request->is.group->rank;
    rs_work *work = rsi_stage(request) ? NULL : new_work(rank);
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
    if (rank->phase == RSI_GONE) { /* it has no permit to give up, and no one would wake it */
        rsi_free_call_buffers(call);
        return RS_ERR_INVALID;
    }
    call->is.notes = rank->next;
    call->is.step = rsi_rank_step(rank);
    call->issued = rank->issued;
    call->batch = rank->batch_depth > 0 ? rank->batch : rank->issued;
    call->posted_at = rsi_clock(rank);
    rank->next = (rsi_notes){0};
    if (work || rank->batch_depth > 0)
        return issue_async(call, work);

    call->source = call->in;
    call->target = call->out;
    rsi_lock(rank->world);
    rsi_call *posted = post(call);
    if (posted && await_meeting(posted))
        close_call(posted);
    rsi_unlock(rank->world);
    rsi_skip_clock(rank);
    return rs_rank_status(rank);
}

rs_status rs_wait(rs_work *work)
{
    if (!work)
        return RS_OK;
    rs_rank *rank = work->rank;
    rsi_call *call = work->call;
    if (!call)
        return rsi_fail(rank, RS_ERR_INVALID, "wait: this work has been waited for already");

    if (!rs_rank_status(rank)) {
        rsi_clock(rank);
        rsi_lock(rank->world);
        bool completed = await_meeting(call);
        rsi_unlock(rank->world);
        if (completed) {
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

rs_status rs_batch_begin(rs_rank *rank)
{
    if (rank && rank->batch_depth++ == 0)
        rank->batch = rank->issued;
    return rs_rank_status(rank);
}

rs_status rs_batch_end(rs_rank *rank)
{
    if (!rank || rank->batch_depth == 0)
        return rsi_fail(rank, RS_ERR_INVALID, "batch_end: no batch has begun");
    if (--rank->batch_depth > 0)
        return rs_rank_status(rank);
    for (rs_work *work = TAILQ_FIRST(&rank->works), *next; work; work = next) {
        next = TAILQ_NEXT(work, link);
        if (work->for_batch)
            rs_wait(work);
    }
    return rs_rank_status(rank);
}

bool rsi_in_batch(const rs_rank *rank)
{
    return rank->batch_depth > 0;
}

void rsi_abandon_works(rs_rank *rank)
{
    rs_work *first = TAILQ_FIRST(&rank->works);
    if (first) {
        rsi_phrase more = rsi_format(" and %" PRId64 " more", rank->unwaited - 1);
        rsi_fail(rank, RS_ERR_UNWAITED, "never %s %s%s",
                 first->for_batch ? "ended the batch with" : "waited for",
                 rsi_placed_call_text(&first->call->is, true).text,
                 rank->unwaited > 1 ? more.text : "");
    }
    while (!TAILQ_EMPTY(&rank->works))
        end_work(TAILQ_FIRST(&rank->works));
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
