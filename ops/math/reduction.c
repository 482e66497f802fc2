/* Sums, means, maxima, and the losses that are sums. */
#include <float.h>

#include "math_internal.h"
#include "totals.h"

static rs_tensor *reduce_middle(const rs_tensor *x, rsi_fold3 fold, bool maximum, double scale,
                                rs_dtype dtype, rs_shape shape)
{
    const char *op = maximum ? "amax" : "sum";
    rs_tensor *y = rs_empty(rs_rank_of(x), dtype, shape);
    rsi_array in = rsi_reading(x, op), out = rsi_writing(y, op);
    if (!in.data || !out.data)
        return NULL;
    rsi_reduce_middle(out, in, fold.outer, fold.size, fold.inner, maximum, scale);
    return y;
}

rs_tensor *rsi_sum_middle(const rs_tensor *x, rsi_fold3 fold, double scale, rs_dtype dtype,
                          rs_shape shape)
{
    return reduce_middle(x, fold, false, scale, dtype, shape);
}

rs_tensor *rsi_sum_rows(const rs_tensor *x)
{
    if (!x)
        return NULL;
    rsi_fold3 last = rsi_around(x->shape, x->shape.ndim - 1);
    return rsi_sum_middle(x, (rsi_fold3){1, last.outer, last.size}, 1, x->dtype,
                          RS_SHAPE(last.size));
}

typedef enum { SUM, MEAN, AMAX } reduction_kind;

typedef struct {
    reduction_kind kind;
    rsi_fold3 fold;
} reduction;

/* A reduced tensor, repeated to the shape [outer, size, inner]. */
static rs_tensor *repeat(rs_tensor *y, rsi_fold3 fold)
{
    return rs_expand(rs_reshape(y, RS_SHAPE(fold.outer, 1, fold.inner)),
                     RS_SHAPE(fold.outer, fold.size, fold.inner));
}

static void reduction_backward(rs_node *node, rs_tensor *dy)
{
    const reduction *how = rs_saved_state(node);
    rsi_fold3 fold = how->fold;
    rs_tensor *dx;
    if (how->kind == AMAX) {
        rs_tensor *top = repeat(rs_saved(node, 1), fold);
        rs_tensor *hits = rsi_map(RSI_MAP_EQUAL, top, rs_saved(node, 0), 0, 0, "amax");
        rs_tensor *ties = rsi_sum_middle(hits, fold, 1, rs_dtype_of(dy), rs_shape_of(dy));
        dx = rs_mul(hits, repeat(rs_div(dy, ties), fold));
    } else {
        dx = repeat(how->kind == MEAN ? rs_mul_scalar_(dy, 1.0 / (double)fold.size) : dy, fold);
    }
    rs_add_grad(node, 0, rs_reshape(dx, rsi_input_shape(node, 0)));
}

/* `dim` is NULL to reduce everything. */
static rs_tensor *reduce(const char *op, reduction_kind kind, rs_tensor *x, const int *dim)
{
    int axis = dim ? rsi_axis(x, *dim, op) : 0;
    if (!rsi_usable_by(x, op) || axis < 0)
        return NULL;
    reduction how = {kind, dim ? rsi_around(x->shape, axis) : (rsi_fold3){1, x->numel, 1}};
    rs_shape shape = RS_SCALAR;
    for (int i = 0; dim && i < x->shape.ndim; i++)
        if (i != axis)
            shape.dims[shape.ndim++] = x->shape.dims[i];

    double scale = kind == MEAN ? 1.0 / (double)how.fold.size : 1;
    rs_dtype dtype = kind == SUM && x->storage->is_mask ? RS_I64 : x->dtype;
    rs_tensor *y = reduce_middle(x, how.fold, kind == AMAX, scale, dtype, shape);
    y = rs_save_state(rs_track(y, op, RS_TENSORS(x), reduction_backward), &how, sizeof how);
    return kind == AMAX ? rs_save_for_backward(y, RS_TENSORS(x, y)) : y;
}

rs_tensor *rs_sum(rs_tensor *x)
{
    return reduce("sum", SUM, x, NULL);
}

rs_tensor *rs_mean(rs_tensor *x)
{
    return reduce("mean", MEAN, x, NULL);
}

rs_tensor *rs_amax(rs_tensor *x)
{
    return reduce("amax", AMAX, x, NULL);
}

rs_tensor *rs_sum_dim(rs_tensor *x, int dim)
{
    return reduce("sum_dim", SUM, x, &dim);
}

rs_tensor *rs_mean_dim(rs_tensor *x, int dim)
{
    return reduce("mean_dim", MEAN, x, &dim);
}

