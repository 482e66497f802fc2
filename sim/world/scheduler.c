/* Run permits. A rank runs only while it holds one, and gives it up when it blocks, parks or ends.
 *
 * Calls match by sequence and never by arrival, so the state in which no rank can run is the same
 * under every schedule. Failures are judged only in that state, which is why a diagnosis needs no
 * timer and always reads the same. */
#include "scheduler.h"

#include <Random123/threefry.h>
#include <stdio.h>
#include <time.h>

#include "helpers.h"
#include "idle.h"
#include "world_hooks.h"
#include "world_state.h"

static uint64_t shuffle_draw(rs_world *world)
{
    threefry2x64_ctr_t counter = {{world->shuffle_draws++, 0}};
    threefry2x64_key_t key = {{world->shuffle_seed, 0}};
    return threefry2x64(counter, key).v[0];
}

static int *ready_slot(rs_world *world, int position)
{
    return &world->ready[(world->ready_first + position) % world->size];
}

void rsi_make_ready(rs_rank *rank)
{
    rs_world *world = rank->world;
    rank->phase = RSI_READY;
    *ready_slot(world, world->ready_count++) = rank->index;
}

static rs_rank *take_ready(rs_world *world)
{
    int position = world->shuffled ? (int)(shuffle_draw(world) % (uint64_t)world->ready_count) : 0;
    rs_rank *rank = &world->ranks[*ready_slot(world, position)];
    *ready_slot(world, position) = *ready_slot(world, 0);
    world->ready_first = (world->ready_first + 1) % world->size;
    world->ready_count--;
    rank->phase = RSI_RUNNING;
    return rank;
}

static void set_phase(rs_world *world, rsi_world_phase phase)
{
    world->phase = phase;
    pthread_cond_broadcast(&world->changed);
}

/* Readies the ranks that are parked short of `step`. */
static void unpark(rs_world *world, int64_t step)
{
    for (int i = 0; i < world->size; i++)
        if (world->ranks[i].phase == RSI_PARKED && world->ranks[i].finished_step < step)
            rsi_make_ready(&world->ranks[i]);
}

void rsi_stop_world(rs_world *world, rs_status status, const char *message)
{
    if (world->status || world->phase == RSI_WORLD_DONE)
        return;
    snprintf(world->brief, sizeof world->brief, "%s", message);
    world->status = status;
    if (!world->started)
        return;
    set_phase(world, RSI_WORLD_RUNNING);
    unpark(world, INT64_MAX);
    for (int i = 0; i < world->size; i++) {
        rs_rank *rank = &world->ranks[i];
        /* A transfer under way uses the rank's buffers; it readies the rank when it ends. */
        if (rank->phase == RSI_BLOCKED && !rsi_in_transfer(rank))
            rsi_make_ready(rank);
    }
}

/* No rank runs and none is ready: the end, a pause, or a failure. */
static void handle_idle(rs_world *world)
{
    if (world->away > world->stalled)
        return;
    int parked = 0, behind = 0;
    for (int i = 0; i < world->size; i++) {
        const rs_rank *rank = &world->ranks[i];
        parked += rank->phase == RSI_PARKED;
        behind += (rank->phase == RSI_BLOCKED || rank->phase == RSI_AWAY) &&
                  rank->finished_step < world->pause_step;
    }
    if (parked == 0 && rsi_end_idle_waits(world))
        return;
    if (world->failing || parked + world->away == 0)
        rsi_diagnose(world);
    else if (parked && behind) /* a pause is no barrier: it neither causes a hang nor hides one */
        unpark(world, INT64_MAX);
    else if (parked)
        set_phase(world, RSI_WORLD_PAUSED);

    if (world->detached == world->size) {
        rsi_warn_of_order(world);
        set_phase(world, RSI_WORLD_DONE);
    }
}

void rsi_lock(rs_world *world)
{
    pthread_mutex_lock(&world->lock);
}

void rsi_unlock(rs_world *world)
{
    rsi_semaphore *permits[RS_MAX_JOBS];
    int count = 0;
    if (world->phase == RSI_WORLD_RUNNING && world->running == 0 && world->ready_count == 0)
        handle_idle(world);
    while (world->phase == RSI_WORLD_RUNNING && world->running < world->jobs) {
        rsi_semaphore *permit =
            world->ready_count ? &take_ready(world)->permit : rsi_assign_helper(world);
        if (!permit)
            break;
        permits[count++] = permit;
        world->running++;
    }
    pthread_mutex_unlock(&world->lock);
    /* After the unlock, so that a woken thread does not run straight into the lock. */
    for (int i = 0; i < count; i++)
        rsi_semaphore_post(permits[i]);
}

void rsi_suspend(rs_rank *rank, rsi_rank_phase phase)
{
    if (phase == RSI_READY)
        rsi_make_ready(rank);
    rank->phase = phase;
    rank->world->running--;
    rsi_unlock(rank->world);
    rsi_semaphore_wait(&rank->permit);
    rsi_lock(rank->world);
}

void rsi_maybe_yield(rs_rank *rank)
{
    if (rank->world->shuffled && shuffle_draw(rank->world) % 2)
        rsi_suspend(rank, RSI_READY);
}

void rsi_rank_finish_step(rs_rank *rank, int64_t step)
{
    rs_world *world = rank->world;
    if (rs_rank_status(rank))
        return;
    rsi_lock(world);
    rank->finished_step = step;
    if (step >= world->pause_step && !world->status)
        rsi_suspend(rank, RSI_PARKED);
    rsi_unlock(world);
}

void rsi_world_change_jobs(rs_world *world, int jobs)
{
    rsi_lock(world);
    world->jobs = jobs;
    rsi_unlock(world);
}

void rsi_world_resume(rs_world *world, int64_t step)
{
    rsi_lock(world);
    world->pause_step = step;
    if (world->phase == RSI_WORLD_PAUSED) {
        unpark(world, step);
        set_phase(world, RSI_WORLD_RUNNING);
    }
    rsi_unlock(world);
}

rsi_world_phase rsi_world_await(rs_world *world, double seconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    int64_t nanoseconds = deadline.tv_nsec + (int64_t)(seconds * 1e9);
    deadline.tv_sec += nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;

    rsi_lock(world);
    while (world->phase == RSI_WORLD_RUNNING &&
           pthread_cond_timedwait(&world->changed, &world->lock, &deadline) == 0) {
    }
    rsi_world_phase phase = world->phase;
    rsi_unlock(world);
    return phase;
}
