/* Ranks that wait for ever. */
#include "diagnosis_support.h"

SUITE(hangs);

enum { ALL_SEND_FIRST = 1, ALL_RECEIVE_FIRST };

static void pass_round(rs_rank *r, rs_group *world, int fault)
{
    float x;
    bool send_first = fault ? fault == ALL_SEND_FIRST : rs_rank_index(r) % 2;
    if (send_first)
        send_on(world, NULL);
    receive(world, &x, NULL);
    if (!send_first)
        send_on(world, NULL);
}

Test(hangs, two_ranks_that_both_send_first_hang)
{
    assert_diagnosis(2, (variant){pass_round, ALL_SEND_FIRST}, RS_ERR_HANG,
                     "hang: no rank can go on\n"
                     "  rank 0: in send to rank 1 (1 f32) of group world, waiting for rank 1\n"
                     "  rank 1: in send to rank 0 (1 f32) of group world, waiting for rank 0\n"
                     "  cycle: rank 0 -> 1 -> 0\n"
                     "  last calls:\n"
                     "    rank 0: send to rank 1 (1 f32) of group world\n"
                     "    rank 1: send to rank 0 (1 f32) of group world");
}

Test(hangs, two_ranks_that_both_receive_first_hang)
{
    assert_diagnosis(2, (variant){pass_round, ALL_RECEIVE_FIRST}, RS_ERR_HANG,
                     "hang: no rank can go on\n"
                     "  rank 0: in recv from rank 1 (1 f32) of group world, waiting for rank 1\n"
                     "  rank 1: in recv from rank 0 (1 f32) of group world, waiting for rank 0\n"
                     "  cycle: rank 0 -> 1 -> 0\n"
                     "  last calls:\n"
                     "    rank 0: recv from rank 1 (1 f32) of group world\n"
                     "    rank 1: recv from rank 0 (1 f32) of group world");
}

Test(hangs, a_ring_of_4096_sends_folds_into_a_few_lines)
{
    assert_diagnosis(4096, (variant){pass_round, ALL_SEND_FIRST}, RS_ERR_HANG,
                     "hang: no rank can go on\n"
                     "  ranks 0-4095: in send (1 f32) of group world, waiting for ranks 0-4095\n"
                     "  cycle: rank 0 -> 1 -> 2 -> 3 -> 4 -> 5 -> 6 -> 7 -> ... (4096 ranks) -> 0\n"
                     "  last calls:\n"
                     "    ranks 0-4095: send (1 f32) of group world");
}

static void blocking_on_two_groups(rs_rank *r, rs_group *world, int crossed)
{
    two_barriers(r, crossed, NULL);
}

Test(hangs, two_groups_entered_in_opposite_orders_hang)
{
    assert_diagnosis(2, (variant){blocking_on_two_groups, true}, RS_ERR_HANG,
                     "hang: no rank can go on\n"
                     "  rank 0: in barrier #1 of group a, waiting for rank 1\n"
                     "  rank 1: in barrier #1 of group b, waiting for rank 0\n"
                     "  cycle: rank 0 -> 1 -> 0\n"
                     "  last calls:\n"
                     "    rank 0: barrier #1 of group a\n"
                     "    rank 1: barrier #1 of group b");
}

static void skip_a_call(rs_rank *r, rs_group *world, int skips)
{
    float x = 0;
    rs_work *work = NULL;
    rs_bus_barrier(world, NULL);
    if (!skips || rs_rank_index(r) != 2)
        rs_bus_all_reduce(world, &x, &x, 1, RS_F32, RS_SUM, &work);
    rs_wait(work);
}

Test(hangs, a_hang_names_the_one_rank_in_4096_that_skipped_a_collective)
{
    assert_diagnosis(4096, (variant){skip_a_call, true}, RS_ERR_HANG,
                     "hang: no rank can go on\n"
                     "  ranks 0-1, 3-4095: in the wait for all_reduce #2 (1 f32, sum) of group "
                     "world, waiting for rank 2\n"
                     "  rank 2: returned\n"
                     "  last calls:\n"
                     "    ranks 0-1, 3-4095: barrier #1 of group world\n"
                     "      then all_reduce #2 (1 f32, sum) of group world\n"
                     "    rank 2: barrier #1 of group world");
}

static void list_members(rs_rank *r, rs_group *world, int differently)
{
    int first = differently ? rs_rank_index(r) : 0;
    rs_bus_barrier(rs_group_new(r, "pair", (int[]){first, 1 - first}, 2), NULL);
}

Test(hangs, a_hang_says_when_members_made_different_groups_of_one_name)
{
    assert_diagnosis(2, (variant){list_members, true}, RS_ERR_HANG,
                     "hang: no rank can go on\n"
                     "  ranks 0-1: in barrier #1 of group pair (not every member has made a group "
                     "of this name and list), waiting for ranks 0-1\n"
                     "  cycle: rank 0 -> 1 -> 0\n"
                     "  last calls:\n"
                     "    ranks 0-1: barrier #1 of group pair");
}
