/* Differentiable collectives: Megatron-LM's f and g (Shoeybi et al. 2019) and their
 * sequence-parallel forms (Korthikanti et al. 2022). Each is a linear map whose backward is its
 * transpose, given that a replicated tensor's gradient is whole on every member. */
#include "mappings.h"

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
} mapping;

static rs_tensor *move(rs_tensor *x, movement how, rs_group *group, int dim)
{
    switch (rs_group_size(group) > 1 ? how : NOTHING) {
    case ALL_REDUCE: {
        rs_tensor *sum = rsi_infer_placement(rsi_converted(x, x->dtype, "all_reduce"), x, -1);
        rs_all_reduce(sum, group, RS_SUM);
        return sum;
    }
    case ALL_REDUCE_IN_PLACE: rs_all_reduce(x, group, RS_SUM); return rs_detach(x);
    case KEEP_OWN_PART: return rsi_own_part(x, group, dim, NULL);
    case ALL_GATHER: return rsi_gather_dim(x, group, dim, NULL);
    case REDUCE_SCATTER: return rsi_reduce_scatter_dim(x, group, dim, NULL, RS_SUM);
    default: return rs_detach(x);
    }
}

static void mapping_backward(rs_node *node, rs_tensor *dy)
{
    const mapping *how = rs_saved_state(node);
    rs_add_grad(node, 0, move(dy, how->backward, how->group, how->dim));
}

static rs_tensor *across(const char *op, rs_tensor *x, rs_group *group, int dim, movement forward,
                         movement backward)
{
    if (!rsi_check_group(op, x, group))
        return NULL;
    mapping how = {group, forward >= KEEP_OWN_PART ? rsi_axis(x, dim, op) : 0, backward};
    if (how.dim < 0)
        return NULL;
    rs_scope_begin(x->rank);
    rs_tensor *y = rs_track(move(x, forward, group, how.dim), op, RS_TENSORS(x), mapping_backward);
    return rs_scope_end(x->rank, rs_save_state(y, &how, sizeof how));
}

/* Each member uses the same x for its own part of the work, so x's gradient is the sum of theirs.
 */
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
