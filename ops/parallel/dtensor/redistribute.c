/* Changing a sharded tensor's layout, one mesh dimension at a time.
 *
 *     from \ to    Replicate     Shard            Partial
 *     Replicate    -             keep own chunk   local
 *     Shard        all-gather    all-to-all       local
 *     Partial      all-reduce    reduce-scatter   -
 *
 * Backward makes the opposite move, with Replicate in place of Partial: every term of a sum has the
 * whole sum's gradient. Collectives along different mesh dimensions are never merged. */
#include <math.h>

#include "layout.h"

typedef struct {
    rsi_mesh_placement placement;
    int64_t length; /* of the dimension that a shard cuts, before this cut */
} side;

typedef struct {
    rs_group *group;
    side from, to;
} transition;

static const int64_t *chunk_sizes(const rs_group *group, side cut)
{
    int64_t *sizes = rsi_per_member(group);
    for (int i = 0; sizes && i < rs_group_size(group); i++)
        sizes[i] = rsi_chunk(cut.length, rs_group_size(group), i).length;
    return sizes;
}

static rs_tensor *all_to_all(rs_tensor *x, transition t)
{
    int old_dim = t.from.placement.dim, new_dim = t.to.placement.dim,
        members = rs_group_size(t.group);
    const int64_t *old_sizes = chunk_sizes(t.group, t.from),
                  *new_sizes = chunk_sizes(t.group, t.to);
    int64_t *sent = rsi_per_member(t.group), *received = rsi_per_member(t.group);
    if (!old_sizes || !new_sizes || !received)
        return NULL;
    rs_shape shape =
        rsi_with_dim(rsi_with_dim(x->shape, new_dim, new_sizes[rs_group_index(t.group)]), old_dim,
                     t.from.length);
    rsi_fold3 fold = rsi_around(shape, old_dim);
    for (int i = 0; i < members; i++)
        received[i] = fold.outer * old_sizes[i] * fold.inner;

    const void *in = rsi_read(rsi_pack_parts(x, t.group, new_dim, new_sizes, sent), "all_to_all");
    rs_tensor *blocks = rs_empty(x->rank, x->dtype, shape), *y = rs_empty(x->rank, x->dtype, shape);
    rs_bus_all_to_all_v(t.group, in, rsi_write(blocks, "all_to_all"), sent, received, x->dtype,
                        NULL);
    for (int64_t i = 0, first = 0; i < members; first += old_sizes[i++]) {
        rs_tensor *block = rsi_view(blocks, fold.outer * first * fold.inner,
                                    rsi_with_dim(shape, old_dim, old_sizes[i]));
        rsi_copy_slice(y, first, block, 0, old_dim, old_sizes[i], false, "all_to_all");
    }
    return y;
}

/* A member's term is its own data where it has some, and elsewhere changes nothing. */
static rs_tensor *to_term(rs_tensor *x, transition t)
{
    rs_op op = t.to.placement.op;
    double neutral = op == RS_PRODUCT ? 1 : op == RS_MIN ? INFINITY : op == RS_MAX ? -INFINITY : 0;
    int members = rs_group_size(t.group), self = rs_group_index(t.group),
        dim = t.from.placement.dim;
    if (t.from.placement.kind == RSI_REPLICATE)
        return self == 0 || (op != RS_SUM && op != RS_PRODUCT)
                   ? rs_detach(x)
                   : rs_full(x->rank, x->dtype, x->shape, neutral);
    rs_tensor *term =
        rs_full(x->rank, x->dtype, rsi_with_dim(x->shape, dim, t.from.length), neutral);
    rsi_copy_slice(term, rsi_chunk(t.from.length, members, self).first, x, 0, dim,
                   x->shape.dims[dim], false, "redistribute");
    return op == RS_AVG ? rs_mul_scalar_(term, members) : term;
}

static bool same_placement(rsi_mesh_placement a, rsi_mesh_placement b)
{
    return a.kind == b.kind && (a.kind != RSI_SHARD || a.dim == b.dim) &&
           (a.kind != RSI_PARTIAL || a.op == b.op);
}

static rs_tensor *move(rs_tensor *x, transition t)
{
    rsi_mesh_placement from = t.from.placement, to = t.to.placement;
    if (same_placement(from, to))
        return rs_detach(x);
    if (to.kind == RSI_PARTIAL)
        return to_term(x, t);
    if (from.kind == RSI_SHARD)
        return to.kind == RSI_SHARD
                   ? all_to_all(x, t)
                   : rsi_gather_dim(x, t.group, from.dim, chunk_sizes(t.group, t.from));
    if (from.kind == RSI_REPLICATE)
        return rsi_own_part(x, t.group, to.dim, chunk_sizes(t.group, t.to));
    if (to.kind == RSI_SHARD)
        return rsi_reduce_scatter_dim(x, t.group, to.dim, chunk_sizes(t.group, t.to), from.op);
    rs_tensor *whole = rsi_converted(x, x->dtype, "redistribute");
    rs_all_reduce(whole, t.group, from.op);
    return whole;
}

