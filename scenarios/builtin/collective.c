/* One collective on the bus, against the same result worked out on one rank. Row i of `input` is
 * rank i's buffer and row i of `output` what it gets, or zeros if it gets nothing. */
#include <math.h>

#include "bounds.h"
#include "option_checks.h"

enum {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    ALL_GATHER,
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    SEND_RECV,
    BARRIER
};

static rs_tensor *draw(rs_rank *r, rs_tensor *rows)
{
    /* Factors near 1 keep a product of many ranks in range. */
    bool factors = rs_chose(r, "reduce-op", "product");
    return rs_init_normal(rows, "input", factors ? 1 : 0, factors ? 0.05 : 1);
}

static rs_tensor *reduce_rows(rs_rank *r, rs_tensor *input)
{
    rs_tensor *x = rs_cast(input, RS_F64), *total = NULL;
    switch (rs_choice(r, "reduce-op")) {
    case RS_SUM: total = rs_sum_dim(x, 0); break;
    case RS_AVG: total = rs_mean_dim(x, 0); break;
    case RS_MAX: total = rs_amax_dim(x, 0); break;
    case RS_MIN: total = rs_mul_scalar(rs_amax_dim(rs_mul_scalar(x, -1), 0), -1); break;
    default:
        total = rs_slice(x, 0, 0, 1);
        for (int64_t row = 1; row < rs_dim(x, 0); row++)
            total = rs_mul(total, rs_slice(x, 0, row, 1));
    }
    return rs_cast(total, rs_dtype_of(input));
}

static rs_tensor *for_all(rs_rank *r, rs_tensor *x)
{
    return rs_expand(rs_reshape(x, RS_SHAPE(1, rs_numel(x))),
                     RS_SHAPE(rs_int(r, "ranks"), rs_numel(x)));
}

static rs_tensor *for_root(rs_rank *r, rs_tensor *x)
{
    rs_tensor *rows = rs_full(r, rs_dtype_of(x), RS_SHAPE(rs_int(r, "ranks"), rs_numel(x)), 0);
    rs_copy_(rs_slice(rows, 0, rs_int(r, "root"), 1), x);
    return rows;
}

static rs_tensor *expected(rs_rank *r, rs_tensor *x)
{
    int64_t ranks = rs_int(r, "ranks"), count = rs_int(r, "count"), block = count / ranks;
    rs_tensor *roots = rs_slice(x, 0, rs_int(r, "root"), 1);
    switch (rs_choice(r, "op")) {
    case ALL_REDUCE: return for_all(r, reduce_rows(r, x));
    case REDUCE: return for_root(r, reduce_rows(r, x));
    case REDUCE_SCATTER: return rs_reshape(reduce_rows(r, x), RS_SHAPE(ranks, block));
    case BROADCAST: return for_all(r, roots);
    case ALL_GATHER: return for_all(r, x);
    case GATHER: return for_root(r, x);
    case SCATTER: return rs_reshape(roots, RS_SHAPE(ranks, block));
    case ALL_TO_ALL:
        return rs_reshape(rs_transpose(rs_reshape(x, RS_SHAPE(ranks, ranks, block)), 0, 1),
                          RS_SHAPE(ranks, count));
    case SEND_RECV:
        return rs_cat(RS_TENSORS(rs_slice(x, 0, ranks - 1, 1), rs_slice(x, 0, 0, ranks - 1)), 0);
    default: return x;
    }
}

static void single(rs_rank *r)
{
    rs_tensor *x =
        draw(r, rs_empty(r, rs_default_dtype(r), RS_SHAPE(rs_int(r, "ranks"), rs_int(r, "count"))));
    while (rs_next_step(r))
        rs_record(r, "output", expected(r, x));
}

static void pass_round_the_ring(rs_rank *r, const void *in, void *out, int64_t count,
                                rs_work **work)
{
    rs_group *world = rs_world_group(r);
    int size = rs_group_size(world), self = rs_group_index(world);
    rs_batch_begin(r);
    rs_bus_send(world, in, count, rs_default_dtype(r), (self + 1) % size, 0, NULL);
    rs_bus_recv(world, out, count, rs_default_dtype(r), (self + size - 1) % size, 0, work);
    rs_batch_end(r);
}

