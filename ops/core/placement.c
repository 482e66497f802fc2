/* Placements: which part of a global tensor a handle stands for. */
#include <string.h>

#include "map.h"

static void place_dim(rsi_placement *placement, int dim, int64_t first, int64_t size, bool inferred)
{
    placement->region.offset[dim] = first;
    placement->region.global[dim] = size;
    placement->inferred = (placement->inferred & ~(1U << dim)) | (unsigned)inferred << dim;
    if (placement->gap.dim == dim)
        placement->gap.length = 0;
}

/* The dimension's gap, if it has one. */
static int64_t gap_in(const rsi_placement *placement, int dim)
{
    return placement->gap.dim == dim ? placement->gap.length : 0;
}

/* Passes a gap on to the indices from `first` of a dimension that has just been placed. */
static void pass_gap(rsi_placement *to, int to_dim, const rsi_placement *from, int from_dim,
                     int64_t first)
{
    int64_t length = gap_in(from, from_dim), at = from->gap.at - first;
    if (length && at <= 0) {
        to->region.offset[to_dim] += length;
    } else if (length && at < to->region.extent[to_dim]) {
        to->gap.dim = to_dim;
        to->gap.at = at;
        to->gap.length = length;
    }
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

rs_tensor *rs_as_indices(rs_tensor *x, int dim, const rs_tensor *indices, int64_t size)
{
    const char *op = "as_indices";
    if (!rsi_all_usable(op, RS_TENSORS(x, (rs_tensor *)indices)))
        return NULL;
    int axis = rsi_axis(x, dim, op);
    if (axis < 0)
        return NULL;
    int64_t count = x->shape.dims[axis], gap_at = 0;
    if (rs_dtype_is_float(indices->dtype) || !rsi_same_shape(indices->shape, RS_SHAPE(count)))
        return rsi_refuse(x->rank, "%s: the indices are %s %s, but x needs %" PRId64 " integers",
                          op, rs_dtype_name(indices->dtype), rsi_shape_text(indices->shape).text,
                          count);
    rs_tensor *copy = indices->dtype == RS_I64 ? NULL : rsi_converted(indices, RS_I64, op);
    const int64_t *at = rsi_read(copy ? copy : indices, op);
    if (!at)
        return NULL;
    for (int64_t i = 0; i < count; i++) {
        bool jumps = i > 0 && at[i] != at[i - 1] + 1;
        if (at[i] < 0 || at[i] >= size || (jumps && (gap_at || at[i] <= at[i - 1])))
            return rsi_refuse(x->rank,
                              "%s: the indices must ascend in one or two stretches, within a "
                              "dimension of %" PRId64,
                              op, size);
        gap_at = jumps ? i : gap_at;
    }
    int64_t first = count ? at[0] : 0, length = gap_at ? at[gap_at] - at[gap_at - 1] - 1 : 0;
    rs_release(copy);

    rs_tensor *y = rs_as_slice(x, axis, first, size);
    if (!y || !length)
        return y;
    if (y->placement.gap.length)
        return rsi_refuse(x->rank, "%s: dimension %d has two stretches already", op,
                          y->placement.gap.dim);
    y->placement.gap.dim = axis;
    y->placement.gap.at = gap_at;
    y->placement.gap.length = length;
    return y;
}

rsi_segment rsi_placed_segment_at(const rsi_placement *placement, int64_t local)
{
    const rsi_region *region = &placement->region;
    rsi_segment segment = rsi_segment_at(region, local);
    if (!placement->gap.length)
        return segment;
    int dim = placement->gap.dim, inner_dims = region->ndim - dim - 1;
    int64_t inner = rsi_product(region->extent + dim + 1, inner_dims);
    int64_t to_gap = placement->gap.at * inner - local % (region->extent[dim] * inner);
    if (to_gap > 0)
        segment.count = rsi_min(segment.count, to_gap);
    else
        segment.global += placement->gap.length * rsi_product(region->global + dim + 1, inner_dims);
    return segment;
}

rs_tensor *rsi_box_of(const rs_tensor *x, int which)
{
    const rsi_placement *whole = &x->placement;
    int dim = whole->gap.dim;
    int64_t first = which ? whole->gap.at : 0,
            length = which ? x->shape.dims[dim] - first : whole->gap.at;
    rs_tensor *box = rs_empty(x->rank, x->dtype, rsi_with_dim(x->shape, dim, length));
    rsi_copy_slice(box, 0, x, first, dim, length, false, "record");
    if (!rsi_usable(box))
        return NULL;
    box->placement = (rsi_placement){whole->region, .inferred = whole->inferred};
    box->placement.region.offset[dim] += which ? first + whole->gap.length : 0;
    box->placement.region.extent[dim] = length;
    box->placement.region.count = box->numel;
    return box;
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
    if (whole->placement.gap.length)
        return rsi_refuse(x->rank, "as_flat_piece: the whole has two stretches of a dimension");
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
    pass_gap(&placed, y_dim, &x->placement, x_dim, 0);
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
    if (!rsi_infer_placement(y, x, dim) || x->placement.flat)
        return;
    place_dim(&y->placement, dim, from->offset[dim] + first, from->global[dim], true);
    pass_gap(&y->placement, dim, &x->placement, dim, first);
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

int64_t rs_flat_first(const rs_tensor *x, rs_shape *whole)
{
    x = rsi_live_tensor(x, "flat_first");
    if (whole) {
        *whole = (rs_shape){x ? x->placement.region.ndim : 0, {0}};
        if (x)
            memcpy(whole->dims, x->placement.region.extent, sizeof whole->dims);
    }
    return x && x->placement.flat ? x->placement.region.first : -1;
}

int64_t rs_global_first(const rs_tensor *x, int dim)
{
    int axis = placed_axis(x, dim);
    return axis < 0 ? 0 : rsi_stated_region(x).offset[axis];
}