rs_tensor *rs_amax_dim(rs_tensor *x, int dim)
{
    return reduce("amax_dim", AMAX, x, &dim);
}

double rsi_sum_of_squares(const rs_tensor *x)
{
    rsi_array values = rsi_reading(x, "norm");
    return values.data ? rsi_sum_of_products(values, values, x->numel, false) : 0;
}

static rs_tensor *pair_total(const char *op, rs_tensor *a, rs_tensor *b, bool mean_square,
                             rs_backward_fn *backward)
{
    if (!rsi_all_usable(op, RS_TENSORS(a, b)))
        return NULL;
    if (!rsi_same_shape(a->shape, b->shape))
        return rsi_refuse(a->rank, "%s: the shapes %s and %s differ", op,
                          rsi_shape_text(a->shape).text, rsi_shape_text(b->shape).text);
    rsi_array left = rsi_reading(a, op), right = rsi_reading(b, op);
    if (!left.data || !right.data)
        return NULL;
    double total = rsi_sum_of_products(left, right, a->numel, mean_square);
    rs_dtype dtype = b->dtype == RS_F64 ? RS_F64 : rs_dtype_wide(a->dtype);
    rs_tensor *y =
        rs_full(a->rank, dtype, RS_SCALAR, mean_square ? total / (double)a->numel : total);
    return rs_save_for_backward(rs_track(y, op, RS_TENSORS(a, b), backward), RS_TENSORS(a, b));
}

static void dot_backward(rs_node *node, rs_tensor *dy)
{
    for (int i = 0; i < 2; i++) {
        if (!rs_needs_grad(node, i))
            continue;
        rs_tensor *dx = rs_empty(dy->rank, rsi_input_dtype(node, i), rsi_input_shape(node, i));
        rsi_map_into(dx, RSI_MAP_AFFINE, rs_saved(node, 1 - i), NULL, rs_item(dy), -0.0, "dot");
        rs_add_grad(node, i, dx);
    }
}

rs_tensor *rs_dot(rs_tensor *a, rs_tensor *b)
{
    return pair_total("dot", a, b, false, dot_backward);
}

static void mse_backward(rs_node *node, rs_tensor *dy)
{
    rs_tensor *gap = rs_empty(dy->rank, dy->dtype, rsi_input_shape(node, 0));
    rs_tensor *prediction = rs_saved(node, 0), *target = rs_saved(node, 1);
    if (!target || !rsi_map_into(gap, RSI_MAP_ADD, prediction, target, 1, -1, "mse_loss"))
        return;
    double scale = 2 * rs_item(dy) / (double)gap->numel;
    for (int i = 0; i < 2; i++)
        if (rs_needs_grad(node, i))
            rs_add_grad(node, i, rs_mul_scalar(gap, i == 0 ? scale : -scale));
}

rs_tensor *rs_mse_loss(rs_tensor *prediction, rs_tensor *target)
{
    return pair_total("mse_loss", prediction, target, true, mse_backward);
}

rs_tensor *rs_logsumexp(rs_tensor *x, int dim)
{
    int axis = rsi_axis(x, dim, "logsumexp");
    if (axis < 0)
        return NULL;
    rs_scope_begin(x->rank);
    rs_tensor *wide = rs_cast(x, rs_dtype_wide(x->dtype));
    double most = x->dtype == RS_F64 ? DBL_MAX : FLT_MAX; /* infinity less itself would be NaN */
    rs_tensor *top = rs_clamp_(rs_amax_dim(rs_detach(wide), axis), -most, most);
    rs_tensor *powers = rs_exp(rs_sub(wide, rs_reshape(top, rsi_with_dim(x->shape, axis, 1))));
    return rs_scope_end(x->rank, rs_cast(rs_add(rs_log(rs_sum_dim(powers, axis)), top), x->dtype));
}

rs_tensor *rs_softmax(rs_tensor *x, int dim)
{
    int axis = rsi_axis(x, dim, "softmax");
    if (axis < 0)
        return NULL;
    rs_shape kept = rsi_with_dim(x->shape, axis, 1);
    rs_scope_begin(x->rank);
    rs_tensor *wide = rs_cast(x, rs_dtype_wide(x->dtype));
    rs_tensor *powers = rs_exp(rs_sub(wide, rs_reshape(rs_amax_dim(rs_detach(wide), axis), kept)));
    rs_tensor *shares = rs_div(powers, rs_reshape(rs_sum_dim(powers, axis), kept));
    return rs_scope_end(x->rank, rs_cast(shares, x->dtype));
}