static void call(rs_rank *r, int kind, rs_tensor *x, rs_tensor *y, rs_op op, int root,
                 rs_work **work)
{
    rs_group *world = rs_world_group(r);
    rs_dtype dtype = rs_dtype_of(x);
    int64_t count = rs_numel(x), block = count / rs_group_size(world);
    if (kind == BROADCAST || kind == BARRIER)
        rs_copy_(y, x);
    const void *in = rs_data(x);
    void *out = rs_mutable_data(y);
    switch (kind) {
    case ALL_REDUCE: rs_bus_all_reduce(world, in, out, count, dtype, op, work); break;
    case REDUCE: rs_bus_reduce(world, in, out, count, dtype, op, root, work); break;
    case REDUCE_SCATTER: rs_bus_reduce_scatter(world, in, out, block, dtype, op, work); break;
    case BROADCAST: rs_bus_broadcast(world, out, count, dtype, root, work); break;
    case ALL_GATHER: rs_bus_all_gather(world, in, out, count, dtype, work); break;
    case GATHER: rs_bus_gather(world, in, out, count, dtype, root, work); break;
    case SCATTER: rs_bus_scatter(world, in, out, block, dtype, root, work); break;
    case ALL_TO_ALL: rs_bus_all_to_all(world, in, out, block, dtype, work); break;
    case SEND_RECV: pass_round_the_ring(r, in, out, count, work); break;
    default: rs_bus_barrier(world, work);
    }
}

static void parallel(rs_rank *r)
{
    rs_group *world = rs_world_group(r);
    int kind = rs_choice(r, "op"), root = (int)rs_int(r, "root");
    rs_op op = (rs_op)rs_choice(r, "reduce-op");
    bool async = rs_switch(r, "async");
    int64_t ranks = rs_int(r, "ranks"), count = rs_int(r, "count");
    int64_t received = kind == ALL_GATHER || kind == GATHER        ? count * ranks
                       : kind == REDUCE_SCATTER || kind == SCATTER ? count / ranks
                                                                   : count;
    rs_tensor *x =
        draw(r, rs_as_shard(rs_empty(r, rs_default_dtype(r), RS_SHAPE(1, count)), world, 0));
    rs_tensor *y = rs_as_shard(rs_full(r, rs_default_dtype(r), RS_SHAPE(1, received), 0), world, 0);

    while (rs_next_step(r)) {
        rs_work *work = NULL;
        call(r, kind, x, y, op, root, async ? &work : NULL);
        rs_wait(work);
        rs_record(r, "output", y);
    }
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    int kind = rs_choice(r, "op"), op = rs_choice(r, "reduce-op");
    int64_t ranks = rs_int(r, "ranks");
    if (rs_int(r, "root") >= ranks)
        rs_fail(r, "--root %lld is not one of the %lld ranks", (long long)rs_int(r, "root"),
                (long long)ranks);
    if (kind == REDUCE_SCATTER || kind == SCATTER || kind == ALL_TO_ALL)
        require_multiple(r, "count", "--ranks", ranks);

    /* Only a sum or product rounds. A sum's error scales with its subtotals even if it cancels. */
    bool rounds = kind <= REDUCE_SCATTER && op <= RS_PRODUCT;
    double bound = rounds ? rounding_bound(rs_default_dtype(r), (double)ranks, 0) : 0;
    double subtotal = op == RS_SUM   ? sqrt((double)ranks)
                      : op == RS_AVG ? 1 / sqrt((double)ranks)
                                     : 0;
    rs_compare(s, "parallel", "single", "output", bound,
               bound * subtotal * typical_size(r, "input", 1));
}

RS_SCENARIO(collective, s, "One collective against a plain computation on one rank")
{
    rs_param_choice(s, "op",
                    "all-reduce|reduce|reduce-scatter|broadcast|all-gather|gather|scatter|"
                    "all-to-all|send-recv|barrier",
                    "the collective; send-recv passes round a ring");
    rs_param_int(s, "count", 5040, "elements in each rank's input");
    rs_param_choice(s, "reduce-op", "sum|avg/mean|product/prod|min|max",
                    "how a reduction combines");
    rs_param_int(s, "root", 0, "the root, if the collective has one");
    rs_param_switch(s, "async", false, "post the call and then wait for it");
    rs_limits(s, "count=0..1e10");
    rs_fuzz_ranges(s, "count=0..48|1..600 root=0..8");

    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_prepare(s, prepare);
}
