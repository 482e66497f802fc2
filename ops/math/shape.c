/* Ops that move elements without changing them. */
#include <string.h>

#include "math_internal.h"

bool rsi_resolve_shape(rs_rank *rank, rs_shape *shape, int64_t numel, const char *op)
{
    if (shape->ndim < 0 || shape->ndim > RS_MAX_DIMS)
        return rsi_refuse(rank, "%s: a shape has 0 to %d dimensions", op, RS_MAX_DIMS);
    rsi_phrase asked = rsi_shape_text(*shape);
    int open = -1, open_count = 0;
    for (int dim = 0; dim < shape->ndim; dim++) {
        if (shape->dims[dim] < -1)
            return rsi_refuse(rank, "%s: invalid dimension %" PRId64 " in %s", op, shape->dims[dim],
                              asked.text);
        open = shape->dims[dim] == -1 ? dim : open;
        open_count += shape->dims[dim] == -1;
    }
    if (open_count > 1)
        return rsi_refuse(rank, "%s: only one size may be inferred in %s", op, asked.text);

    rs_shape known = open < 0 ? *shape : rsi_with_dim(*shape, open, 1);
    int64_t product = rsi_product(known.dims, known.ndim);
    if (open >= 0 && product == 0)
        return rsi_refuse(rank, "%s: -1 cannot be inferred beside a 0 in %s", op, asked.text);
    if (product < 0 || (open < 0 ? product != numel : numel % product != 0))
        return rsi_refuse(rank, "%s: the shape %s is invalid for %" PRId64 " elements", op,
                          asked.text, numel);
    if (open >= 0)
        shape->dims[open] = numel / product;
    return true;
}

static void reshape_backward(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, rsi_view(dy, 0, rsi_input_shape(node, 0)));
}

rs_tensor *rs_reshape(rs_tensor *x, rs_shape shape)
{
    if (!rsi_usable_by(x, "reshape") || !rsi_resolve_shape(x->rank, &shape, x->numel, "reshape"))
        return NULL;
    return rs_track(rsi_view(x, 0, shape), "reshape", RS_TENSORS(x), reshape_backward);
}

typedef struct {
    int dim;
    int64_t first;
} slicing;

static void slice_backward(rs_node *node, rs_tensor *dy)
{
    const slicing *at = rs_saved_state(node);
    rs_tensor *dx = rs_full(dy->rank, dy->dtype, rsi_input_shape(node, 0), 0);
    rsi_copy_slice(dx, at->first, dy, 0, at->dim, dy->shape.dims[at->dim], false, "slice");
    rs_add_grad(node, 0, dx);
}

rs_tensor *rs_slice(rs_tensor *x, int dim, int64_t first, int64_t length)
{
    slicing at = {rsi_axis(x, dim, "slice"), first};
    if (at.dim < 0)
        return NULL;
    rsi_fold3 fold = rsi_around(x->shape, at.dim);
    if (first < 0 || length < 0 || length > fold.size - first)
        return rsi_refuse(
            x->rank, "slice: %" PRId64 " indices from %" PRId64 " do not lie in dimension %d of %s",
            length, first, at.dim, rsi_shape_text(x->shape).text);
    rs_shape shape = rsi_with_dim(x->shape, at.dim, length);
    rs_tensor *y = fold.outer == 1 ? rsi_view(x, first * fold.inner, shape)
                                   : rs_empty(x->rank, x->dtype, shape);
    if (fold.outer != 1)
        rsi_copy_slice(y, 0, x, first, at.dim, length, false, "slice");
    rsi_infer_slice(y, x, at.dim, first);
    return rs_save_state(rs_track(y, "slice", RS_TENSORS(x), slice_backward), &at, sizeof at);
}

static void cat_backward(rs_node *node, rs_tensor *dy)
{
    int dim = *(const int *)rs_saved_state(node);
    int64_t first = 0;
    for (int i = 0; i < rsi_input_count(node); i++) {
        int64_t length = rsi_input_shape(node, i).dims[dim];
        if (rs_needs_grad(node, i))
            rs_add_grad(node, i, rs_slice(dy, dim, first, length));
        first += length;
    }
}

rs_tensor *rs_cat(rs_tensor *const *parts, int count, int dim)
{
    if (!parts || count < 1 || !rsi_check_operands("cat", parts, count))
        return NULL;
    int axis = rsi_axis(parts[0], dim, "cat");
    if (axis < 0)
        return NULL;
    rs_shape shape = rsi_with_dim(parts[0]->shape, axis, 0);
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        if (!rsi_same_shape(rsi_with_dim(parts[i]->shape, axis, 0), shape))
            return rsi_refuse(parts[0]->rank, "cat: %s and %s differ outside dimension %d",
                              rsi_shape_text(parts[0]->shape).text,
                              rsi_shape_text(parts[i]->shape).text, axis);
        total += parts[i]->shape.dims[axis];
    }
    rs_tensor *y = rs_empty(parts[0]->rank, parts[0]->dtype, rsi_with_dim(shape, axis, total));
    for (int64_t i = 0, first = 0; i < count; first += parts[i++]->shape.dims[axis])
        rsi_copy_slice(y, first, parts[i], 0, axis, parts[i]->shape.dims[axis], false, "cat");
    y = rs_track(rsi_infer_placement(y, parts[0], axis), "cat", parts, count, cat_backward);
    return rs_save_state(y, &axis, sizeof axis);
}

