/* Placements: which part of a global tensor a handle stands for. */
#include "tensor.h"

static void place_dim(rsi_placement *placement, int dim, int64_t first, int64_t size, bool inferred)
{
    placement->region.offset[dim] = first;
    placement->region.global[dim] = size;
    placement->inferred = (placement->inferred & ~(1U << dim)) | (unsigned)inferred << dim;
}

rs_tensor *rs_as_slice(rs_tensor *x, int dim, int64_t first, int64_t size)
{
    int axis = rsi_axis(x, dim, "as_slice");
    if (axis < 0)
        return NULL;
    if (x->placement.flat)
        return rsi_refuse(x->rank, "as_slice: a flat piece cannot be placed again");
    if (first < 0 || size < 0 || x->shape.dims[axis] > size - first)
        return rsi_refuse(x->rank,
                          "as_slice: %" PRId64 " indices from %" PRId64
                          " do not lie in a dimension of %" PRId64,
                          x->shape.dims[axis], first, size);
    rs_tensor *y = rsi_alias(x);
    if (!y)
        return NULL;
    const rsi_region *region = &y->placement.region;
    place_dim(&y->placement, axis, first, size, false);
    if (rsi_product(region->global, region->ndim) < 0)
        return rsi_refuse(x->rank, "the global shape %s has more than 2^48 elements",
                          rsi_dims_text(region->global, region->ndim).text);
    return y;
}

rs_tensor *rs_as_shard(rs_tensor *x, rs_group *group, int dim)
{
    int axis = rsi_axis(x, dim, "as_shard");
    if (axis < 0)
        return NULL;
    int64_t part = x->shape.dims[axis];
    return rs_as_slice(x, axis, part * rs_group_index(group), part * rs_group_size(group));
}

rs_tensor *rs_as_partial(rs_tensor *x, rs_group *group, rs_op op)
{
    rs_tensor *y = rsi_alias(rsi_live_tensor(x, "as_partial"));
    if (!y || rs_group_size(group) == 1)
        return y;
    rsi_region *region = &y->placement.region;
    if ((unsigned)op > RS_MAX || (region->terms > 1 && region->op != op))
        return rsi_refuse(x->rank, "as_partial: %s cannot reduce this tensor", rsi_op_name(op));
    if ((int64_t)region->terms * rs_group_size(group) > RS_MAX_RANKS)
        return rsi_refuse(x->rank, "as_partial: there are more terms than a world has ranks");
    region->term = region->term * rs_group_size(group) + rs_group_index(group);
    region->terms *= rs_group_size(group);
    region->op = op;
    return y;
}

rs_tensor *rs_as_flat_piece(rs_tensor *x, const rs_tensor *whole, int64_t first)
{
    if (!rsi_all_usable("as_flat_piece", RS_TENSORS(x, (rs_tensor *)whole)))
        return NULL;
    if (x->shape.ndim != 1 || first < 0 || x->numel > whole->numel - first)
        return rsi_refuse(x->rank, "as_flat_piece: %s from element %" PRId64 " is no stretch of %s",
                          rsi_shape_text(x->shape).text, first, rsi_shape_text(whole->shape).text);
    rs_tensor *y = rsi_alias(x);
    if (!y)
        return NULL;
    y->placement = (rsi_placement){rsi_stated_region(whole), .flat = true};
    y->placement.region.first += first;
    y->placement.region.count = x->numel;
    return y;
}

void rsi_infer_dim(rs_tensor *y, int y_dim, const rs_tensor *x, int x_dim)
{
    if (!y || !x || x->placement.flat || y->placement.flat ||
        y->shape.dims[y_dim] != x->shape.dims[x_dim])
        return;
    const rsi_region *from = &x->placement.region;
    rsi_placement placed = y->placement;
    place_dim(&placed, y_dim, from->offset[x_dim], from->global[x_dim], true);
    if (from->global[x_dim] != from->extent[x_dim] &&
        rsi_product(placed.region.global, placed.region.ndim) >= 0)
        y->placement = placed;
}

rs_tensor *rsi_infer_placement(rs_tensor *y, const rs_tensor *x, int except)
{
    for (int dim = 0; y && x && dim < y->shape.ndim && dim < x->shape.ndim; dim++)
        if (dim != except)
            rsi_infer_dim(y, dim, x, dim);
    return y;
}

void rsi_infer_slice(rs_tensor *y, const rs_tensor *x, int dim, int64_t first)
{
    const rsi_region *from = &x->placement.region;
    if (rsi_infer_placement(y, x, dim) && !x->placement.flat)
        place_dim(&y->placement, dim, from->offset[dim] + first, from->global[dim], true);
}

rsi_region rsi_stated_region(const rs_tensor *x)
{
    rsi_placement stated = x->placement;
    for (int dim = 0; dim < stated.region.ndim; dim++)
        if (stated.inferred >> dim & 1)
            place_dim(&stated, dim, 0, stated.region.extent[dim], false);
    return stated.region;
}

static int placed_axis(const rs_tensor *x, int dim)
{
    if (rsi_live_tensor(x, "global_dim") && x->placement.flat)
        rsi_refuse(x->rank, "a flat piece has no place along a dimension");
    return rsi_axis(x, dim, "global_dim");
}

int64_t rs_global_dim(const rs_tensor *x, int dim)
{
    int axis = placed_axis(x, dim);
    return axis < 0 ? 0 : rsi_stated_region(x).global[axis];
}

int64_t rs_global_first(const rs_tensor *x, int dim)
{
    int axis = placed_axis(x, dim);
    return axis < 0 ? 0 : rsi_stated_region(x).offset[axis];
}
