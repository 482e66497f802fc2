#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "bus_support.h"

SUITE(worlds);

static int threads_until_refusal = -1;

/* Stands in front of libc's, in order to refuse one call. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                   void *arg)
{
    if (threads_until_refusal >= 0 && threads_until_refusal-- == 0)
        return EAGAIN;
    __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
    return create(thread, attributes, start, arg);
}

static void count_ranks(rs_rank *r, void *arg)
{
    int32_t count = 1;
    rs_bus_all_reduce(rs_world_group(r), &count, &count, 1, RS_I32, RS_SUM, NULL);
    REQUIRE(r, count == rs_group_size(rs_world_group(r)));
}

static void assert_ended(rs_world *world, rs_status status, const char *text)
{
    cr_assert_eq(rs_world_status(world), status, "%s", rs_world_error(world));
    assert_contains(rs_world_error(world), text);
    rs_world_free(world);
}

Test(worlds, a_bad_size_or_setting_is_a_status_with_a_message)
{
    run_ranks_expecting(16385, count_ranks, NULL, RS_ERR_INVALID, "1 to 16384 ranks, not 16385");
    run_ranks_expecting(0, count_ranks, NULL, RS_ERR_INVALID, "not 0");
    run_ranks_expecting(1, NULL, NULL, RS_ERR_INVALID, "no function to run");

    rs_world *world = rs_world_new(2);
    cr_assert_eq(rs_world_set_jobs(world, 65), RS_ERR_INVALID);
    cr_assert_eq(rs_world_run(world, count_ranks, NULL), RS_ERR_INVALID);
    assert_ended(world, RS_ERR_INVALID, "jobs is 1 to 64, not 65");
    assert_ended(world_in_order(2, 9, RS_ROUND_HOP), RS_ERR_INVALID, "unknown reduction order");
}

Test(worlds, a_world_runs_once)
{
    rs_world *world = rs_world_new(2);
    cr_assert_eq(rs_world_run(world, count_ranks, NULL), RS_OK);
    cr_assert_eq(rs_world_run(world, count_ranks, NULL), RS_ERR_INVALID);
    rs_world_free(world);
}

Test(worlds, a_failed_thread_creation_unwinds)
{
    for (int created = 0; created < 5; created++) {
        threads_until_refusal = created;
        run_ranks_expecting(5, count_ranks, NULL, RS_ERR_SYSTEM,
                            rsi_format("cannot create the thread of rank %d of 5", created).text);
    }
}

typedef struct {
    rs_world *world;
    int index;
} rank_claim;

static void *own_thread(void *arg)
{
    const rank_claim *s = arg;
    rs_rank *r = rs_world_attach(s->world, s->index);
    count_ranks(r, NULL);
    rs_rank_detach(r);
    return NULL;
}

static rs_world *run_attached(int size, const int indices[3])
{
    rs_world *world = rs_world_new(size);
    rs_world_set_jobs(world, 1);
    pthread_t threads[3];
    rank_claim claims[3];
    for (int i = 0; i < 3; i++) {
        claims[i] = (rank_claim){world, indices[i]};
        pthread_create(&threads[i], NULL, own_thread, &claims[i]);
    }
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    return world;
}

Test(worlds, threads_of_ones_own_attach_in_any_order)
{
    assert_ended(run_attached(3, (int[]){2, 0, 1}), RS_OK, "");
}

Test(worlds, a_bad_or_repeated_attach_fails_the_world)
{
    rs_world *world = rs_world_new(1);
    cr_assert_null(rs_world_attach(world, 1));
    assert_ended(world, RS_ERR_INVALID, "attach: rank 1 is outside the world");

    world = rs_world_new(1);
    rs_rank *r = rs_world_attach(world, 0);
    cr_assert_null(rs_world_attach(world, 0));
    rs_rank_detach(r);
    assert_ended(world, RS_ERR_INVALID, "attach: rank 0 is attached already");
}

Test(worlds, a_call_after_detaching_is_refused_and_does_not_block)
{
    rs_world *world = rs_world_new(1);
    rs_rank *r = rs_world_attach(world, 0);
    rs_rank_detach(r);
    cr_assert_eq(rs_bus_recv(rs_world_group(r), NULL, 0, RS_U8, 0, 0, NULL), RS_ERR_INVALID);
    assert_ended(world, RS_OK, "");
}

static void interrupt_from_rank_1(rs_rank *r, void *world)
{
    if (rs_rank_index(r) == 1)
        rs_world_interrupt(world);
    while (rs_bus_barrier(rs_world_group(r), NULL) == RS_OK) {
    }
}

Test(worlds, an_interrupt_ends_every_wait)
{
    rs_world *world = rs_world_new(4);
    rs_world_run(world, interrupt_from_rank_1, world);
    assert_ended(world, RS_ERR_INTERRUPTED, "interrupted");
}

static void fail_on_rank_1(rs_rank *r, void *arg)
{
    rs_status *seen = arg;
    if (rs_rank_index(r) == 1) {
        rs_rank_fail(r, RS_ERR_CHECK, "first");
        rs_rank_fail(r, RS_ERR_INVALID, "second");
    }
    seen[rs_rank_index(r)] = rs_bus_barrier(rs_world_group(r), NULL);
}

Test(worlds, the_first_error_sticks_and_the_other_ranks_unwind)
{
    rs_status seen[3];
    run_ranks_expecting(3, fail_on_rank_1, seen, RS_ERR_CHECK, "rank 1: first");
    cr_assert(seen[0] == RS_ERR_PEER && seen[1] == RS_ERR_CHECK && seen[2] == RS_ERR_PEER);
}

static void expect_in_vain(rs_rank *r, void *arg)
{
    rs_expect_error(r, "too big");
}

Test(worlds, an_expected_error_that_does_not_come_fails_the_rank)
{
    run_ranks_expecting(1, expect_in_vain, NULL, RS_ERR_CHECK, "\"too big\", but there was none");
}

static void count_runners(rs_rank *r, void *arg)
{
    atomic_int *running = arg;
    for (int i = 0; i < 50; i++) {
        REQUIRE(r, ++*running <= 2);
        sched_yield();
        --*running;
        rs_bus_barrier(rs_world_group(r), NULL);
    }
}

Test(worlds, no_more_ranks_run_at_once_than_there_are_jobs)
{
    rs_world *world = rs_world_new(8);
    rs_world_set_jobs(world, 2);
    atomic_int running = 0;
    run_and_free(world, count_runners, &running);
}

enum { TASKS = 500 };

static void add_index(void *arg, int64_t index, void *scratch)
{
    volatile int64_t *own = scratch;
    *own = index;
    ((int64_t *)arg)[index] += *own;
}

static void share_a_loop(rs_rank *r, void *arg)
{
    int64_t sums[TASKS] = {0};
    for (int round = 0; round < 3; round++)
        rs_parallel_for(r, TASKS, sizeof(int64_t), add_index, sums);
    for (int64_t i = 0; i < TASKS; i++)
        REQUIRE(r, sums[i] == 3 * i);
    rs_parallel_for(r, 1, 0, NULL, NULL);
    rs_expect_error(r, "no task");
}

Test(worlds, parallel_for_runs_each_task_once)
{
    for (int jobs = 1; jobs <= 5; jobs++) {
        rs_world *world = rs_world_new(2);
        rs_world_set_jobs(world, jobs);
        run_and_free(world, share_a_loop, NULL);
    }
}

Test(worlds, a_failed_helper_thread_unwinds)
{
    rs_world *world = rs_world_new(1);
    rs_world_set_jobs(world, 2);
    threads_until_refusal = 1;
    rs_world_run(world, share_a_loop, NULL);
    assert_ended(world, RS_ERR_SYSTEM, "cannot create a helper thread");
}

static void outgrow_the_pool(rs_rank *r, void *arg)
{
    void *first = rs_alloc(r, 600 << 10);
    rs_free(first);
    void *again = rs_alloc(r, 600 << 10);
    REQUIRE(r, again == first && (uintptr_t)again % 64 == 0);
    rs_alloc(r, -1);
    rs_expect_error(r, "negative");
    if (arg)
        rs_parallel_for(r, 1, 600 << 10, add_index, NULL);
    else
        rs_alloc(r, 600 << 10);
    rs_free(again);
}

Test(worlds, the_pool_reuses_blocks_and_refuses_to_pass_its_limit)
{
    rsi_pool *pool = rsi_pool_new(1 << 20);
    for (int as_scratch = 0; as_scratch < 2; as_scratch++) {
        rs_world *world = rs_world_new(1);
        rsi_world_set_pool(world, pool);
        rs_world_run(world, outgrow_the_pool, as_scratch ? pool : NULL);
        assert_ended(world, RS_ERR_SYSTEM,
                     "600.0 KiB more would pass the limit of 1.0 MiB, with 600.0 KiB in use");
    }
    rsi_pool_free(pool);
}
