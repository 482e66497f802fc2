/* Calls that disagree with each other, and sends that lack their receive. */
#include "diagnosis_support.h"

SUITE(mismatches);

enum { KIND = 1, COUNT, DTYPE, OP, ROOT, LABEL, SITE };

static void reduce(rs_rank *r, rs_group *world, int fault)
{
    float x[4] = {0};
    int odd = rs_rank_index(r) == 2 ? fault : 0;
    rs_label(r, odd == LABEL ? "b" : "w");
    rs_call_site(r, fault != SITE ? NULL : odd ? "a.py:9" : "a.py:5");
    if (odd == KIND)
        rs_bus_barrier(world, NULL);
    else
        rs_bus_reduce(world, x, x, odd == COUNT ? 3 : 4, odd == DTYPE ? RS_F16 : RS_BF16,
                      odd == OP ? RS_MAX : RS_SUM, odd == ROOT, NULL);
}

Test(mismatches, a_mismatch_says_what_differs_and_who_called_what)
{
    const char *const cases[][2] = {
        [KIND] = {"kinds of call", "barrier #1 \"w\""},
        [COUNT] = {"counts", "reduce #1 \"w\" (3 bf16, sum, root 0)"},
        [DTYPE] = {"dtypes", "reduce #1 \"w\" (4 f16, sum, root 0)"},
        [OP] = {"reduce ops", "reduce #1 \"w\" (4 bf16, max, root 0)"},
        [ROOT] = {"roots", "reduce #1 \"w\" (4 bf16, sum, root 1)"},
        [LABEL] = {"labels", "reduce #1 \"b\" (4 bf16, sum, root 0)"},
    };
    for (int fault = KIND; fault <= LABEL; fault++)
        assert_diagnosis(4, (variant){reduce, fault}, RS_ERR_MISMATCH,
                         rsi_format("mismatch in group world: the %s differ\n"
                                    "  ranks 0-1, 3: reduce #1 \"w\" (4 bf16, sum, root 0)\n"
                                    "  rank 2: %s",
                                    cases[fault][0], cases[fault][1])
                             .text);
}

Test(mismatches, one_collective_reached_from_two_places_is_a_warning)
{
    assert_diagnosis(3, (variant){reduce, SITE}, RS_OK,
                     "the members of group world reach one collective from different places\n"
                     "  ranks 0-1: reduce #1 \"w\" (4 bf16, sum, root 0) at a.py:5\n"
                     "  rank 2: reduce #1 \"w\" (4 bf16, sum, root 0) at a.py:9");
}

static void uneven_calls(rs_rank *r, rs_group *world, int fault)
{
    float in[4] = {0}, out[4];
    int odd = rs_rank_index(r) == 1 ? fault : 0;
    const int64_t even[] = {1, 1}, lopsided[] = {2, 0};
    rs_bus_all_gather_v(world, in, out, odd == 1 ? lopsided : even, 1, RS_F32, NULL);
    rs_bus_all_to_all_v(world, in, out, even, odd == 2 ? lopsided : even, RS_F32, NULL);
}

Test(mismatches, a_mismatch_of_uneven_counts_names_the_block)
{
    assert_diagnosis(2, (variant){uneven_calls, 1}, RS_ERR_MISMATCH,
                     "mismatch in group world: the counts differ: the block of rank 0 has 1 "
                     "elements on rank 0 and 2 on rank 1\n"
                     "  ranks 0-1: all_gather #1 (2 f32 in all)");
    assert_diagnosis(2, (variant){uneven_calls, 2}, RS_ERR_MISMATCH,
                     "mismatch in group world: the counts differ: rank 0 sends 1 elements to rank "
                     "1, which expects 2\n"
                     "  ranks 0-1: all_to_all #2 (2 f32 in all)");
}

static void mismatch_without_rank_2(rs_rank *r, rs_group *world, int faulty)
{
    float x[2] = {0};
    if (!faulty || rs_rank_index(r) < 2)
        rs_bus_broadcast(world, x, 1 + faulty * rs_rank_index(r), RS_F32, 0, NULL);
}

Test(mismatches, a_mismatch_is_found_though_a_member_never_arrives)
{
    assert_diagnosis(3, (variant){mismatch_without_rank_2, true}, RS_ERR_MISMATCH,
                     "mismatch in group world: the counts differ\n"
                     "  rank 0: broadcast #1 (1 f32, root 0)\n"
                     "  rank 1: broadcast #1 (2 f32, root 0)");
}

enum { LONGER = 1, UNRECEIVED, UNRECEIVED_ASYNC };

static void one_message(rs_rank *r, rs_group *world, int fault)
{
    float x[2] = {0};
    rs_work *work;
    if (rs_rank_index(r) == 0)
        rs_bus_send(world, x, 1, RS_F32, 1, 7, fault == UNRECEIVED_ASYNC ? &work : NULL);
    else if (fault < UNRECEIVED)
        rs_bus_recv(world, x, fault == LONGER ? 2 : 1, RS_F32, 0, 7, NULL);
}

Test(mismatches, a_receive_of_another_size_is_a_mismatch)
{
    assert_diagnosis(2, (variant){one_message, LONGER}, RS_ERR_MISMATCH,
                     "a receive met the wrong send in group world: the counts differ\n"
                     "  rank 0: send to rank 1 (1 f32, tag 7)\n"
                     "  rank 1: recv from rank 0 (2 f32, tag 7)");
}

Test(mismatches, a_send_that_is_never_received_is_named)
{
    assert_diagnosis(2, (variant){one_message, UNRECEIVED}, RS_ERR_HANG,
                     "hang: no rank can go on\n"
                     "  rank 0: in send to rank 1 (1 f32, tag 7) of group world, never received, "
                     "waiting for rank 1\n"
                     "  rank 1: returned\n"
                     "  last calls:\n"
                     "    rank 0: send to rank 1 (1 f32, tag 7) of group world\n"
                     "    rank 1: none");
    assert_diagnosis(2, (variant){one_message, UNRECEIVED_ASYNC}, RS_ERR_UNWAITED,
                     "rank 0: never waited for send to rank 1 (1 f32, tag 7) of group world; the "
                     "send was never received");
}