/* A new tensor whose element at an index is x's at that index times `strides`. */
static rs_tensor *restride(const rs_tensor *x, rs_shape shape, const int64_t *strides,
                           const char *op)
{
    rs_tensor *y = rs_empty(x->rank, x->dtype, shape);
    const char *in = rsi_read(x, op);
    char *out = rsi_write(y, op);
    if (!in || !out)
        return NULL;
    int outer = shape.ndim;
    int64_t stretch = 1, width = rs_dtype_size(x->dtype), index[RS_MAX_DIMS] = {0}, from = 0;
    while (outer > 0 && (strides[outer - 1] == stretch || shape.dims[outer - 1] == 1))
        stretch *= shape.dims[--outer];
    for (int64_t at = 0; at < y->numel; at += stretch) {
        memcpy(out + at * width, in + from * width, (size_t)(stretch * width));
        for (int dim = outer - 1; dim >= 0; dim--) {
            from += strides[dim];
            if (++index[dim] < shape.dims[dim])
                break;
            from -= strides[dim] * shape.dims[dim];
            index[dim] = 0;
        }
    }
    return y;
}

static void transpose_backward(rs_node *node, rs_tensor *dy)
{
    const int *dims = rs_saved_state(node);
    rs_add_grad(node, 0, rs_transpose(dy, dims[0], dims[1]));
}

rs_tensor *rs_transpose(rs_tensor *x, int dim0, int dim1)
{
    int dims[2] = {rsi_axis(x, dim0, "transpose"), rsi_axis(x, dim1, "transpose")};
    if (dims[0] < 0 || dims[1] < 0)
        return NULL;
    rs_shape shape = x->shape;
    int source[RS_MAX_DIMS] = {0};
    int64_t strides[RS_MAX_DIMS] = {0};
    for (int dim = 0; dim < shape.ndim; dim++) {
        source[dim] = dim == dims[0] ? dims[1] : dim == dims[1] ? dims[0] : dim;
        shape.dims[dim] = x->shape.dims[source[dim]];
        strides[dim] = rsi_around(x->shape, source[dim]).inner;
    }
    rs_tensor *y = restride(x, shape, strides, "transpose");
    for (int dim = 0; dim < shape.ndim; dim++)
        rsi_infer_dim(y, dim, x, source[dim]);
    return rs_save_state(rs_track(y, "transpose", RS_TENSORS(x), transpose_backward), dims,
                         sizeof dims);
}

static void expand_backward(rs_node *node, rs_tensor *dy)
{
    rs_shape small = rsi_input_shape(node, 0), large = dy->shape;
    int added = large.ndim - small.ndim;
    rs_dtype wide = rs_dtype_wide(dy->dtype); /* rounded once, at the end */
    if (added > 0) {
        rsi_fold3 fold = {1, rsi_product(large.dims, added),
                          rsi_product(large.dims + added, small.ndim)};
        memmove(large.dims, large.dims + added, (size_t)small.ndim * sizeof(int64_t));
        large.ndim = small.ndim;
        dy = rsi_sum_middle(dy, fold, 1, wide, large);
    }
    for (int dim = 0; dim < small.ndim; dim++) {
        rsi_fold3 fold = rsi_around(large, dim);
        large.dims[dim] = small.dims[dim];
        if (fold.size != small.dims[dim])
            dy = rsi_sum_middle(dy, fold, 1, wide, large);
    }
    rs_add_grad(node, 0, dy);
}

rs_tensor *rs_expand(rs_tensor *x, rs_shape shape)
{
    if (!rsi_usable_by(x, "expand"))
        return NULL;
    int added = shape.ndim - x->shape.ndim;
    int64_t strides[RS_MAX_DIMS] = {0};
    bool fits = added >= 0 && shape.ndim <= RS_MAX_DIMS;
    for (int dim = 0; fits && dim < x->shape.ndim; dim++) {
        int64_t size = x->shape.dims[dim];
        fits = size == 1 || size == shape.dims[added + dim];
        strides[added + dim] = size == 1 ? 0 : rsi_around(x->shape, dim).inner;
    }
    if (!fits)
        return rsi_refuse(x->rank, "expand: %s cannot become %s", rsi_shape_text(x->shape).text,
                          rsi_shape_text(shape).text);
    rs_tensor *y = restride(x, shape, strides, "expand");
    for (int dim = 0; dim < x->shape.ndim; dim++)
        rsi_infer_dim(y, added + dim, x, dim);
    return rs_track(y, "expand", RS_TENSORS(x), expand_backward);
}
