/* A world's life: settings, threads, attaching and detaching, and its outcome. */
#include <stdlib.h>
#include <string.h>

#include "allowance.h"
#include "arithmetic.h"
#include "handles.h"
#include "helpers.h"
#include "scheduler.h"
#include "text.h"
#include "world_hooks.h"
#include "world_state.h"

enum { STACK_BYTES = 1 << 20 };

const char *rs_version(void)
{
    return RSI_VERSION;
}

static rs_status refuse(rs_world *world, rs_status status, const char *message)
{
    rsi_lock(world);
    rsi_stop_world(world, status, message);
    rsi_unlock(world);
    return status;
}

static bool add_ranks(rs_world *world, int size)
{
    world->ranks = calloc((size_t)size, sizeof *world->ranks);
    world->ready = calloc((size_t)size, sizeof *world->ready);
    if (!world->ranks || !world->ready)
        return false;
    world->size = size;
    for (int i = 0; i < size; i++) {
        rs_rank *rank = &world->ranks[i];
        rank->world = world;
        rank->index = i;
        rank->finished_step = -1;
        rsi_semaphore_init(&rank->permit, 0);
        rsi_make_ready(rank);
    }
    return true;
}

rs_world *rs_world_new(int size)
{
    rs_world *world = calloc(1, sizeof *world);
    if (!world)
        return NULL;
    pthread_mutex_init(&world->lock, NULL);
    pthread_cond_init(&world->changed, NULL);
    world->jobs = (int)rsi_min(rsi_usable_cores(), RS_MAX_JOBS);
    world->order = RS_ORDER_RING;
    world->phase = RSI_WORLD_PAUSED;
    world->pause_step = INT64_MAX;

    if (size < 1 || size > RS_MAX_RANKS) {
        refuse(world, RS_ERR_INVALID,
               rsi_format("a world has 1 to %d ranks, not %d", RS_MAX_RANKS, size).text);
        return world;
    }
    world->pool = world->own_pool = rsi_pool_new(0);
    world->helpers = rsi_helpers_new();
    bool has_ranks = world->pool && world->helpers && add_ranks(world, size);
    if (!has_ranks || !rsi_create_bus(world) || !rsi_create_nccl_queues(world)) {
        rs_world_free(world);
        return NULL;
    }
    return world;
}

static void join_ranks(rs_world *world)
{
    for (int i = 0; i < world->size; i++) {
        if (world->ranks[i].has_thread)
            pthread_join(world->ranks[i].thread, NULL);
        world->ranks[i].has_thread = false;
    }
}

static void free_rank(rs_rank *rank)
{
    if (rank->release_state)
        rank->release_state(rank->state);
    rsi_free_trace(rank);
    rsi_semaphore_destroy(&rank->permit);
}

void rs_world_free(rs_world *world)
{
    if (!world)
        return;
    rs_world_interrupt(world);
    join_ranks(world);
    rsi_free_helpers(world->helpers);

    for (int i = 0; i < world->size; i++)
        free_rank(&world->ranks[i]);
    rsi_free_nccl_queues(world);
    rsi_free_bus(world);
    rsi_free_handles(world);
    rsi_pool_free(world->own_pool);
    pthread_cond_destroy(&world->changed);
    pthread_mutex_destroy(&world->lock);
    free(world->report);
    for (int kind = 0; kind < RSI_WARNING_KINDS; kind++)
        free(world->warnings[kind].text);
    free(world->ready);
    free(world->ranks);
    free(world);
}

static rs_status check_setting(rs_world *world, bool valid, const char *complaint)
{
    if (!world || world->status)
        return rs_world_status(world);
    if (world->started)
        return refuse(world, RS_ERR_INVALID,
                      "a world is set up and run once, before any rank starts");
    return valid ? RS_OK : refuse(world, RS_ERR_INVALID, complaint);
}

rs_status rs_world_set_jobs(rs_world *world, int jobs)
{
    rs_status status = check_setting(world, jobs >= 1 && jobs <= RS_MAX_JOBS,
                                     rsi_format("jobs is 1 to %d, not %d", RS_MAX_JOBS, jobs).text);
    if (!status)
        world->jobs = jobs;
    return status;
}

rs_status rs_world_set_shuffle(rs_world *world, uint64_t seed)
{
    rs_status status = check_setting(world, true, NULL);
    if (!status) {
        world->shuffled = true;
        world->shuffle_seed = seed;
    }
    return status;
}

rs_status rs_world_set_reduction(rs_world *world, rs_order order, rs_rounding rounding)
{
    bool known = (unsigned)order <= RS_ORDER_GLOO && (unsigned)rounding <= RS_ROUND_ONCE;
    rs_status status = check_setting(world, known, "unknown reduction order or rounding");
    if (!status) {
        world->order = order;
        world->rounding = rounding;
    }
    return status;
}

