/* Reduction orders, against hashes from real gloo and formulas written out afresh. */
#include <math.h>
#include <stdlib.h>

#include "bus_support.h"

SUITE(orders);

typedef struct job job;
struct job {
    int size;
    int64_t count; /* of each input */
    rs_dtype dtype;
    rs_order order;
    double (*expected)(const job *j, int64_t index);
    enum { ALL_REDUCE, REDUCE, REDUCE_SCATTER } kind;
    rs_op op;
    rs_rounding rounding;
    int root;
    uint32_t hash;
};

static float input(int member, int64_t index)
{
    return 1.0F / (float)(1 + (7 * index + 13L * member) % 101);
}

static uint32_t fnv1a(const unsigned char *bytes, int64_t count)
{
    uint32_t hash = 2166136261U;
    for (int64_t i = 0; i < count; i++)
        hash = (hash ^ bytes[i]) * 16777619U;
    return hash;
}

static void reduce_and_check(rs_rank *r, void *arg)
{
    const job *j = arg;
    rs_group *world = rs_world_group(r);
    int self = rs_rank_index(r);
    int64_t width = rs_dtype_size(j->dtype), first = 0, count = j->count;
    float *values = rs_alloc(r, count * (int64_t)sizeof *values);
    unsigned char *x = rs_alloc(r, count * width);
    for (int64_t i = 0; i < count; i++)
        values[i] = input(self, i);
    rs_convert(x, j->dtype, values, RS_F32, count);

    if (j->kind == ALL_REDUCE) {
        rs_bus_all_reduce(world, x, x, count, j->dtype, j->op, NULL);
    } else if (j->kind == REDUCE) {
        rs_bus_reduce(world, x, x, count, j->dtype, j->op, j->root, NULL);
        count = self == j->root ? count : 0;
    } else {
        count /= j->size;
        first = self * count;
        rs_bus_reduce_scatter(world, x, x + first * width, count, j->dtype, j->op, NULL);
    }
    REQUIRE(r, j->expected || fnv1a(x, count * width) == j->hash);
    for (int64_t i = first; j->expected && i < first + count; i += 1 + count / 5000) {
        double got;
        rs_convert(&got, RS_F64, x + i * width, j->dtype, 1);
        if (got != j->expected(j, i))
            rsi_fail(r, RS_ERR_CHECK, "%d ranks, kind %d: element %d is %a, not %a", j->size,
                     j->kind, (int)i, got, j->expected(j, i));
    }
    rs_free(x);
    rs_free(values);
}

static void check(job j)
{
    run_and_free(world_in_order(j.size, j.order, j.rounding), reduce_and_check, &j);
}

Test(orders, gloo_gives_the_hashes_of_real_gloo)
{
    const job jobs[] = {
        {3, 1001, RS_F32, .hash = 0xa5419c9a},    {3, 1001, RS_BF16, .hash = 0x646d2972},
        {4, 1001, RS_F32, .hash = 0xa0709d35},    {4, 1001, RS_BF16, .hash = 0xcf8dc8d5},
        {8, 1001, RS_F32, .hash = 0xfd8bf945},    {8, 1001, RS_BF16, .hash = 0xf9ec06e4},
        {3, 1572865, RS_F32, .hash = 0x69806ac6}, {3, 3145729, RS_BF16, .hash = 0xf2c05324},
    };
    for (int i = 0; i < RSI_COUNT(jobs); i++)
        check(
            (job){jobs[i].size, jobs[i].count, jobs[i].dtype, RS_ORDER_GLOO, .hash = jobs[i].hash});
}

static bool scales_first(const job *j)
{
    return j->op == RS_AVG && j->order != RS_ORDER_GLOO && j->rounding == RS_ROUND_HOP;
}

static double term(const job *j, int member, int64_t index)
{
    double x = rounded_to(j->dtype, input(member, index));
    return scales_first(j) ? rounded_to(j->dtype, x * rounded_to(j->dtype, 1.0 / j->size)) : x;
}

static double chain(const job *j, int64_t index, int64_t last, int direction)
{
    rs_dtype wide = j->dtype == RS_F32 ? RS_F64 : RS_F32;
    rs_dtype kept = j->rounding == RS_ROUND_HOP ? j->dtype : wide;
    double total = 0;
    for (int64_t hop = 1; hop <= j->size; hop++) {
        int member = (int)((last + direction * hop + j->size) % j->size);
        total = rounded_to(kept, total + term(j, member, index));
    }
    return rounded_to(j->dtype, j->op == RS_AVG && !scales_first(j) ? total / j->size : total);
}

static double ring(const job *j, int64_t index)
{
    if (j->kind != ALL_REDUCE)
        return chain(j, index, j->kind == REDUCE ? j->root : index / (j->count / j->size), 1);
    int64_t width = rs_dtype_size(j->dtype), chunk = (2 << 20) / width, left = j->count, at = index;
    for (; at >= chunk * j->size; at -= chunk * j->size)
        left -= chunk * j->size;
    if (left < chunk * j->size)
        chunk = ((left + j->size - 1) / j->size * width + 15) / 16 * 16 / width;
    return chain(j, index, at / chunk, 1);
}

/* Below 2 MiB a rank, all three kinds have the same chunks. */
static double gloo(const job *j, int64_t index)
{
    return chain(j, index, index / (2 * rsi_ceil_div(j->count, 2L * j->size)), -1);
}

static int parent(int node, int size)
{
    int bit = node & -node, above = (node - bit) | 2 * bit;
    return above < size ? above : node - bit;
}

