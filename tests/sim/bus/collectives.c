#include <math.h>

#include "bus_support.h"
#include "trial.h"

SUITE(collectives);

static void try_once(rs_rank *r, trial t)
{
    trial_begin(&t, rs_world_group(r));
    trial_end(&t, true);
}

static void every_form(rs_rank *r, void *arg)
{
    int size = rs_group_size(rs_world_group(r)), self = rs_rank_index(r);
    for (int kind = 0; kind < TRIAL_KINDS; kind++)
        for (int form = 0; form < 2 * 2 * 3 * 2; form++) {
            bool async[] = {false, true, self % 2};
            try_once(r, (trial){kind, RS_F32, RS_SUM, .root = form % size, .count = form % 2 * 7L,
                                .uneven = form / 2 % 2, .seed = form, .async = async[form / 4 % 3],
                                .in_place = form / 12});
        }
}

Test(collectives, match_plain_loops_blocking_async_mixed_uneven_empty_and_in_place)
{
    for (int size = 1; size <= 5; size++)
        run_and_free(world_in_order(size, RS_ORDER_RANK, RS_ROUND_HOP), every_form, NULL);
}

static void every_type(rs_rank *r, void *arg)
{
    for (int dtype = RS_F64; dtype <= RS_U8; dtype++)
        for (int kind = 0; kind < TRIAL_KINDS; kind++) {
            bool reduces = kind == REDUCE || kind == ALL_REDUCE || kind == REDUCE_SCATTER;
            int last_op = !reduces ? RS_SUM : rs_dtype_is_float(dtype) ? RS_MAX : RS_BXOR;
            for (int op = RS_SUM; op <= last_op; op++)
                try_once(r, (trial){kind, dtype, op, 1, 19, .seed = dtype, .async = op % 2});
        }
}

Test(collectives, match_plain_loops_for_every_dtype_and_op)
{
    run_and_free(world_in_order(3, RS_ORDER_RANK, RS_ROUND_HOP), every_type, NULL);
}

/* Element i of the result is i. `arg` says whether a member's input lies in its output. */
static void gather_beyond_the_cache(rs_rank *r, void *arg)
{
    enum { EACH = (2 << 20) + 3, MEMBERS = 3 };
    int32_t *out = rs_alloc(r, MEMBERS * EACH * 4), *apart = rs_alloc(r, EACH * 4);
    int32_t first = rs_rank_index(r) * EACH, *in = arg ? out + first : apart, wrong = 0;
    for (int32_t i = 0; i < EACH; i++)
        in[i] = first + i;
    rs_bus_all_gather(rs_world_group(r), in, out, EACH, RS_I32, NULL);
    for (int32_t i = 0; i < MEMBERS * EACH; i++)
        wrong += out[i] != i;
    rs_check(r, wrong == 0, "%d elements are wrong", wrong);
    rs_free(apart);
    rs_free(out);
}

Test(collectives, a_gather_too_large_for_the_cache_is_whole_apart_and_in_place)
{
    run_ranks(3, gather_beyond_the_cache, NULL);
    run_ranks(3, gather_beyond_the_cache, "in place");
}

static void large_buffers(rs_rank *r, void *arg)
{
    for (int kind = 0; kind < TRIAL_KINDS; kind++)
        try_once(r, (trial){kind, RS_F64, RS_SUM, 2, 45001, .uneven = true, .seed = 3,
                            .in_place = true});
}

Test(collectives, match_plain_loops_on_buffers_of_many_pieces)
{
    run_and_free(world_in_order(3, RS_ORDER_RANK, RS_ROUND_HOP), large_buffers, NULL);
}

static void gather_rows(rs_rank *r, void *arg)
{
    const int64_t counts[] = {2, 0, 1};
    const int32_t parts[][4] = {{1, 2, 4, 5}, {0}, {3, 6}}, joined[] = {1, 2, 3, 4, 5, 6};
    int32_t out[6];
    rs_bus_all_gather_v(rs_world_group(r), parts[rs_rank_index(r)], out, counts, 2, RS_I32, NULL);
    REQUIRE(r, memcmp(out, joined, sizeof out) == 0);
}

Test(collectives, all_gather_joins_several_rows_at_once)
{
    run_ranks(3, gather_rows, NULL);
}

static void extremes_with_nan(rs_rank *r, void *arg)
{
    float x[3] = {1, 2, 3}, least[3], most[3];
    x[rs_rank_index(r)] = NAN;
    rs_bus_all_reduce(rs_world_group(r), x, least, 3, RS_F32, RS_MIN, NULL);
    rs_bus_all_reduce(rs_world_group(r), x, most, 3, RS_F32, RS_MAX, NULL);
    for (int i = 0; i < 3; i++)
        REQUIRE(r, isnan(least[i]) && isnan(most[i]));
}

