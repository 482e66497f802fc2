/* Comparisons, and choosing by their results. */
#include <string.h>

#include "math_internal.h"

static rs_tensor *compare(const char *op, rsi_map_op f, rs_tensor *a, rs_tensor *b)
{
    if (!rsi_check_operands(op, RS_TENSORS(a, b)))
        return NULL;
    rs_rank *rank = a->rank;
    rs_scope_begin(rank);
    rs_tensor *mask = rsi_broadcast(op, &a, &b) ? rs_empty(rank, RS_U8, a->shape) : NULL;
    mask = rsi_map_into(mask, f, a, b, 0, 0, op);
    if (mask)
        mask->storage->is_mask = true;
    return rs_scope_end(rank, rsi_infer_placement(rsi_infer_placement(mask, b, -1), a, -1));
}

rs_tensor *rs_eq(rs_tensor *a, rs_tensor *b)
{
    return compare("eq", RSI_MAP_EQUAL, a, b);
}

rs_tensor *rs_lt(rs_tensor *a, rs_tensor *b)
{
    return compare("lt", RSI_MAP_LESS, a, b);
}

rs_tensor *rs_le(rs_tensor *a, rs_tensor *b)
{
    return compare("le", RSI_MAP_LESS_OR_EQUAL, a, b);
}

/* All have one shape. Elements are copied, not multiplied, so a NaN that is left out stays out. */
static rs_tensor *choose(const rs_tensor *mask, const rs_tensor *a, const rs_tensor *b)
{
    rs_tensor *y = rsi_converted(b, rs_dtype_of(b), "where");
    const uint8_t *chosen = rsi_read(mask, "where");
    rsi_array from = rsi_reading(a, "where"), to = rsi_writing(y, "where");
    for (int64_t i = 0; to.data && chosen && from.data && i < y->numel; i++)
        if (chosen[i])
            memcpy(rsi_element(to, i), rsi_element(from, i), (size_t)rs_dtype_size(to.dtype));
    return y;
}

static void where_backward(rs_node *node, rs_tensor *dy)
{
    rs_tensor *mask = rs_saved(node, 0), *zeros = rs_full(dy->rank, dy->dtype, dy->shape, 0);
    if (rs_needs_grad(node, 0))
        rs_add_grad(node, 0, choose(mask, dy, zeros));
    if (rs_needs_grad(node, 1))
        rs_add_grad(node, 1, choose(mask, zeros, dy));
}

rs_tensor *rs_where(rs_tensor *mask, rs_tensor *a, rs_tensor *b)
{
    if (!rsi_all_usable("where", RS_TENSORS(mask, a, b)) ||
        !rsi_check_operands("where", RS_TENSORS(a, b)))
        return NULL;
    rs_rank *rank = mask->rank;
    if (mask->dtype != RS_U8)
        return rsi_refuse(rank, "where: the mask is %s, not u8", rs_dtype_name(mask->dtype));
    rs_scope_begin(rank);
    bool fits = rsi_broadcast("where", &mask, &a) && rsi_broadcast("where", &a, &b) &&
                rsi_broadcast("where", &mask, &b);
    rs_tensor *y = fits ? choose(mask, a, b) : NULL;
    y = rsi_infer_placement(rsi_infer_placement(rsi_infer_placement(y, mask, -1), b, -1), a, -1);
    y = rs_track(y, "where", RS_TENSORS(a, b), where_backward);
    return rs_scope_end(rank, rs_save_for_backward(y, RS_TENSORS(mask)));
}
