/* Differentiable collectives: Megatron-LM's f and g (Shoeybi et al. 2019) and their
 * sequence-parallel forms (Korthikanti et al. 2022). Each is a linear map whose backward is its
 * transpose, given that a replicated tensor's gradient is whole on every member. */
#include "mappings.h"

#include <string.h>

#include "exchange.h"

typedef enum {
    NOTHING,
    ALL_REDUCE,
    ALL_REDUCE_IN_PLACE,
    KEEP_OWN_PART,
    ALL_GATHER,
    REDUCE_SCATTER
} movement;

typedef struct {
    rs_group *group;
    int dim;
    movement backward;
    bool uneven;
    int64_t sizes[]; /* of the members' parts, if uneven */
} mapping;

static rs_tensor *move(rs_tensor *x, movement how, const mapping *along)
{
    rs_group *group = along->group;
    int dim = along->dim;
    const int64_t *sizes = along->uneven ? along->sizes : NULL;
    switch (rs_group_size(group) > 1 ? how : NOTHING) {
    case ALL_REDUCE: {
        rs_tensor *sum = rsi_infer_placement(rsi_converted(x, x->dtype, "all_reduce"), x, -1);
        rs_all_reduce(sum, group, RS_SUM);
        return sum;
    }
    case ALL_REDUCE_IN_PLACE: rs_all_reduce(x, group, RS_SUM); return rs_detach(x);
    case KEEP_OWN_PART: return rsi_own_part(x, group, dim, sizes);
    case ALL_GATHER: return rsi_gather_dim(x, group, dim, sizes);
    case REDUCE_SCATTER: return rsi_reduce_scatter_dim(x, group, dim, sizes, RS_SUM);
    default: return rs_detach(x);
    }
}

static void mapping_backward(rs_node *node, rs_tensor *dy)
{
    const mapping *how = rs_saved_state(node);
    rs_add_grad(node, 0, move(dy, how->backward, how));
}

/* `sizes` is NULL for equal parts. */
static rs_tensor *in_parts(const char *op, rs_tensor *x, rs_group *group, int dim,
                           const int64_t *sizes, movement forward, movement backward)
{
    if (!rsi_check_group(op, x, group))
        return NULL;
    dim = forward >= KEEP_OWN_PART ? rsi_axis(x, dim, op) : 0;
    size_t sizes_bytes = sizes ? (size_t)rs_group_size(group) * sizeof *sizes : 0;
    int64_t bytes = (int64_t)(sizeof(mapping) + sizes_bytes);
    rs_scope_begin(x->rank);
    mapping *how = rs_scope_alloc(x->rank, bytes);
    if (!how)
        return rs_scope_end(x->rank, NULL);
    *how = (mapping){group, dim, backward, .uneven = sizes != NULL};
    if (sizes)
        memcpy(how->sizes, sizes, sizes_bytes);
    rs_tensor *y = rs_track(move(x, forward, how), op, RS_TENSORS(x), mapping_backward);
    return rs_scope_end(x->rank, rs_save_state(y, how, bytes));
}

static rs_tensor *across(const char *op, rs_tensor *x, rs_group *group, int dim, movement forward,
                         movement backward)
{
    return in_parts(op, x, group, dim, NULL, forward, backward);
}

/* Each member uses the same x for its own part of the work, so dx is the sum of theirs. */
rs_tensor *rs_copy_across(rs_tensor *x, rs_group *group)
{
    return across("copy_across", x, group, 0, NOTHING, ALL_REDUCE);
}

/* Each member holds one term of the sum, so each term gets the whole gradient. */
rs_tensor *rs_sum_across(rs_tensor *x, rs_group *group)
{
    return across("sum_across", x, group, 0, ALL_REDUCE, NOTHING);
}

rs_tensor *rs_split_across(rs_tensor *x, rs_group *group, int dim)
{
    return across("split_across", x, group, dim, KEEP_OWN_PART, ALL_GATHER);
}

/* For when all members go on to do the same thing with the result. */
rs_tensor *rs_gather_across(rs_tensor *x, rs_group *group, int dim)
{
    return across("gather_across", x, group, dim, ALL_GATHER, KEEP_OWN_PART);
}

rs_tensor *rs_sum_scatter_across(rs_tensor *x, rs_group *group, int dim)
{
    return across("sum_scatter_across", x, group, dim, REDUCE_SCATTER, ALL_GATHER);
}

/* For when each member goes on to its own part of the work. */
rs_tensor *rs_gather_sum_across(rs_tensor *x, rs_group *group, int dim)
{
    return across("gather_sum_across", x, group, dim, ALL_GATHER, REDUCE_SCATTER);
}

rs_tensor *rsi_sum_across_(const char *op, rs_tensor *term, rs_group *group)
{
    return across(op, term, group, 0, ALL_REDUCE_IN_PLACE, NOTHING);
}

void rsi_copy_across_backward(rs_node *node, int input, rs_tensor *term, rs_group *group)
{
    rs_work *sum = rs_group_size(group) > 1 ? rs_all_reduce_async(term, group, RS_SUM) : NULL;
    rs_add_grad_async(node, input, term, sum);
}

/* ---- With uneven parts ---- */

static rs_tensor *unevenly(const char *op, rs_tensor *x, rs_group *group, int dim,
                           const int64_t *sizes, movement forward, movement backward)
{
    int64_t total = rsi_check_group(op, x, group) ? rsi_total_size(op, group, sizes) : -1;
    if (total < 0 || rsi_axis(x, dim, op) < 0)
        return NULL;
    bool gathers = forward == ALL_GATHER;
    int64_t needed = gathers ? sizes[rs_group_index(group)] : total;
    if (rs_dim(x, dim) != needed)
        return rsi_refuse(x->rank, "%s: x is %s, but in dimension %d %s %" PRId64, op,
                          rsi_shape_text(x->shape).text, dim,
                          gathers ? "this member's size is" : "the sizes add up to", needed);
    return in_parts(op, x, group, dim, sizes, forward, backward);
}

rs_tensor *rs_split_across_v(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes)
{
    return unevenly("split_across_v", x, group, dim, sizes, KEEP_OWN_PART, ALL_GATHER);
}

rs_tensor *rs_gather_across_v(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes)
{
    return unevenly("gather_across_v", x, group, dim, sizes, ALL_GATHER, KEEP_OWN_PART);
}

rs_tensor *rs_sum_scatter_across_v(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes)
{
    return unevenly("sum_scatter_across_v", x, group, dim, sizes, REDUCE_SCATTER, ALL_GATHER);
}

rs_tensor *rs_gather_sum_across_v(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes)
{
    return unevenly("gather_sum_across_v", x, group, dim, sizes, ALL_GATHER, REDUCE_SCATTER);
}
