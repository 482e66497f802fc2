/* Ops that index by token: embedding and cross-entropy. */
#include <ranksim/transformer.h>

#include "math_internal.h"

/* The ids as positions in a table of `length` entries from `first`; -1 for those it lacks. */
static rs_tensor *positions_of(const char *op, const rs_tensor *ids, rsi_vocabulary part,
                               int64_t length)
{
    if (rs_dtype_is_float(ids->dtype))
        return rsi_refuse(ids->rank, "%s: the ids are %s, not integers", op,
                          rs_dtype_name(ids->dtype));
    rs_tensor *positions = rsi_converted(ids, RS_I64, op);
    int64_t *at = rsi_write(positions, op);
    for (int64_t i = 0; at && i < ids->numel; i++) {
        if (at[i] < 0 || at[i] >= part.size)
            return rsi_refuse(ids->rank,
                              "%s: token %" PRId64 " is outside the vocabulary of %" PRId64, op,
                              at[i], part.size);
        at[i] = at[i] >= part.first && at[i] < part.first + length ? at[i] - part.first : -1;
    }
    return at ? positions : NULL;
}

rs_tensor *rsi_add_rows(const char *op, rs_tensor *sums, int64_t width, const rs_tensor *positions,
                        const rs_tensor *rows)
{
    const int64_t *at = rsi_read(positions, op);
    rsi_array from = rsi_reading(rows, op), to = rsi_writing(sums, op);
    const rsi_elementwise_kernels *kernels =
        to.dtype == RS_F64 ? &rsi_elementwise_f64 : &rsi_elementwise_f32;
    for (int64_t i = 0; at && to.data && i < positions->numel; i++) {
        if (at[i] >= 0) {
            rsi_array row = rsi_from(to, at[i] * width);
            kernels->map(&(rsi_mapping){RSI_MAP_ADD, 1, 1, row, row, rsi_from(from, i * width)}, 0,
                         width);
        }
    }
    return to.data ? sums : NULL;
}

static void take_backward(rs_node *node, rs_tensor *dy)
{
    int64_t width = *(const int64_t *)rs_saved_state(node);
    rs_tensor *sums = rs_full(dy->rank, rs_dtype_wide(dy->dtype), rsi_input_shape(node, 0), 0);
    rs_add_grad(node, 0, rsi_add_rows("backward", sums, width, rs_saved(node, 0), dy));
}

rs_tensor *rsi_take_rows(const char *op, rs_tensor *table, int64_t width, rs_tensor *positions,
                         rs_shape shape)
{
    rs_tensor *y = rs_full(table->rank, table->dtype, shape, 0);
    const int64_t *at = rsi_read(positions, op);
    rsi_array from = rsi_reading(table, op), to = rsi_writing(y, op);
    for (int64_t i = 0; at && to.data && i < positions->numel; i++)
        if (at[i] >= 0)
            rs_convert(rsi_element(to, i * width), to.dtype, rsi_element(from, at[i] * width),
                       from.dtype, width);
    y = rs_save_for_backward(rs_track(y, op, RS_TENSORS(table), take_backward),
                             RS_TENSORS(positions));
    return rs_save_state(y, &width, sizeof width);
}

rs_tensor *rsi_embed(rs_tensor *ids, rs_tensor *weight, rsi_vocabulary part)
{
    if (!rsi_all_usable("embedding", RS_TENSORS(ids, weight)))
        return NULL;
    if (weight->shape.ndim != 2 || ids->shape.ndim == RS_MAX_DIMS)
        return rsi_refuse(
            ids->rank,
            "embedding: weight is %s but needs to be [vocab, width], for ids of under 8 dimensions",
            rsi_shape_text(weight->shape).text);
    rs_shape shape = ids->shape;
    shape.dims[shape.ndim++] = weight->shape.dims[1];
    rs_tensor *positions = positions_of("embedding", ids, part, weight->shape.dims[0]);
    return rsi_infer_placement(
        rsi_take_rows("embedding", weight, weight->shape.dims[1], positions, shape), ids, -1);
}

rs_tensor *rs_embedding(rs_tensor *ids, rs_tensor *weight)
{
    weight = rsi_live_tensor(weight, "embedding");
    return rsi_embed(ids, weight, (rsi_vocabulary){0, rs_dim(weight, 0)});
}

rs_tensor *rsi_pick(rs_tensor *logits, rs_tensor *labels, rsi_vocabulary part)
{
    if (!rsi_all_usable("cross_entropy", RS_TENSORS(logits, labels)))
        return NULL;
    rs_shape leading = logits->shape;
    leading.ndim--;
    if (!rsi_same_shape(leading, labels->shape))
        return rsi_refuse(logits->rank, "cross_entropy: the logits are %s but the labels %s",
                          rsi_shape_text(logits->shape).text, rsi_shape_text(labels->shape).text);
    int64_t length = rs_dim(logits, -1);
    rs_tensor *positions = positions_of("cross_entropy", labels, part, length);
    int64_t *at = rsi_write(positions, "cross_entropy");
    for (int64_t i = 0; at && i < labels->numel; i++)
        at[i] += at[i] < 0 ? 0 : i * length;
    return rsi_take_rows("cross_entropy", logits, 1, positions, labels->shape);
}

rs_tensor *rsi_row_maxima(rs_tensor *x)
{
    int last = rsi_axis(x, -1, "cross_entropy");
    return last < 0 ? NULL
                    : rs_reshape(rs_amax_dim(rs_detach(x), last), rsi_with_dim(x->shape, last, 1));
}

rs_tensor *rs_cross_entropy(rs_tensor *logits, rs_tensor *labels)
{
    logits = rsi_live_tensor(logits, "cross_entropy");
    rs_rank *rank = rs_rank_of(logits);
    rs_scope_begin(rank);
    rs_tensor *wide = rs_cast(logits, rs_dtype_wide(rs_dtype_of(logits))),
              *shifted = rs_sub(wide, rsi_row_maxima(wide));
    rs_tensor *target = rsi_pick(shifted, labels, (rsi_vocabulary){0, rs_dim(logits, -1)});
    return rs_scope_end(rank, rs_sub(rs_log(rs_sum_dim(rs_exp(shifted), -1)), target));
}
