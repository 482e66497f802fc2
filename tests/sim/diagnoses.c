/* Each program here is correct unless it is told to be faulty. */
#include "bus_support.h"

SUITE(diagnoses);

typedef struct {
    void (*program)(rs_rank *r, rs_group *world, int fault);
    int fault; /* 0 for none */
} variant;

static void run_variant(rs_rank *r, void *arg)
{
    const variant *v = arg;
    v->program(r, rs_world_group(r), v->fault);
}

/* The error, or the first warning if the status is RS_OK. */
static void assert_outcome(rs_world *world, variant v, rs_status status, const char *text)
{
    rs_status got = rs_world_run(world, run_variant, &v);
    const char *warning = rs_world_warning(world, 0);
    const char *said = got || !warning ? rs_world_error(world) : warning;
    cr_assert(got == status && strcmp(said, text) == 0, "status %d:\n%s\nexpected %d:\n%s", got,
              said, status, text);
    rs_world_free(world);
}

/* The fault gives exactly this text and the correct twin none, under several schedules. */
static void assert_diagnosis(int size, variant v, rs_status status, const char *text)
{
    for (int schedule = 0; schedule < 2 * (size > 100 ? 1 : 6); schedule++) {
        rs_world *world = rs_world_new(size);
        rs_world_set_jobs(world, 1 + schedule / 2 % 3);
        if (schedule >= 4)
            rs_world_set_shuffle(world, (uint64_t)schedule);
        if (schedule % 2)
            assert_outcome(world, (variant){v.program}, RS_OK, "");
        else
            assert_outcome(world, v, status, text);
    }
}

static void send_on(rs_group *g, rs_work **work)
{
    static const float x = 1;
    rs_bus_send(g, &x, 1, RS_F32, (rs_group_index(g) + 1) % rs_group_size(g), 0, work);
}

static void receive(rs_group *g, float *x, rs_work **work)
{
    int size = rs_group_size(g);
    rs_bus_recv(g, x, 1, RS_F32, (rs_group_index(g) + size - 1) % size, 0, work);
}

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

Test(diagnoses, two_ranks_that_both_send_first_hang)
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

Test(diagnoses, two_ranks_that_both_receive_first_hang)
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

Test(diagnoses, a_ring_of_4096_sends_folds_into_a_few_lines)
{
    assert_diagnosis(4096, (variant){pass_round, ALL_SEND_FIRST}, RS_ERR_HANG,
                     "hang: no rank can go on\n"
                     "  ranks 0-4095: in send (1 f32) of group world, waiting for ranks 0-4095\n"
                     "  cycle: rank 0 -> 1 -> 2 -> 3 -> 4 -> 5 -> 6 -> 7 -> ... (4096 ranks) -> 0\n"
                     "  last calls:\n"
                     "    ranks 0-4095: send (1 f32) of group world");
}

#define ORDER_WARNING                                                                              \
    "async calls were issued in an order that gloo survives and NCCL may not; use one order on "   \
    "all ranks, or a batch\n"

