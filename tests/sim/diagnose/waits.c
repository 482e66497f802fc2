/* Buffers used before their wait, and work that is never waited for. */
#include "diagnosis_support.h"

SUITE(waits);

enum { WRITE_INPUT = 1, WRITE_OUTPUT, NO_WAIT, NO_BATCH_END };

static void async_sum(rs_rank *r, rs_group *world, int fault)
{
    float in = 1, out;
    rs_work *work = NULL;
    if (fault == NO_BATCH_END)
        rs_batch_begin(r);
    rs_bus_all_reduce(world, &in, &out, 1, RS_F32, RS_SUM, fault == NO_BATCH_END ? NULL : &work);
    if (rs_rank_index(r) > 0 && (fault == WRITE_INPUT || fault == WRITE_OUTPUT))
        *(fault == WRITE_INPUT ? &in : &out) = 2;
    if (fault != NO_WAIT)
        rs_wait(work);
}

Test(waits, a_buffer_written_before_its_wait_is_a_race)
{
    for (int fault = WRITE_INPUT; fault <= WRITE_OUTPUT; fault++)
        assert_diagnosis(3, (variant){async_sum, fault}, RS_ERR_RACE,
                         rsi_format("ranks 1-2: write before wait: the %s of all_reduce #1 (1 f32, "
                                    "sum) of group world changed while the call was in flight",
                                    fault == WRITE_INPUT ? "input" : "output")
                             .text);
}

Test(waits, work_never_waited_for_is_named)
{
    assert_diagnosis(3, (variant){async_sum, NO_WAIT}, RS_ERR_UNWAITED,
                     "ranks 0-2: never waited for all_reduce #1 (1 f32, sum) of group world");
    assert_diagnosis(
        3, (variant){async_sum, NO_BATCH_END}, RS_ERR_UNWAITED,
        "ranks 0-2: never ended the batch with all_reduce #1 (1 f32, sum) of group world");
}

static void read_a_tensor(rs_rank *r, rs_group *world, int early)
{
    rs_tensor *x = rs_full(r, RS_F32, RS_SHAPE(2), 1);
    rs_work *work = rs_all_reduce_async(x, world, RS_SUM);
    if (early)
        rs_sum(x);
    rs_wait(work);
    rs_sum(x);
}

Test(waits, a_tensor_read_before_its_wait_is_a_race)
{
    assert_diagnosis(2, (variant){read_a_tensor, true}, RS_ERR_RACE,
                     "ranks 0-1: read before wait: sum reads a tensor while all_reduce #1 (2 f32, "
                     "sum) of group world is in flight");
}

static void never_wait(rs_rank *r, void *arg)
{
    rs_work *work;
    while (rs_bus_barrier(rs_world_group(r), &work) == RS_OK) {
    }
}

Test(waits, unwaited_work_cannot_pile_up_for_ever)
{
    run_ranks_expecting(1, never_wait, NULL, RS_ERR_UNWAITED,
                        "65536 async calls have not been waited for; the first is barrier #1");
}
