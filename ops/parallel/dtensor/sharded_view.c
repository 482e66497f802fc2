/* Reshaping a sharded tensor. It is free when each rank's elements form a shard of the new shape
 * too; otherwise the tensor is gathered first. The two rules differ in when they see that it is
 * free. On two ranks:
 *
 *     from         to       ColossalAI   DTensor
 *     4x4  S0      4x2x2    S0           S0
 *     4x4  S0      16       gathers      S0
 *     4x4  S-1     2x2x4    S2           S2
 *     4x4  S1      2x2x4    gathers      S2
 *     4x4  S1      16       gathers      gathers
 *     5x4  S0      20       gathers      refused
 */
#include "layout.h"

enum { GATHERS = -1 };

/* ColossalAI 0.3.0's, except that uneven shards, which it refuses, work. */
static int colossal_rule(rs_shape from, int dim, bool as_last, int parts, rs_shape to)
{
    if (to.ndim == 0 || parts == 1) /* a single part counts as replicated */
        return GATHERS;
    int kept = as_last ? to.ndim - 1 : 0;
    return (as_last || dim == 0) && to.dims[kept] == from.dims[dim] ? kept : GATHERS;
}

/* The shortest stretches of old and new dimensions that have the same number of elements: one of
 * DTensor's view groups. */
typedef struct {
    int old_first, old_end, new_first, new_end;
} dim_group;

static dim_group group_around(rs_shape from, int dim, rs_shape to)
{
    dim_group g = {0};
    while (g.old_end <= dim) {
        g = (dim_group){g.old_end, g.old_end, g.new_end, g.new_end};
        int64_t old_size = from.dims[g.old_end],
                new_size = g.new_end < to.ndim ? to.dims[g.new_end] : 0;
        /* A dimension of size 1 without a partner is dropped or added on its own. */
        g.old_end += old_size == 1 || new_size != 1;
        g.new_end += old_size != 1 || new_size == 1;
        while (old_size > 1 && new_size > 1 && old_size != new_size) {
            if (old_size < new_size)
                old_size *= from.dims[g.old_end++];
            else
                new_size *= to.dims[g.new_end++];
        }
    }
    return g;
}

/* A cut dimension that does not lead its group becomes a strided shard in DTensor. Here it is
 * gathered: the values are the same, for an all-gather that DTensor does not make. */
static int dtensor_rule(rs_rank *rank, rs_shape from, int dim, int parts, rs_shape to)
{
    dim_group g = group_around(from, dim, to);
    int old_count = g.old_end - g.old_first, new_count = g.new_end - g.new_first;
    bool leads = dim == g.old_first;
    int64_t uneven = 0;
    if (old_count > 1 && dim + 1 < g.old_end && from.dims[dim] % parts)
        uneven = from.dims[dim];
    else if (leads && new_count > 1 && to.dims[g.new_first] % parts)
        uneven = to.dims[g.new_first];

    if (new_count == 0 && parts > 1)
        rsi_refuse(rank, "view: %s to %s drops dimension %d, which is sharded",
                   rsi_shape_text(from).text, rsi_shape_text(to).text, dim);
    if (uneven)
        rsi_refuse(rank,
                   "view: %s to %s with dimension %d sharded needs %d ranks to divide %" PRId64,
                   rsi_shape_text(from).text, rsi_shape_text(to).text, dim, parts, uneven);
    return leads && new_count > 0 && !uneven ? g.new_first : GATHERS;
}

static bool check_rule(rs_rank *rank, rs_view_rule rule)
{
    return (unsigned)rule <= RS_VIEW_DTENSOR || rsi_refuse(rank, "view: the rule is unknown");
}

int rs_dim_after_view(rs_rank *rank, rs_shape from, int dim, int parts, rs_shape to,
                      rs_view_rule rule)
{
    bool has_dim =
        from.ndim >= 1 && from.ndim <= RS_MAX_DIMS && dim >= -from.ndim && dim < from.ndim;
    int64_t numel = has_dim ? rsi_product(from.dims, from.ndim) : -1;
    if (numel < 0 || parts < 1) {
        rsi_refuse(rank, "view: %s cannot be cut into %d along dimension %d",
                   rsi_shape_text(from).text, parts, dim);
        return GATHERS;
    }
    if (!check_rule(rank, rule) || !rsi_resolve_shape(rank, &to, numel, "view") || numel == 0)
        return GATHERS;
    int axis = dim < 0 ? dim + from.ndim : dim;
    return rule == RS_VIEW_COLOSSAL ? colossal_rule(from, axis, dim == -1, parts, to)
                                    : dtensor_rule(rank, from, axis, parts, to);
}

/* Into how many parts the mesh cuts `dim`, or with -1, the whole tensor. */
static int parts_of(const rs_sharded *x, int dim)
{
    int parts = 1;
    for (int i = 0; i < x->layout.count; i++)
        if (x->layout.along[i].kind == RSI_SHARD && (dim < 0 || x->layout.along[i].dim == dim))
            parts *= rs_group_size(rs_mesh_axis(x->mesh, i));
    return parts;
}

static bool is_written_last(const rs_sharded *x, int dim)
{
    for (int i = 0; i < x->layout.count; i++)
        if (x->layout.along[i].kind == RSI_SHARD && x->layout.along[i].dim == dim &&
            !x->layout.along[i].as_last)
            return false;
    return true;
}

rs_sharded *rs_view(rs_sharded *x, rs_shape shape, rs_view_rule rule)
{
    x = rsi_live_sharded(x, "view");
    rs_rank *rank = x ? x->local->rank : NULL;
    if (!x || !check_rule(rank, rule) ||
        !rsi_resolve_shape(rank, &shape, rsi_product(x->shape.dims, x->shape.ndim), "view"))
        return NULL;
    rsi_layout before = x->layout, after = x->layout;
    for (int i = 0; i < x->layout.count; i++) {
        int dim = x->layout.along[i].dim;
        if (x->layout.along[i].kind != RSI_SHARD)
            continue;
        after.along[i].dim = rs_dim_after_view(rank, x->shape, is_written_last(x, dim) ? -1 : dim,
                                               parts_of(x, dim), shape, rule);
        bool cut_elsewhere = rule == RS_VIEW_COLOSSAL && parts_of(x, dim) != parts_of(x, -1);
        if (after.along[i].dim == GATHERS || cut_elsewhere)
            before.along[i] = after.along[i] = (rsi_mesh_placement){RSI_REPLICATE};
        after.along[i].as_last &= after.along[i].dim == shape.ndim - 1;
    }
    rs_tensor *local = rs_reshape(rsi_lay_out(x, &before), rsi_local_shape(x->mesh, &after, shape));
    return rsi_sharded_new(local, x->mesh, &after, shape);
}