static void exchange(rs_rank *r, rs_group *world, int unbatched)
{
    for (int round = 0; round < 150; round++) { /* past the point where a stuck stream forgets */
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

Test(diagnoses, an_async_exchange_outside_a_batch_is_a_warning)
{
    assert_diagnosis(2, (variant){exchange, true}, RS_OK,
                     ORDER_WARNING "  rank 0: would stay in send to rank 1 (1 f32) of group world, "
                                   "ahead of recv from rank 1 (1 f32) of group world\n"
                                   "  rank 1: would stay in send to rank 0 (1 f32) of group world, "
                                   "ahead of recv from rank 0 (1 f32) of group world");
}

static void two_barriers(rs_rank *r, bool crossed, rs_work *works[2])
{
    rs_group *groups[] = {rs_group_new(r, "a", (int[]){0, 1}, 2),
                          rs_group_new(r, "b", (int[]){0, 1}, 2)};
    for (int i = 0; i < 2; i++)
        rs_bus_barrier(groups[crossed ? i ^ rs_rank_index(r) : i], works ? &works[i] : NULL);
}

static void blocking_on_two_groups(rs_rank *r, rs_group *world, int crossed)
{
    two_barriers(r, crossed, NULL);
}

static void async_on_two_groups(rs_rank *r, rs_group *world, int crossed)
{
    rs_work *works[2];
    two_barriers(r, crossed, works);
    rs_wait(works[rs_rank_index(r)]);
    rs_wait(works[1 - rs_rank_index(r)]);
}

Test(diagnoses, two_groups_entered_in_opposite_orders_hang)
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

Test(diagnoses, async_calls_on_two_groups_in_opposite_orders_are_a_warning)
{
    assert_diagnosis(
        2, (variant){async_on_two_groups, true}, RS_OK,
        ORDER_WARNING
        "  rank 0: would stay in barrier #1 of group a, ahead of barrier #1 of group b\n"
        "  rank 1: would stay in barrier #1 of group b, ahead of barrier #1 of group a");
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

Test(diagnoses, a_hang_names_the_one_rank_in_4096_that_skipped_a_collective)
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

Test(diagnoses, a_hang_says_when_members_made_different_groups_of_one_name)
{
    assert_diagnosis(2, (variant){list_members, true}, RS_ERR_HANG,
                     "hang: no rank can go on\n"
                     "  ranks 0-1: in barrier #1 of group pair (not every member has made a group "
                     "of this name and list), waiting for ranks 0-1\n"
                     "  cycle: rank 0 -> 1 -> 0\n"
                     "  last calls:\n"
                     "    ranks 0-1: barrier #1 of group pair");
}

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

Test(diagnoses, a_mismatch_says_what_differs_and_who_called_what)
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

Test(diagnoses, one_collective_reached_from_two_places_is_a_warning)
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

Test(diagnoses, a_mismatch_of_uneven_counts_names_the_block)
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

Test(diagnoses, a_mismatch_is_found_though_a_member_never_arrives)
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

Test(diagnoses, a_receive_of_another_size_is_a_mismatch)
{
    assert_diagnosis(2, (variant){one_message, LONGER}, RS_ERR_MISMATCH,
                     "a receive met the wrong send in group world: the counts differ\n"
                     "  rank 0: send to rank 1 (1 f32, tag 7)\n"
                     "  rank 1: recv from rank 0 (2 f32, tag 7)");
}

Test(diagnoses, a_send_that_is_never_received_is_named)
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

Test(diagnoses, a_buffer_written_before_its_wait_is_a_race)
{
    for (int fault = WRITE_INPUT; fault <= WRITE_OUTPUT; fault++)
        assert_diagnosis(3, (variant){async_sum, fault}, RS_ERR_RACE,
                         rsi_format("ranks 1-2: write before wait: the %s of all_reduce #1 (1 f32, "
                                    "sum) of group world changed while the call was in flight",
                                    fault == WRITE_INPUT ? "input" : "output")
                             .text);
}

Test(diagnoses, work_never_waited_for_is_named)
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

Test(diagnoses, a_tensor_read_before_its_wait_is_a_race)
{
    assert_diagnosis(2, (variant){read_a_tensor, true}, RS_ERR_RACE,
                     "ranks 0-1: read before wait: sum reads a tensor while all_reduce #1 (2 f32, "
                     "sum) of group world is in flight");
}

static void fail_alone(rs_rank *r, rs_group *world, int fails)
{
    if (fails && rs_rank_index(r) % 4 == 1)
        rs_rank_fail(r, RS_ERR_CHECK, "the loss is NaN");
    rs_bus_barrier(world, NULL);
}

Test(diagnoses, a_ranks_own_error_is_reported_and_not_the_hang_that_follows)
{
    assert_diagnosis(16, (variant){fail_alone, true}, RS_ERR_CHECK,
                     "ranks 1-13 by 4: the loss is NaN");
}

static void fail_differently(rs_rank *r, void *arg)
{
    rsi_fail(r, RS_ERR_CHECK, "fault %d", rs_rank_index(r));
}

Test(diagnoses, unlike_ranks_take_at_most_nine_lines)
{
    run_ranks_expecting(50, fail_differently, NULL, RS_ERR_CHECK,
                        "rank 7: fault 7\nranks 8-49: (other lines, not shown)");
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

Test(diagnoses, a_receive_posted_ahead_of_the_collectives_before_its_send_is_a_warning)
{
    assert_diagnosis(2, (variant){receive_early, true}, RS_OK,
                     ORDER_WARNING "  rank 0: would stay in recv from rank 1 (1 f32) of group "
                                   "world, ahead of barrier #1 of group world\n"
                                   "  rank 1: would stay in barrier #1 of group world, ahead of "
                                   "barrier #2 of group world");
}

static void receive_in_reverse(rs_rank *r, rs_group *world, int unused)
{
    enum { MESSAGES = 256 }; /* the length at which a stream is searched for a cycle */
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

Test(diagnoses, a_long_batch_in_any_order_raises_no_alarm)
{
    assert_diagnosis(2, (variant){receive_in_reverse}, RS_OK, "");
}

static void never_wait(rs_rank *r, void *arg)
{
    rs_work *work;
    while (rs_bus_barrier(rs_world_group(r), &work) == RS_OK) {
    }
}

Test(diagnoses, unwaited_work_cannot_pile_up_for_ever)
{
    run_ranks_expecting(1, never_wait, NULL, RS_ERR_UNWAITED,
                        "65536 async calls have not been waited for; the first is barrier #1");
}