Test(collectives, min_and_max_keep_a_nan_from_any_member)
{
    run_ranks(3, extremes_with_nan, NULL);
}

static void read_early(rs_rank *r, void *arg)
{
    float x = 1;
    rs_work *work;
    rs_bus_all_reduce(rs_world_group(r), &x, &x, 1, RS_F32, RS_SUM, &work);
    rs_bus_barrier(rs_world_group(r), NULL);
    REQUIRE(r, isnan(x));
    rs_wait(work);
    REQUIRE(r, x == 3);
}

Test(collectives, an_async_output_is_nan_until_its_wait)
{
    run_ranks(3, read_early, NULL);
}

static void messages_by_tag(rs_rank *r, void *arg)
{
    enum { MESSAGES = 200 };
    int32_t values[MESSAGES] = {0};
    rs_work *works[MESSAGES];
    rs_batch_begin(r);
    for (int i = 0; i < MESSAGES; i++) {
        if (rs_rank_index(r) == 0) {
            values[i] = i;
            rs_bus_send(rs_world_group(r), &values[i], 1, RS_I32, 1, i % 2, &works[i]);
        } else {
            rs_bus_recv(rs_world_group(r), &values[i ^ 1], 1, RS_I32, 0, 1 - i % 2, &works[i]);
        }
    }
    rs_batch_end(r);
    for (int i = MESSAGES - 1; i >= 0; i--)
        rs_wait(works[i]);
    for (int i = 0; i < MESSAGES; i++)
        REQUIRE(r, values[i] == i);
}

Test(collectives, messages_pair_in_order_for_each_tag_and_are_waited_for_in_any_order)
{
    run_ranks(2, messages_by_tag, NULL);
}

static void refused(rs_rank *r, rs_status status, const char *text)
{
    REQUIRE(r, status == RS_ERR_INVALID);
    rs_expect_error(r, text);
}

static void bad_arguments(rs_rank *r, void *arg)
{
    rs_group *g = rs_world_group(r);
    float x[8] = {0};
    rs_work *work = (rs_work *)x;
    refused(r, rs_bus_broadcast(g, x, 1, RS_F32, 2, &work),
            "broadcast of group world: root 2 is not a position in a group of 2");
    REQUIRE(r, work == NULL);
    refused(r, rs_bus_reduce(g, x, x, 1, RS_F32, RS_SUM, -1, NULL), "root -1 is not");
    refused(r, rs_bus_send(g, x, 1, RS_F32, 2, 0, NULL), "peer 2 is not a position");
    refused(r, rs_bus_recv(g, NULL, 1, RS_F32, 0, 0, NULL), "the output buffer is NULL");
    refused(r, rs_bus_all_gather(g, NULL, x, 1, RS_F32, NULL), "the input buffer is NULL");
    refused(r, rs_bus_broadcast(g, x, -1, RS_F32, 0, NULL), "the count -1 is negative");
    refused(r, rs_bus_all_gather(g, x, x, INT64_MAX, RS_F32, NULL), "too large");
    refused(r, rs_bus_broadcast(g, x, 1, 99, 0, NULL), "99 is not a dtype");
    refused(r, rs_bus_all_reduce(g, x, x, 1, RS_F32, 99, NULL), "99 is not a reduce op");
    refused(r, rs_bus_all_reduce(g, x, x, 1, RS_F32, RS_BOR, NULL), "bor needs integers, not f32");
    refused(r, rs_bus_all_reduce(g, x, x, 1, RS_I32, RS_AVG, NULL), "gloo has no avg of integers");
    refused(r, rs_bus_all_reduce(g, x, x + 1, 2, RS_F32, RS_SUM, NULL), "overlap");
    refused(r, rs_bus_all_to_all(g, x, x, 1, RS_F32, NULL), "overlap");
    refused(r, rs_bus_gather_v(g, x, x, NULL, RS_F32, 0, NULL), "the list of counts is NULL");
    refused(r,
            rs_bus_all_to_all_v(g, x, x + 4, (int64_t[]){1, 1}, (int64_t[]){1, -2}, RS_F32, NULL),
            "count 1 is -2");
    refused(r, rs_batch_end(r), "no batch has begun");
    REQUIRE(r, rs_bus_barrier(NULL, NULL) == RS_ERR_INVALID);

    /* None of them took a place in the group's sequence. */
    rs_bus_barrier(g, &work);
    rs_wait(work);
    refused(r, rs_wait(work), "waited for already");
}

Test(collectives, a_bad_argument_is_a_status_with_a_message)
{
    run_and_free(world_in_order(2, RS_ORDER_GLOO, RS_ROUND_HOP), bad_arguments, NULL);
}
