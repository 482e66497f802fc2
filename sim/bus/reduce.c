/* Reductions. Each element is reduced once, along the route that order.c gives it, and the result
 * is copied, which is why all members get the same bits. */
#include "reduce.h"

#include <math.h>
#include <string.h>

#include "arithmetic.h"
#include "blocks.h"
#include "order.h"
#include "vectorize.h"
#include "world_state.h"

enum { BLOCK = 1024, TASK_BYTES = 1 << 20, CACHE_BYTES = 16 << 20 };

/* Terms or subtotals, in the accumulator's type. */
typedef union {
    _Alignas(64) float f32[BLOCK];
    double f64[BLOCK];
    int64_t i64[BLOCK];
} block;

typedef struct {
    const rsi_match *match;
    const rsi_call *call;
    rs_order order;
    rs_dtype dtype, wide; /* of the elements and of the accumulator */
    int64_t width, total, per_task;
    bool is_beyond_cache; /* then terms are prefetched, and half blocks keep them arriving */
    bool round_each_hop;
    bool prescales; /* NCCL's avg multiplies each term by `share`, where others divide the sum */
    double share;   /* 1 / size, rounded to the element type */
} reduction;

typedef enum { KEEP_NAN, AS_GLOO, DROP_NAN } nan_rule;

/* In gloo a member passes on its own term unless the subtotal beats it, and a comparison with NaN
 * is false. So a NaN survives only on the last member, and elsewhere hides the terms before it. */
#define COMBINE_FLOATS(total, term)                                                                \
    if (nans == DROP_NAN && (op == RS_MIN || op == RS_MAX))                                        \
        for (int64_t i = 0; i < count; i++)                                                        \
            (total)[i] = (op == RS_MIN ? fmin : fmax)((total)[i], (term)[i]);                      \
    else if (nans == AS_GLOO && op == RS_MIN)                                                      \
        for (int64_t i = 0; i < count; i++)                                                        \
            (total)[i] = (total)[i] < (term)[i] ? (total)[i] : (term)[i];                          \
    else if (nans == AS_GLOO && op == RS_MAX)                                                      \
        for (int64_t i = 0; i < count; i++)                                                        \
            (total)[i] = (total)[i] > (term)[i] ? (total)[i] : (term)[i];                          \
    else if (op == RS_PRODUCT)                                                                     \
        for (int64_t i = 0; i < count; i++)                                                        \
            (total)[i] *= (term)[i];                                                               \
    else if (op == RS_MIN)                                                                         \
        for (int64_t i = 0; i < count; i++)                                                        \
            (total)[i] = (term)[i] < (total)[i] || isnan((term)[i]) ? (term)[i] : (total)[i];      \
    else if (op == RS_MAX)                                                                         \
        for (int64_t i = 0; i < count; i++)                                                        \
            (total)[i] = (term)[i] > (total)[i] || isnan((term)[i]) ? (term)[i] : (total)[i];      \
    else                                                                                           \
        for (int64_t i = 0; i < count; i++)                                                        \
        (total)[i] += (term)[i]

RSI_VECTORIZED static void combine_f32(float *restrict total, const float *restrict term, rs_op op,
                                       nan_rule nans, int64_t count)
{
    COMBINE_FLOATS(total, term);
}

RSI_VECTORIZED static void combine_f64(double *restrict total, const double *restrict term,
                                       rs_op op, nan_rule nans, int64_t count)
{
    COMBINE_FLOATS(total, term);
}

static int64_t combine_integers(int64_t a, int64_t b, rs_op op)
{
    switch (op) {
    case RS_PRODUCT: return (int64_t)((uint64_t)a * (uint64_t)b);
    case RS_MIN: return rsi_min(a, b);
    case RS_MAX: return rsi_max(a, b);
    case RS_BAND: return a & b;
    case RS_BOR: return a | b;
    case RS_BXOR: return a ^ b;
    default: return (int64_t)((uint64_t)a + (uint64_t)b);
    }
}

/* gloo, and NCCL's ring and tree, round to the element type after every term. */
static void round_to_dtype(const reduction *job, block *values, int64_t count)
{
    block narrow;
    if (job->round_each_hop && job->dtype != job->wide) {
        rs_convert(&narrow, job->dtype, values, job->wide, count);
        rs_convert(values, job->wide, &narrow, job->dtype, count);
    }
}

static void hop(const reduction *job, block *total, const void *term, int64_t count)
{
    rs_op op = job->call->is.op;
    nan_rule nans = job->call->is.notes.manner.backend == RSI_NCCL ? DROP_NAN
                    : job->order == RS_ORDER_GLOO                  ? AS_GLOO
                                                                   : KEEP_NAN;
    if (job->wide == RS_F32)
        combine_f32(total->f32, term, op, nans, count);
    else if (job->wide == RS_F64)
        combine_f64(total->f64, term, op, nans, count);
    else
        for (int64_t i = 0; i < count; i++)
            total->i64[i] = combine_integers(total->i64[i], ((const int64_t *)term)[i], op);
    round_to_dtype(job, total, count);
}

static const void *read_term(const reduction *job, int member, int64_t at, int64_t count)
{
    const char *values = job->match->calls[member].source + at * job->width;
    if (job->is_beyond_cache)
        rsi_prefetch(values + 2 * count * job->width, count * job->width);
    return values;
}

