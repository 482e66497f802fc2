#include "idle.h"

#include <float.h>
#include <math.h>

#include "arithmetic.h"
#include "scheduler.h"
#include "world_state.h"

rsi_wait_end rsi_block_in(rs_rank *rank, rsi_idle_wait *wait)
{
    if (!rank->world->status) {
        rank->idle_wait = wait;
        rsi_suspend(rank, RSI_BLOCKED);
        rank->idle_wait = NULL;
    }
    return rank->world->status ? RSI_WAIT_FAILED : wait->end;
}

rsi_wait_end rsi_attempt_when_idle(rs_rank *rank, bool (*attempt)(void *arg), void *arg,
                                   const char *what, double patience)
{
    rsi_lock(rank->world);
    rsi_wait_end end = rsi_block_in(rank, &(rsi_idle_wait){attempt, arg, what, patience});
    rsi_unlock(rank->world);
    return end;
}

static rsi_idle_wait *wait_of(const rs_rank *rank)
{
    return rank->phase == RSI_BLOCKED ? rank->idle_wait : NULL;
}

static void end_wait(rs_rank *rank, rsi_wait_end end)
{
    rank->idle_wait->end = end;
    rsi_make_ready(rank);
}

/* A rank whose attempt succeeds may have heard from any other. */
static void make_attempts(rs_world *world)
{
    int64_t now = 0;
    for (int i = 0; i < world->size; i++)
        now = rsi_max(now, world->ranks[i].logical_time + 1);
    for (int before = -1; before != world->ready_count;) {
        before = world->ready_count;
        for (rs_rank *rank = world->ranks; rank < world->ranks + world->size; rank++) {
            const rsi_idle_wait *wait = wait_of(rank);
            if (wait && wait->attempt && wait->attempt(wait->arg)) {
                rank->logical_time = now;
                end_wait(rank, RSI_WAIT_DONE);
            }
        }
    }
}

static void end_waits_up_to(rs_world *world, double patience, rsi_wait_end end)
{
    for (rs_rank *rank = world->ranks; rank < world->ranks + world->size; rank++)
        if (wait_of(rank) && rank->idle_wait->patience <= patience)
            end_wait(rank, end);
}

static double shortest_patience(const rs_world *world)
{
    double shortest = INFINITY;
    for (const rs_rank *rank = world->ranks; rank < world->ranks + world->size; rank++)
        if (wait_of(rank))
            shortest = fmin(shortest, rank->idle_wait->patience);
    return shortest;
}

bool rsi_end_idle_waits(rs_world *world)
{
    make_attempts(world);
    if (world->ready_count > 0 || world->failing)
        return world->ready_count > 0;
    double shortest = shortest_patience(world);
    if (world->away > world->asleep)
        end_waits_up_to(world, 0, RSI_WAIT_NOT_YET_AWAY);
    else if (world->away > 0)
        end_waits_up_to(world, DBL_MAX, RSI_WAIT_NOT_YET_ASLEEP);
    else if (world->cut_short)
        end_waits_up_to(world, INFINITY, RSI_WAIT_CUT_SHORT);
    else if (isfinite(shortest))
        end_waits_up_to(world, shortest, RSI_WAIT_NOT_YET);
    return world->ready_count > 0;
}

void rsi_rank_cut_short(rs_rank *rank)
{
    rsi_lock(rank->world);
    rank->world->cut_short = true;
    rsi_unlock(rank->world);
}

void rsi_rank_step_out(rs_rank *rank)
{
    rsi_lock(rank->world);
    rank->phase = RSI_AWAY;
    rank->world->away++;
    rank->world->running--;
    rsi_unlock(rank->world);
}

void rsi_rank_stall(rs_rank *rank, bool is_asleep)
{
    rsi_lock(rank->world);
    rank->world->stalled += !rank->stalled;
    rank->stalled = true;
    rank->world->asleep += is_asleep - rank->asleep;
    rank->asleep = is_asleep;
    rsi_unlock(rank->world);
}

void rsi_rank_step_in(rs_rank *rank)
{
    rsi_lock(rank->world);
    rank->world->away--;
    rank->world->stalled -= rank->stalled;
    rank->world->asleep -= rank->asleep;
    rank->stalled = rank->asleep = false;
    rsi_make_ready(rank);
    rsi_unlock(rank->world);
    rsi_semaphore_wait(&rank->permit);
}

bool rsi_world_is_failing(rs_rank *rank)
{
    return rank->world->failing;
}

int64_t rsi_logical_time(const rs_rank *rank)
{
    return rank->logical_time;
}