static side gradient_side(side of)
{
    return of.placement.kind == RSI_PARTIAL ? (side){{RSI_REPLICATE}} : of;
}

static void transition_backward(rs_node *node, rs_tensor *dy)
{
    const transition *t = rs_saved_state(node);
    rs_add_grad(node, 0,
                move(dy, (transition){t->group, gradient_side(t->to), gradient_side(t->from)}));
}

static side side_of(const rs_sharded *x, int mesh_dim, rsi_mesh_placement placement)
{
    if (placement.kind != RSI_SHARD)
        return (side){placement};
    return (side){placement,
                  rsi_own_stretch(x->mesh, &x->layout, mesh_dim, x->shape, placement.dim).length};
}

/* No later mesh dimension may be cutting a tensor dimension that this one leaves or enters. */
static void change(rs_sharded *x, int mesh_dim, rsi_mesh_placement placement)
{
    transition t = {rs_mesh_axis(x->mesh, mesh_dim),
                    side_of(x, mesh_dim, x->layout.along[mesh_dim]),
                    side_of(x, mesh_dim, placement)};
    x->layout.along[mesh_dim] = placement;
    if (!x->local || rs_group_size(t.group) == 1 || same_placement(t.from.placement, placement))
        return;
    rs_tensor *y =
        rs_track(move(x->local, t), "redistribute", RS_TENSORS(x->local), transition_backward);
    x->local = rs_save_state(y, &t, sizeof t);
}

static bool cuts(rsi_mesh_placement placement, int dim)
{
    return placement.kind == RSI_SHARD && placement.dim == dim;
}

/* Whether the mesh dimensions before this one already cut its target's dimension as they will. */
static bool outer_cuts_settled(const rs_sharded *x, const rsi_layout *target, int mesh_dim)
{
    for (int i = 0; i < mesh_dim && target->along[mesh_dim].kind == RSI_SHARD; i++) {
        int dim = target->along[mesh_dim].dim;
        if (rs_group_size(rs_mesh_axis(x->mesh, i)) > 1 &&
            cuts(x->layout.along[i], dim) != cuts(target->along[i], dim))
            return false;
    }
    return true;
}

static void go_to(rs_sharded *x, const rsi_layout *target)
{
    /* Nested cuts come apart from the inside, and are made from the outside. So "S0,S0" to
     * "R,S0" gathers along both. */
    for (int i = target->count - 1; i >= 0; i--) {
        if (outer_cuts_settled(x, target, i))
            change(x, i, target->along[i]);
        else if (x->layout.along[i].kind == RSI_SHARD)
            change(x, i, (rsi_mesh_placement){RSI_REPLICATE});
    }
    for (int i = 0; i < target->count; i++)
        change(x, i, target->along[i]);
}

static bool brings_other_reduction(const rsi_layout *from, const rsi_layout *to)
{
    for (int i = 0; i < from->count; i++)
        for (int j = 0; j < to->count; j++)
            if (from->along[i].kind == RSI_PARTIAL && to->along[j].kind == RSI_PARTIAL &&
                from->along[i].op != to->along[j].op)
                return true;
    return false;
}

rs_tensor *rsi_lay_out(const rs_sharded *x, const rsi_layout *target)
{
    rs_sharded now = *x;
    rs_scope_begin(x->local->rank);
    /* Two kinds of reduction do not commute, so one must end before the other begins. */
    if (brings_other_reduction(&x->layout, target)) {
        rsi_layout reduced = x->layout;
        for (int i = 0; i < target->count; i++)
            if (reduced.along[i].kind == RSI_PARTIAL)
                reduced.along[i] = target->along[i].kind == RSI_SHARD
                                       ? target->along[i]
                                       : (rsi_mesh_placement){RSI_REPLICATE};
        go_to(&now, &reduced);
    }
    go_to(&now, target);
    return rs_scope_end(x->local->rank, now.local);
}

rs_sharded *rs_redistribute(rs_sharded *x, const char *layout)
{
    rsi_layout target;
    if (!rsi_live_sharded(x, "redistribute") ||
        !rsi_read_layout(&target, layout, x->local->rank, x->mesh, x->shape))
        return NULL;
    return rsi_sharded_new(rsi_lay_out(x, &target), x->mesh, &target, x->shape);
}
