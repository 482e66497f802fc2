/* The all-to-alls, and the mappings with uneven parts. */
#include "in_ranks.h"

SUITE(uneven);

static const int64_t SIZES[] = {2, 0, 3}, FIRSTS[] = {0, 2, 2};
static const int64_t ROWS[3][3] = {{1, 0, 2}, {0, 0, 0}, {3, 1, 0}}; /* [from][to] */

RANK_TEST(uneven, parts_are_cut_and_joined_by_their_sizes_in_every_dtype, 3)
{
    rs_group *world = rs_world_group(r);
    int self = rs_rank_index(r);
    for (rs_dtype dtype = RS_F64; dtype <= RS_U8; dtype++) {
        rs_tensor *whole = rs_cast(counting(r, RS_SHAPE(2, 5)), dtype),
                  *own = rs_slice(whole, 1, FIRSTS[self], SIZES[self]);
        check_close(r, "split", rs_split_across_v(whole, world, 1, SIZES), own, 0);
        check_close(r, "gather", rs_gather_across_v(own, world, -1, SIZES), whole, 0);
        check_close(r, "gather_sum", rs_gather_sum_across_v(own, world, 1, SIZES), whole, 0);
        if (dtype != RS_E4M3 && dtype != RS_E5M2)
            check_close(r, "sum_scatter", rs_sum_scatter_across_v(whole, world, 1, SIZES),
                        rs_mul_scalar(own, 3), 0);
    }
}

static rs_tensor *exchange_rows(rs_tensor *x, rs_group *group)
{
    int self = rs_group_index(group);
    return rs_all_to_all_across_v(x, group, ROWS[self],
                                  (int64_t[]){ROWS[0][self], ROWS[1][self], ROWS[2][self]});
}

RANK_TEST(uneven, all_to_alls_deliver_in_group_order, 3)
{
    rs_group *world = rs_world_group(r);
    int self = rs_rank_index(r);
    for (rs_dtype dtype = RS_F64; dtype <= RS_I64; dtype++) {
        rs_tensor *whole = rs_cast(counting(r, RS_SHAPE(3, 2, 6)), dtype);
        rs_tensor *recut = rs_all_to_all_across(rs_slice(whole, 0, self, 1), world, -1, 0);
        check_close(r, "recut", recut, rs_slice(whole, 2, 2 * (int64_t)self, 2), 0);
    }
    rs_tensor *rows =
        exchange_rows(rs_arange(r, 10 * (int64_t)self, (int64_t[]){3, 10, 24}[self]), world);
    rs_tensor *expected[] = {VECTOR(0, 20, 21, 22), VECTOR(23), VECTOR(1, 2)};
    check_close(r, "rows", rows, expected[self], 0);
}

static rs_tensor *every_collective(rs_tensor **x, void *group)
{
    rs_tensor *rows = rs_sum(rs_sin(exchange_rows(x[0], group)));
    rs_tensor *y = rs_sin(rs_mul(rs_gather_sum_across_v(x[1], group, 1, SIZES), rows));
    y = rs_sin(rs_all_to_all_across(y, group, 0, 0));
    y = rs_all_to_all_across(rs_sin(rs_all_to_all_across(y, group, 0, 1)), group, 1, 0);
    y = rs_sin(rs_sum_scatter_across_v(y, group, 1, SIZES));
    return rs_split_across_v(rs_sin(rs_gather_across_v(y, group, 1, SIZES)), group, 1, SIZES);
}

RANK_TEST(uneven, gradients_match_finite_differences_of_the_members_sum, 3)
{
    int self = rs_rank_index(r);
    rs_set_seed(r, (uint64_t)self);
    rs_tensor *rows = normal(r, "rows", RS_SHAPE(ROWS[self][0] + ROWS[self][1] + ROWS[self][2], 2));
    rs_gradcheck(every_collective, RS_TENSORS(rows, normal(r, "part", RS_SHAPE(3, SIZES[self]))),
                 rs_world_group(r), rs_world_group(r));
}

RANK_TEST(uneven, sizes_are_checked, 3)
{
    rs_group *world = rs_world_group(r);
    rs_tensor *x = VECTOR(1, 2, 3, 4);
    REFUSED(rs_split_across_v(x, world, 0, SIZES), "the sizes add up to 5");
    REFUSED(rs_gather_across_v(x, world, 0, SIZES), "this member's size is");
    REFUSED(rs_gather_across_v(x, world, 0, NULL), "a size of 0 or more");
    REFUSED(rs_all_to_all_across_v(x, world, (int64_t[]){5, -1, 0}, SIZES), "a size of 0 or more");
    REFUSED(rs_all_to_all_across_v(x, world, SIZES, SIZES), "the rows to send add up to 5");
    REFUSED(rs_all_to_all_across(x, world, 0, 0), "3 ranks do not divide");
}

FAILING_TEST(uneven, members_that_disagree_on_rows_are_a_mismatch, 2, RS_ERR_MISMATCH, "all_to_all")
{
    rs_all_to_all_across_v(VECTOR(1, 2), rs_world_group(r), (int64_t[]){1, 1}, (int64_t[]){2, 1});
}
