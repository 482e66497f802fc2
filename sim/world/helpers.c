/* rs_parallel_for: permits that no rank wants go to helper threads, which share a rank's loop. */
#include <string.h>

#include "internal.h"

struct rsi_loop {
    void (*task)(void *arg, int64_t index, void *scratch);
    void *arg;
    int64_t count, scratch_bytes;
    atomic_int_fast64_t next;
    int helpers;
    LIST_ENTRY(rsi_loop) link;
};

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
    for (rsi_await_permit(&helper->permit); helper->loop; rsi_await_permit(&helper->permit)) {
        run_tasks(world, helper->loop, true);
        rsi_lock(world);
        helper->loop->helpers--;
        helper->loop = NULL;
        world->running--;
        pthread_cond_broadcast(&world->helped);
        rsi_unlock(world);
    }
    return NULL;
}

static rsi_helper *idle_helper(rs_world *world)
{
    for (int i = 0; i < world->helper_count; i++)
        if (!world->helpers[i].loop)
            return &world->helpers[i];

    rsi_helper *helper = &world->helpers[world->helper_count];
    helper->world = world;
    sem_init(&helper->permit, 0, 0);
    int error = pthread_create(&helper->thread, NULL, helper_main, helper);
    if (error) {
        sem_destroy(&helper->permit);
        rsi_stop_world(world, RS_ERR_SYSTEM,
                       rsi_format("cannot create a helper thread: %s", strerror(error)).text);
        return NULL;
    }
    world->helper_count++;
    return helper;
}

sem_t *rsi_recruit_helper(rs_world *world)
{
    rsi_loop *loop;
    LIST_FOREACH (loop, &world->loops, link) {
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

void rsi_dismiss_helpers(rs_world *world)
{
    for (int i = 0; i < world->helper_count; i++) {
        sem_post(&world->helpers[i].permit);
        pthread_join(world->helpers[i].thread, NULL);
        sem_destroy(&world->helpers[i].permit);
    }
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
        LIST_INSERT_HEAD(&world->loops, &loop, link);
        rsi_unlock(world);
    }
    run_tasks(world, &loop, false);
    if (shared) {
        rsi_lock(world);
        LIST_REMOVE(&loop, link);
        while (loop.helpers > 0)
            pthread_cond_wait(&world->helped, &world->lock);
        rsi_unlock(world);
    }
    return rs_rank_status(rank);
}