rs_status rsi_world_set_trace(rs_world *world, int64_t limit)
{
    enum { FEWEST_PER_RANK = 4 };
    rs_status status = check_setting(world, limit > 0, "a trace holds at least one event");
    if (!status)
        world->events_per_rank = rsi_max(limit / world->size, FEWEST_PER_RANK);
    return status;
}

void rsi_world_set_pool(rs_world *world, rsi_pool *pool)
{
    world->pool = pool;
}

rs_rank *rs_world_attach(rs_world *world, int index)
{
    if (!world)
        return NULL;
    rsi_lock(world);
    if (!world->started && world->size > 0) {
        world->started = true;
        world->phase = RSI_WORLD_RUNNING;
    }
    rs_rank *rank = index >= 0 && index < world->size ? &world->ranks[index] : NULL;
    if (!rank || rank->attached) {
        const char *fault = rank ? "is attached already" : "is outside the world";
        rsi_stop_world(world, RS_ERR_INVALID, rsi_format("attach: rank %d %s", index, fault).text);
        rsi_unlock(world);
        return NULL;
    }
    rank->attached = true;
    rsi_unlock(world);
    rsi_semaphore_wait(&rank->permit);
    rsi_start_trace(rank);
    return rank;
}

void rs_rank_detach(rs_rank *rank)
{
    if (!rank || rank->phase == RSI_DETACHED)
        return;
    rs_world *world = rank->world;
    rsi_abandon_works(rank);
    rsi_close_spans(rank);
    rsi_lock(world);
    if (rank->status != RS_OK)
        world->failing = true;
    rank->phase = RSI_DETACHED;
    world->detached++;
    world->running--;
    rsi_unlock(world);
}

static void *rank_main(void *arg)
{
    rs_rank *rank = arg;
    rs_world_attach(rank->world, rank->index);
    if (!rs_rank_status(rank))
        rank->world->body(rank, rank->world->body_arg);
    rs_rank_detach(rank);
    return NULL;
}

rs_status rsi_world_start(rs_world *world, void (*body)(rs_rank *rank, void *arg), void *arg)
{
    rs_status status = check_setting(world, body != NULL, "run: there is no function to run");
    if (status)
        return status;
    world->body = body;
    world->body_arg = arg;
    world->started = true;

    rsi_expect_waiting_threads(world->size);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int created = 0, error = 0;
    for (; created < world->size; created++) {
        rs_rank *rank = &world->ranks[created];
        error = pthread_create(&rank->thread, &attributes, rank_main, rank);
        if (error)
            break;
        rank->has_thread = true;
    }
    pthread_attr_destroy(&attributes);
    if (!error)
        return RS_OK;

    /* No permit has been given yet, so the ready list is still in rank order. */
    rsi_lock(world);
    for (int i = created; i < world->size; i++)
        world->ranks[i].phase = RSI_DETACHED;
    world->detached = world->size - created;
    world->ready_count = created;
    rsi_stop_world(
        world, RS_ERR_SYSTEM,
        rsi_format(
            "cannot create the thread of rank %d of %d, for lack of memory or of threads: %s",
            created, world->size, strerror(error))
            .text);
    rsi_unlock(world);
    join_ranks(world);
    return world->status;
}

rs_status rs_world_run(rs_world *world, void (*body)(rs_rank *rank, void *arg), void *arg)
{
    rs_status status = rsi_world_start(world, body, arg);
    if (status)
        return status;
    rsi_world_resume(world, INT64_MAX);
    join_ranks(world);
    return world->status;
}

void rs_world_interrupt(rs_world *world)
{
    if (world)
        refuse(world, RS_ERR_INTERRUPTED, "interrupted");
}

rs_status rs_world_status(const rs_world *world)
{
    return world ? world->status : RS_ERR_SYSTEM;
}

const char *rs_world_error(const rs_world *world)
{
    return !world ? "out of memory" : world->report ? world->report : world->brief;
}

int64_t rsi_world_failed_step(const rs_world *world)
{
    return world->failed_step;
}

/* The kind of the `index`th warning, or RSI_WARNING_KINDS past the last. */
static int kind_of_warning(const rs_world *world, int index)
{
    int kind = 0;
    while (kind < RSI_WARNING_KINDS && (!world->warnings[kind].text || index-- != 0))
        kind++;
    return kind;
}

const char *rs_world_warning(const rs_world *world, int index)
{
    int kind = world ? kind_of_warning(world, index) : RSI_WARNING_KINDS;
    return kind < RSI_WARNING_KINDS ? world->warnings[kind].text : NULL;
}

const char *rsi_world_warning_class(const rs_world *world, int index)
{
    static const char *const classes[RSI_WARNING_KINDS + 1] = {"order", "call-site", "tag"};
    return classes[kind_of_warning(world, index)];
}
