/* Programs that finish here, and may hang in NCCL's order. */
#include "diagnosis_support.h"

SUITE(nccl_order);

#define ORDER_WARNING                                                                              \
    "async calls were issued in an order that gloo survives and NCCL may not; use one order on "   \
    "all ranks, or a batch\n"

static void exchange(rs_rank *r, rs_group *world, int unbatched)
{
    for (int round = 0; round < 150; round++) { /* past the point where a stuck queue forgets */
        float x;
        rs_work *sent, *received;
        if (!unbatched)
            rs_batch_begin(r);
        send_on(world, &sent);
        receive(world, &x, &received);
        if (!unbatched)
            rs_batch_end(r);
        rs_wait(sent);
        rs_wait(received);
    }
}

Test(nccl_order, an_async_exchange_outside_a_batch_is_a_warning)
{
    assert_diagnosis(2, (variant){exchange, true}, RS_OK,
                     ORDER_WARNING "  rank 0: would stay in send to rank 1 (1 f32) of group world, "
                                   "ahead of recv from rank 1 (1 f32) of group world\n"
                                   "  rank 1: would stay in send to rank 0 (1 f32) of group world, "
                                   "ahead of recv from rank 0 (1 f32) of group world");
}

static void async_on_two_groups(rs_rank *r, rs_group *world, int crossed)
{
    rs_work *works[2];
    two_barriers(r, crossed, works);
    rs_wait(works[rs_rank_index(r)]);
    rs_wait(works[1 - rs_rank_index(r)]);
}

Test(nccl_order, async_calls_on_two_groups_in_opposite_orders_are_a_warning)
{
    assert_diagnosis(
        2, (variant){async_on_two_groups, true}, RS_OK,
        ORDER_WARNING
        "  rank 0: would stay in barrier #1 of group a, ahead of barrier #1 of group b\n"
        "  rank 1: would stay in barrier #1 of group b, ahead of barrier #1 of group a");
}

static void receive_early(rs_rank *r, rs_group *world, int early)
{
    float x;
    rs_work *work = NULL;
    if (early && rs_rank_index(r) == 0)
        receive(world, &x, &work);
    for (int i = 0; i < 600; i++)
        rs_bus_barrier(world, NULL);
    if (rs_rank_index(r) == 1)
        send_on(world, NULL);
    else if (!early)
        receive(world, &x, &work);
    rs_wait(work);
}

Test(nccl_order, a_receive_posted_ahead_of_the_collectives_before_its_send_is_a_warning)
{
    assert_diagnosis(2, (variant){receive_early, true}, RS_OK,
                     ORDER_WARNING "  rank 0: would stay in recv from rank 1 (1 f32) of group "
                                   "world, ahead of barrier #1 of group world\n"
                                   "  rank 1: would stay in barrier #1 of group world, ahead of "
                                   "barrier #2 of group world");
}

static void receive_in_reverse(rs_rank *r, rs_group *world, int unused)
{
    enum { MESSAGES = 256 }; /* the length at which a queue is searched for a cycle */
    rs_work *works[MESSAGES] = {0};
    if (rs_rank_index(r) == 0) {
        for (int tag = 0; tag < MESSAGES; tag++)
            rs_bus_send(world, NULL, 0, RS_U8, 1, tag, &works[tag]);
    } else {
        rs_batch_begin(r);
        for (int tag = MESSAGES - 1; tag >= 0; tag--)
            rs_bus_recv(world, NULL, 0, RS_U8, 0, tag, NULL);
        rs_batch_end(r);
    }
    for (int i = 0; i < MESSAGES; i++)
        rs_wait(works[i]);
    rs_bus_barrier(world, NULL);
}

Test(nccl_order, a_long_batch_in_any_order_raises_no_alarm)
{
    assert_diagnosis(2, (variant){receive_in_reverse}, RS_OK, "");
}