static double subtree(const job *j, int64_t index, int node)
{
    int mirrored = j->size % 2 ? (node + 1) % j->size : j->size - 1 - node;
    double total = term(j, 2 * index < j->count ? node : mirrored, index);
    for (int child = 1; child < j->size; child++)
        if (parent(child, j->size) == node)
            total = rounded_to(j->dtype, total + subtree(j, index, child));
    return total;
}

static double tree(const job *j, int64_t index)
{
    return j->kind == ALL_REDUCE ? subtree(j, index, 0) : ring(j, index);
}

static void check_sums_and_averages(rs_order order, double (*expected)(const job *, int64_t),
                                    rs_rounding rounding)
{
    const int sizes[] = {1, 3, 4, 6, 8, 13};
    for (int i = 0; i < RSI_COUNT(sizes); i++)
        for (int form = 0; form < 3 * 2 * 2; form++)
            check((job){sizes[i], sizes[i] * 11L, form % 2 ? RS_BF16 : RS_F32, order, expected,
                        form / 4, form / 2 % 2 ? RS_AVG : RS_SUM, rounding, sizes[i] / 2});
}

Test(orders, ring_walks_up_to_the_owner_and_scales_an_average_first)
{
    check_sums_and_averages(RS_ORDER_RING, ring, RS_ROUND_HOP);
}

Test(orders, ring_works_in_rounds_of_2_mib_chunks)
{
    check((job){3, 3 * (1 << 19) + 100003, RS_F32, RS_ORDER_RING, ring});
}

Test(orders, tree_adds_subtotals_up_two_trees)
{
    check_sums_and_averages(RS_ORDER_TREE, tree, RS_ROUND_HOP);
}

Test(orders, gloo_walks_down_to_the_owner_and_divides_an_average_last)
{
    check_sums_and_averages(RS_ORDER_GLOO, gloo, RS_ROUND_HOP);
}

Test(orders, rounding_once_keeps_subtotals_in_a_wider_type)
{
    check_sums_and_averages(RS_ORDER_RING, ring, RS_ROUND_ONCE);
}

Test(orders, an_average_scales_first_even_when_the_share_rounds_to_zero)
{
    check((job){1024, 1, RS_E4M3, RS_ORDER_RING, ring, REDUCE, RS_AVG});
}

/* On three ranks, of which one holds NaN and each other its index plus 1. */
typedef struct {
    rs_op op;
    int holder;      /* of the NaN; -1 for zeros, of which rank 1's are negative */
    double gloos[3]; /* the answer in each third of 12 elements */
    rs_dtype dtype;
} extremum;

static void reduce_extremum(rs_rank *r, void *arg)
{
    enum { COUNT = 12, THIRD = 4 };
    const extremum *e = arg;
    rs_group *world = rs_world_group(r);
    int self = rs_rank_index(r);
    double own = e->holder < 0 ? (self == 1 ? -0.0 : 0.0) : self == e->holder ? NAN : self + 1.0;
    double values[COUNT], in[COUNT], out[3][COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = own;
    rs_convert(in, e->dtype, values, RS_F64, COUNT);

    rs_bus_all_reduce(world, in, out[0], COUNT, e->dtype, e->op, NULL);
    rs_bus_reduce(world, in, out[1], COUNT, e->dtype, e->op, 2, NULL);
    rs_bus_broadcast(world, out[1], COUNT, e->dtype, 2, NULL);
    rs_bus_reduce_scatter(world, in, values, THIRD, e->dtype, e->op, NULL);
    rs_bus_all_gather(world, values, out[2], THIRD, e->dtype, NULL);
    for (int kind = 0; kind < 3; kind++) {
        rs_convert(values, RS_F64, out[kind], e->dtype, COUNT);
        for (int i = 0; i < COUNT; i++) {
            double got = values[i], gloos = e->gloos[i / THIRD];
            REQUIRE(r,
                    isnan(gloos) ? isnan(got) : got == gloos && !signbit(got) == !signbit(gloos));
        }
    }
}

/* The answers are those of PyTorch 2.13's gloo, which gives them in all four dtypes. */
Test(orders, gloo_keeps_a_nan_or_a_zeros_sign_only_on_the_chunks_owner)
{
    const extremum cases[] = {
        {RS_MIN, 0, {NAN, 2, 3}},   {RS_MIN, 1, {1, NAN, 1}},   {RS_MIN, 2, {1, 2, NAN}},
        {RS_MAX, 0, {NAN, 3, 3}},   {RS_MAX, 1, {1, NAN, 3}},   {RS_MAX, 2, {2, 2, NAN}},
        {RS_MIN, -1, {0, -0.0, 0}}, {RS_MAX, -1, {0, -0.0, 0}},
    };
    const rs_dtype dtypes[] = {RS_F32, RS_F64, RS_BF16, RS_F16};
    for (int i = 0; i < RSI_COUNT(cases); i++) {
        for (int j = 0; j < RSI_COUNT(dtypes); j++) {
            extremum e = cases[i];
            e.dtype = dtypes[j];
            run_and_free(world_in_order(3, RS_ORDER_GLOO, RS_ROUND_HOP), reduce_extremum, &e);
        }
    }
}

Test(orders, the_other_orders_propagate_a_nan_from_any_rank)
{
    for (rs_order order = RS_ORDER_RANK; order < RS_ORDER_GLOO; order++)
        for (int i = 0; i < 2 * 3; i++)
            run_and_free(world_in_order(3, order, RS_ROUND_HOP), reduce_extremum,
                         &(extremum){i % 2 ? RS_MIN : RS_MAX, i / 2, {NAN, NAN, NAN}, RS_F32});
}
