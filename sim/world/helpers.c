/* rs_parallel_for: permits that no rank wants go to helper threads, which share a rank's loop.
 * Callers cut their work into tasks by shape alone, so help changes no bits. */
#include "helpers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "layer.h"
#include "pool.h"
#include "scheduler.h"
#include "world_state.h"

typedef struct rsi_loop {
    void (*task)(void *arg, int64_t index, void *scratch);
    void *arg;
    int64_t count, scratch_bytes;
    atomic_int_fast64_t next;
    int helpers;
    LIST_ENTRY(rsi_loop) link;
} rsi_loop;

typedef struct {
    rs_world *world;
    pthread_t thread;
    rsi_semaphore permit;
    rsi_loop *loop; /* NULL when idle */
} rsi_helper;

/* Guarded by the world's lock. */
struct rsi_helpers {
    rsi_helper threads[RS_MAX_JOBS];
    int count;
    LIST_HEAD(, rsi_loop) loops;
    pthread_cond_t left_loop;
};

rsi_helpers *rsi_helpers_new(void)
{
    rsi_helpers *helpers = calloc(1, sizeof *helpers);
    if (helpers)
        pthread_cond_init(&helpers->left_loop, NULL);
    return helpers;
}

static void run_tasks(rs_world *world, rsi_loop *loop, bool yield_to_ranks)
{
    rsi_phrase why;
    void *scratch =
        loop->scratch_bytes ? rsi_pool_take(world->pool, loop->scratch_bytes, &why) : NULL;
    if (loop->scratch_bytes && !scratch) {
        rsi_lock(world);
        rsi_stop_world(world, RS_ERR_SYSTEM, why.text);
        rsi_unlock(world);
    }
    while (!world->status && !(yield_to_ranks && world->ready_count > 0)) {
        int64_t index = loop->next++;
        if (index >= loop->count)
            break;
        loop->task(loop->arg, index, scratch);
    }
    rs_free(scratch);
}

static void *helper_main(void *arg)
{
    rsi_helper *helper = arg;
    rs_world *world = helper->world;
    for (rsi_semaphore_wait(&helper->permit); helper->loop; rsi_semaphore_wait(&helper->permit)) {
        run_tasks(world, helper->loop, true);
        rsi_lock(world);
        helper->loop->helpers--;
        helper->loop = NULL;
        world->running--;
        pthread_cond_broadcast(&world->helpers->left_loop);
        rsi_unlock(world);
    }
    return NULL;
}

static rsi_helper *idle_helper(rs_world *world)
{
    rsi_helpers *helpers = world->helpers;
    for (int i = 0; i < helpers->count; i++)
        if (!helpers->threads[i].loop)
            return &helpers->threads[i];

    rsi_helper *helper = &helpers->threads[helpers->count];
    helper->world = world;
    rsi_semaphore_init(&helper->permit, 0);
    int error = pthread_create(&helper->thread, NULL, helper_main, helper);
    if (error) {
        rsi_semaphore_destroy(&helper->permit);
        rsi_stop_world(
            world, RS_ERR_SYSTEM,
            rsi_format("cannot create a helper thread, for lack of memory or of threads: %s",
                       strerror(error))
                .text);
        return NULL;
    }
    helpers->count++;
    return helper;
}

rsi_semaphore *rsi_assign_helper(rs_world *world)
{
    rsi_loop *loop;
    LIST_FOREACH (loop, &world->helpers->loops, link) {
        if (world->status || loop->next + loop->helpers + 1 >= loop->count)
            continue;
        rsi_helper *helper = idle_helper(world);
        if (!helper)
            return NULL;
        helper->loop = loop;
        loop->helpers++;
        return &helper->permit;
    }
    return NULL;
}

void rsi_free_helpers(rsi_helpers *helpers)
{
    if (!helpers)
        return;
    for (int i = 0; i < helpers->count; i++) {
        rsi_semaphore_post(&helpers->threads[i].permit);
        pthread_join(helpers->threads[i].thread, NULL);
        rsi_semaphore_destroy(&helpers->threads[i].permit);
    }
    pthread_cond_destroy(&helpers->left_loop);
    free(helpers);
}

rs_status rs_parallel_for(rs_rank *rank, int64_t count, int64_t scratch_bytes,
                          void (*task)(void *arg, int64_t index, void *scratch), void *arg)
{
    if (rs_rank_status(rank) || count <= 0)
        return rs_rank_status(rank);
    if (!task || scratch_bytes < 0)
        return rsi_fail(rank, RS_ERR_INVALID, "parallel_for: no task, or a negative scratch size");

    rs_world *world = rank->world;
    rsi_loop loop = {.task = task, .arg = arg, .count = count, .scratch_bytes = scratch_bytes};
    bool shared = count > 1 && world->jobs > 1;
    if (shared) {
        rsi_lock(world);
        LIST_INSERT_HEAD(&world->helpers->loops, &loop, link);
        rsi_unlock(world);
    }
    run_tasks(world, &loop, false);
    if (shared) {
        rsi_lock(world);
        LIST_REMOVE(&loop, link);
        while (loop.helpers > 0)
            pthread_cond_wait(&world->helpers->left_loop, &world->lock);
        rsi_unlock(world);
    }
    return rs_rank_status(rank);
}