RSI_VECTORIZED static void load_term(const reduction *job, block *term, int member, int64_t at,
                                     int64_t count)
{
    const void *values = read_term(job, member, at, count);
    if (job->dtype != job->wide || !job->prescales) {
        rs_convert(term, job->wide, values, job->dtype, count);
        values = term;
    }
    if (!job->prescales)
        return;
    double share = job->share;
    if (job->wide == RS_F64)
        for (int64_t i = 0; i < count; i++)
            term->f64[i] = ((const double *)values)[i] * share;
    else
        for (int64_t i = 0; i < count; i++)
            term->f32[i] = ((const float *)values)[i] * (float)share;
    round_to_dtype(job, term, count);
}

static void reduce_chain(const reduction *job, block *total, rsi_route route, int64_t at,
                         int64_t count)
{
    int size = job->match->size, member = route.first;
    bool as_stored = job->dtype == job->wide && !job->prescales;
    block term;
    load_term(job, total, member, at, count);
    for (int hops = 1; hops < size; hops++) {
        member = (member + route.direction + size) % size;
        if (!as_stored)
            load_term(job, &term, member, at, count);
        hop(job, total, as_stored ? read_term(job, member, at, count) : &term, count);
    }
}

static void reduce_subtree(const reduction *job, block *total, int tree, int node, int64_t at,
                           int64_t count)
{
    int size = job->match->size, children[2];
    int child_count = rsi_tree_children(node, size, children);
    load_term(job, total, rsi_tree_member(tree, node, size), at, count);
    for (int i = 0; i < child_count; i++) {
        block subtotal;
        reduce_subtree(job, &subtotal, tree, children[i], at, count);
        hop(job, total, &subtotal, count);
    }
}

static void divide_by_size(const reduction *job, block *total, int64_t count)
{
    int size = job->match->size;
    for (int64_t i = 0; i < count; i++) {
        if (job->wide == RS_F32)
            total->f32[i] /= (float)size;
        else if (job->wide == RS_F64)
            total->f64[i] /= size;
        else
            total->i64[i] /= size;
    }
}

static void write_result(const reduction *job, const void *result, int64_t at, int64_t count)
{
    const rsi_call *calls = job->match->calls;
    int first = 0, last = job->match->size - 1;
    if (job->call->is.kind == RSI_REDUCE)
        first = last = job->call->is.root;
    if (job->call->is.kind == RSI_REDUCE_SCATTER) {
        first = last = rsi_block_of(job->call, at);
        at -= rsi_block_start(job->call, job->call->offsets, first);
    }
    for (int i = first; i <= last; i++)
        memcpy(calls[i].target + at * job->width, result, (size_t)(count * job->width));
}

static void reduce_range(void *arg, int64_t task, void *scratch)
{
    const reduction *job = arg;
    const rsi_call *call = job->call;
    int64_t end = rsi_min((task + 1) * job->per_task, job->total);
    for (int64_t at = task * job->per_task, count; at < end; at += count) {
        rsi_route route = rsi_route_of(call, job->order, at);
        count = rsi_min(job->is_beyond_cache ? BLOCK / 2 : BLOCK, rsi_min(end, route.end) - at);
        if (call->is.kind == RSI_REDUCE_SCATTER) {
            int64_t block_end = rsi_block_start(call, call->offsets, rsi_block_of(call, at) + 1);
            count = rsi_min(count, block_end - at);
        }

        block total, narrow;
        if (route.tree)
            reduce_subtree(job, &total, route.tree, 0, at, count);
        else
            reduce_chain(job, &total, route, at, count);
        if (call->is.op == RS_AVG && !job->prescales)
            divide_by_size(job, &total, count);
        if (job->dtype != job->wide)
            rs_convert(&narrow, job->dtype, &total, job->wide, count);
        write_result(job, job->dtype != job->wide ? &narrow : &total, at, count);
    }
}

void rsi_reduce(rs_rank *rank, const rsi_match *match)
{
    const rs_world *world = rank->world;
    const rsi_call *call = &match->calls[0];
    rs_dtype dtype = call->is.dtype;
    bool is_float = rs_dtype_is_float(dtype), each_hop = world->rounding == RS_ROUND_HOP;
    reduction job = {
        .match = match,
        .call = call,
        .order = is_float ? world->order : RS_ORDER_RANK,
        .dtype = dtype,
        .wide = !is_float                      ? RS_I64
                : dtype == RS_F32 && !each_hop ? RS_F64
                                               : rs_dtype_wide(dtype),
        .width = rs_dtype_size(dtype),
        .total = call->in_bytes / rs_dtype_size(dtype),
        .is_beyond_cache = call->in_bytes > CACHE_BYTES / match->size,
        .round_each_hop = is_float && each_hop,
    };
    job.per_task = rsi_round_up(rsi_ceil_div(TASK_BYTES, job.width * match->size), BLOCK);

    job.prescales = call->is.op == RS_AVG && job.round_each_hop &&
                    (job.order == RS_ORDER_RING || job.order == RS_ORDER_TREE);
    if (job.prescales) { /* the share is rounded too: in bf16, 1/3 is 0.2% too large */
        double share = 1.0 / match->size, rounded;
        rs_convert(&rounded, dtype, &share, RS_F64, 1);
        rs_convert(&job.share, RS_F64, &rounded, dtype, 1);
    }
    rs_parallel_for(rank, rsi_ceil_div(job.total, job.per_task), 0, reduce_range, &job);
}
