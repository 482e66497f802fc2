/* Ops that go by a tensor of indices. Each turns them into positions of rows, for lookup.c. */
#include "math_internal.h"

rs_tensor *rsi_checked_indices(const char *op, const rs_tensor *index, int64_t size)
{
    if (rs_dtype_is_float(index->dtype))
        return rsi_refuse(index->rank, "%s: the indices are %s, not integers", op,
                          rs_dtype_name(index->dtype));
    rs_tensor *copy = rsi_converted(index, RS_I64, op);
    const int64_t *at = rsi_read(copy, op);
    for (int64_t i = 0; at && i < index->numel; i++)
        if (at[i] < 0 || at[i] >= size)
            return rsi_refuse(index->rank,
                              "%s: index %" PRId64 " is outside a dimension of %" PRId64, op, at[i],
                              size);
    return at ? copy : NULL;
}

/* `dim` from the front, or -1 after an error. */
static int indexed_axis(const char *op, rs_tensor *x, int dim, rs_tensor *index)
{
    return rsi_all_usable(op, RS_TENSORS(x, index)) ? rsi_axis(x, dim, op) : -1;
}

rs_tensor *rs_gather(rs_tensor *x, int dim, rs_tensor *index)
{
    int axis = indexed_axis("gather", x, dim, index);
    if (axis < 0)
        return NULL;
    if (!rsi_same_shape(rsi_with_dim(x->shape, axis, 0), rsi_with_dim(index->shape, axis, 0)))
        return rsi_refuse(x->rank,
                          "gather: x is %s and the index %s, which differ outside dimension %d",
                          rsi_shape_text(x->shape).text, rsi_shape_text(index->shape).text, axis);
    rsi_fold3 from = rsi_around(x->shape, axis), to = rsi_around(index->shape, axis);
    rs_scope_begin(x->rank);
    rs_tensor *positions = rsi_checked_indices("gather", index, from.size);
    int64_t *at = rsi_write(positions, "gather");
    for (int64_t i = 0; at && i < index->numel; i++)
        at[i] = (i / (to.size * to.inner) * from.size + at[i]) * from.inner + i % to.inner;
    rs_tensor *y = rsi_take_rows("gather", x, 1, positions, index->shape);
    return rs_scope_end(x->rank, rsi_infer_placement(y, x, axis));
}

/* Where the slices that `index` names lie, with x seen as [outer * size, inner]. */
static rs_tensor *slice_positions(const char *op, rsi_fold3 fold, const rs_tensor *index)
{
    if (index->shape.ndim != 1)
        return rsi_refuse(index->rank, "%s: the index is %s, not a vector", op,
                          rsi_shape_text(index->shape).text);
    const int64_t *named = rsi_read(rsi_checked_indices(op, index, fold.size), op);
    rs_tensor *positions = rs_empty(index->rank, RS_I64, RS_SHAPE(fold.outer, index->numel));
    int64_t *at = rsi_write(positions, op);
    for (int64_t i = 0; at && named && i < positions->numel; i++)
        at[i] = i / index->numel * fold.size + named[i % index->numel];
    return positions;
}

rs_tensor *rs_index_select(rs_tensor *x, int dim, rs_tensor *index)
{
    const char *op = "index_select";
    int axis = indexed_axis(op, x, dim, index);
    if (axis < 0)
        return NULL;
    rsi_fold3 fold = rsi_around(x->shape, axis);
    rs_scope_begin(x->rank);
    rs_tensor *y = rsi_take_rows(op, x, fold.inner, slice_positions(op, fold, index),
                                 rsi_with_dim(x->shape, axis, index->numel));
    return rs_scope_end(x->rank, rsi_infer_placement(y, x, axis));
}

static void index_add_backward(rs_node *node, rs_tensor *dy)
{
    int64_t width = *(const int64_t *)rs_saved_state(node);
    if (rs_needs_grad(node, 1))
        rs_add_grad(
            node, 1,
            rsi_take_rows("index_add", dy, width, rs_saved(node, 0), rsi_input_shape(node, 1)));
    rs_add_grad(node, 0, dy);
}

rs_tensor *rs_index_add(rs_tensor *x, int dim, rs_tensor *index, rs_tensor *source)
{
    const char *op = "index_add";
    int axis = indexed_axis(op, x, dim, index);
    if (axis < 0 || !rsi_check_operands(op, RS_TENSORS(x, source)))
        return NULL;
    rs_shape needed = rsi_with_dim(x->shape, axis, index->numel);
    if (!rsi_same_shape(source->shape, needed))
        return rsi_refuse(x->rank, "%s: the source is %s, but x and the index need %s", op,
                          rsi_shape_text(source->shape).text, rsi_shape_text(needed).text);
    rsi_fold3 fold = rsi_around(x->shape, axis);
    rs_scope_begin(x->rank);
    rs_tensor *positions = slice_positions(op, fold, index);
    rs_tensor *y =
        rsi_converted(x, rs_dtype_is_float(x->dtype) ? rs_dtype_wide(x->dtype) : RS_F64, op);
    y = rsi_add_rows(op, y, fold.inner, positions, source);
    y = rs_dtype_of(y) == x->dtype ? y : rsi_converted(y, x->dtype, op);
    y = rs_track(rsi_infer_placement(y, x, -1), op, RS_TENSORS(x, source), index_add_backward);
    y = rs_save_state(rs_save_for_backward(y, RS_TENSORS(positions)), &fold.inner,
                      sizeof fold.inner);
    return rs_scope_end(x->rank, y);
}

rs_tensor *rs_one_hot(rs_tensor *index, int64_t classes)
{
    if (!rsi_usable_by(index, "one_hot"))
        return NULL;
    rs_shape shape = index->shape;
    if (shape.ndim == RS_MAX_DIMS || classes < 0)
        return rsi_refuse(index->rank,
                          "one_hot: it needs under %d dimensions, and 0 classes or more",
                          RS_MAX_DIMS);
    shape.dims[shape.ndim++] = classes;
    rs_scope_begin(index->rank);
    const int64_t *at = rsi_read(rsi_checked_indices("one_hot", index, classes), "one_hot");
    rs_tensor *y = rs_full(index->rank, RS_I64, shape, 0);
    int64_t *ones = rsi_write(y, "one_hot");
    for (int64_t i = 0; ones && at && i < index->numel; i++)
        ones[i * classes + at[i]] = 1;
    return rs_scope_end(index->rank, rsi_infer_placement(y, index, -1));
}
