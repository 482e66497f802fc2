/* Pausing at step boundaries, as a run does. */
#include "bus_support.h"

SUITE(driver);

enum { RANKS = 3, STEPS = 5 };

typedef struct {
    int lag;     /* rank 1 joins each barrier this many steps after the others */
    int skipped; /* the step whose barrier rank 1 leaves out, or 0 */
    int finished[RANKS];
} plan;

static void take_steps(rs_rank *r, void *arg)
{
    plan *p = arg;
    int self = rs_rank_index(r), lag = self == 1 ? p->lag : 0;
    rsi_rank_finish_step(r, 0);
    for (int step = 1; step <= STEPS + p->lag && !rs_rank_status(r); step++) {
        if (step > lag && step - lag <= STEPS && !(self == 1 && step == p->skipped))
            rs_bus_barrier(rs_world_group(r), NULL);
        p->finished[self] = step;
        rsi_rank_finish_step(r, step);
    }
}

static rs_world *start(plan *p, uint64_t shuffle)
{
    rs_world *world = rs_world_new(RANKS);
    rs_world_set_shuffle(world, shuffle);
    cr_assert_eq(rsi_world_start(world, take_steps, p), RS_OK);
    return world;
}

static rsi_world_phase run_to(rs_world *world, int64_t step)
{
    rsi_world_resume(world, step);
    return rsi_world_await(world, 100);
}

Test(driver, ranks_pause_after_the_step_asked_for)
{
    plan p = {0};
    rs_world *world = start(&p, 0);
    for (int step = 0; step <= 4; step += 2) {
        cr_assert_eq(run_to(world, step), RSI_WORLD_PAUSED);
        for (int i = 0; i < RANKS; i++)
            cr_assert_eq(p.finished[i], step);
    }
    cr_assert_eq(run_to(world, STEPS + 1), RSI_WORLD_DONE);
    cr_assert_eq(rs_world_status(world), RS_OK);
    rs_world_free(world);
}

Test(driver, a_pause_causes_no_hang_when_calls_pair_across_steps)
{
    for (int shuffle = 0; shuffle < 6; shuffle++) {
        plan p = {.lag = 1 + shuffle % 2};
        rs_world *world = start(&p, (uint64_t)shuffle);
        for (int step = 0; run_to(world, step) == RSI_WORLD_PAUSED; step++)
            for (int i = 0; i < RANKS; i++)
                cr_assert_geq(p.finished[i], step);
        cr_assert_eq(rs_world_status(world), RS_OK, "%s", rs_world_error(world));
        rs_world_free(world);
    }
}

Test(driver, a_pause_neither_hides_a_hang_nor_changes_its_text)
{
    rs_world *unpaused = start(&(plan){.skipped = 2}, 0);
    cr_assert_eq(run_to(unpaused, INT64_MAX), RSI_WORLD_DONE);
    for (int stride = 1; stride <= 3; stride++) {
        rs_world *world = start(&(plan){.skipped = 2}, (uint64_t)stride);
        for (int step = 0; run_to(world, step) == RSI_WORLD_PAUSED;)
            step += stride;
        cr_assert_eq(rs_world_status(world), RS_ERR_HANG);
        cr_assert_str_eq(rs_world_error(world), rs_world_error(unpaused));
        cr_assert_eq(rsi_world_failed_step(world), STEPS);
        rs_world_free(world);
    }
    rs_world_free(unpaused);
}

Test(driver, freeing_a_paused_world_ends_its_ranks)
{
    plan p = {0};
    rs_world_free(start(&p, 0));
    cr_assert_eq(p.finished[0], 0);

    rs_world *world = start(&p, 0);
    run_to(world, 2);
    rs_world_free(world);
    cr_assert_eq(p.finished[0], 2);
}
