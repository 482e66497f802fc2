/* What ops do to their operands first: check them, broadcast them, and cast them. */
#include "math_internal.h"

bool rsi_check_operands(const char *op, rs_tensor *const *tensors, int count)
{
    if (!rsi_all_usable(op, tensors, count))
        return false;
    for (int i = 1; i < count; i++)
        if (tensors[i]->dtype != tensors[0]->dtype)
            return rsi_refuse(tensors[0]->rank, "%s: the operands are %s and %s; cast one of them",
                              op, rs_dtype_name(tensors[0]->dtype),
                              rs_dtype_name(tensors[i]->dtype));
    return true;
}

bool rsi_check_floats(const char *op, rs_tensor *const *tensors, int count)
{
    if (!rsi_check_operands(op, tensors, count))
        return false;
    return rs_dtype_is_float(tensors[0]->dtype) ||
           rsi_refuse(tensors[0]->rank, "%s: %s is not a float type", op,
                      rs_dtype_name(tensors[0]->dtype));
}

bool rsi_broadcast(const char *op, rs_tensor **a, rs_tensor **b)
{
    if (!rsi_all_usable(op, RS_TENSORS(*a, *b)) || !*a || !*b)
        return false;
    rs_shape left = (*a)->shape, right = (*b)->shape;
    rs_shape common = left.ndim >= right.ndim ? left : right;
    for (int back = 1; back <= left.ndim && back <= right.ndim; back++) {
        int64_t l = left.dims[left.ndim - back], r = right.dims[right.ndim - back];
        if (l != r && l != 1 && r != 1)
            return rsi_refuse((*a)->rank, "%s: the shapes %s and %s do not broadcast", op,
                              rsi_shape_text(left).text, rsi_shape_text(right).text);
        common.dims[common.ndim - back] = l == 1 ? r : l;
    }
    *a = rsi_same_shape(left, common) ? *a : rs_expand(*a, common);
    *b = rsi_same_shape(right, common) ? *b : rs_expand(*b, common);
    return *a && *b;
}

void rs_autocast_begin(rs_rank *rank, rs_dtype dtype)
{
    rsi_context *context = rsi_healthy_context(rank);
    if (!rs_dtype_is_float(dtype))
        rsi_refuse(rank, "autocast: %s is not a float type", rs_dtype_name(dtype));
    else if (context)
        context->autocast = true, context->autocast_dtype = dtype;
}

void rs_autocast_end(rs_rank *rank)
{
    rsi_context *context = rsi_context_of(rank);
    if (context)
        context->autocast = false;
}

rs_tensor *rsi_autocast(rs_tensor *x)
{
    const rsi_context *context = rsi_is_live(x) ? x->storage->context : NULL;
    bool casts = context && context->autocast && x->dtype != context->autocast_dtype;
    return casts ? rs_cast(x, context->autocast_dtype) : x;
}

void *rsi_widened(const rs_tensor *x, const char *op)
{
    if (x && x->dtype != rs_dtype_wide(x->dtype))
        x = rsi_converted(x, rs_dtype_wide(x->dtype), op);
    return (void *)rsi_read(x, op);
}
