/* Parts of the differentiable ops that layers reuse. */
#ifndef RSI_MATH_INTERNAL_H
#define RSI_MATH_INTERNAL_H

#include <ranksim/math.h>

#include "blas.h"
#include "conv.h"
#include "map.h"

/* Whether all are usable, not NULL and of one dtype; otherwise an error that names `op`. */
bool rsi_check_operands(const char *op, rs_tensor *const *tensors, int count);

/* The same, and of a float type. */
bool rsi_check_floats(const char *op, rs_tensor *const *tensors, int count);

/* Expands both, whose dtypes may differ, to their common shape. False after an error. */
bool rsi_broadcast(const char *op, rs_tensor **a, rs_tensor **b);

/* The elements in the compute type; a copy, if one is needed, belongs to the current scope. */
void *rsi_widened(const rs_tensor *x, const char *op);

/* `x` in the autocast dtype if autocast is on, and otherwise itself. A freed one is left for the
 * op's check to refuse. */
rs_tensor *rsi_autocast(rs_tensor *x);

/* The sum over [outer, size, inner]'s middle, times `scale`, in `shape`. No autograd. */
rs_tensor *rsi_sum_middle(const rs_tensor *x, rsi_fold3 fold, double scale, rs_dtype dtype,
                          rs_shape shape);

/* The sum over all dimensions but the last: a bias's gradient. No autograd. */
rs_tensor *rsi_sum_rows(const rs_tensor *x);

double rsi_sum_of_squares(const rs_tensor *x);

/* `shape` with its -1, if any, resolved against `numel`. False after an error that names `op`. */
bool rsi_resolve_shape(rs_rank *rank, rs_shape *shape, int64_t numel, const char *op);

/* out = a * b + bias, each taken as a matrix whose columns are its last dimension, after the
 * transposes that `how` names: "NN", "NT" or "TN". Sizes must fit. No autograd. Returns `out`. */
rs_tensor *rsi_product_into(rs_tensor *out, const char *how, const rs_tensor *a, const rs_tensor *b,
                            const rs_tensor *bias, const char *op);

/* Whether x, weight and bias (or NULL) fit a linear layer; otherwise an error that names `op`. */
bool rsi_check_linear(const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias);

/* Gives `y` the placement that x and weight imply for a linear layer's output. Returns `y`. */
rs_tensor *rsi_place_linear_output(rs_tensor *y, const rs_tensor *x, const rs_tensor *weight);

/* rs_linear on checked operands, as a node named `op`. `backward` finds x, weight and bias as these
 * inputs, and the first two also among what is saved. */
enum { RSI_X, RSI_WEIGHT, RSI_BIAS };
rs_tensor *rsi_linear(const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                      rs_backward_fn *backward);

/* rs_linear's own backward, and its products dy * weight and dy^T * x. */
void rsi_linear_backward(rs_node *node, rs_tensor *dy);
rs_tensor *rsi_linear_input_grad(const rs_tensor *dy, const rs_tensor *weight);
rs_tensor *rsi_linear_weight_grad(const rs_tensor *dy, const rs_tensor *x);

/* An empty tensor with x's shape but for the last dimension. */
rs_tensor *rsi_with_columns(const rs_tensor *x, int64_t columns);

/* The rows of `table`, seen as rows of `width`, at these i64 positions, with zeros for -1. */
rs_tensor *rsi_take_rows(const char *op, rs_tensor *table, int64_t width, rs_tensor *positions,
                         rs_shape shape);

/* The transpose of that, into `sums`, which is f32 or f64. No autograd. Returns `sums`. */
rs_tensor *rsi_add_rows(const char *op, rs_tensor *sums, int64_t width, const rs_tensor *positions,
                        const rs_tensor *rows);

/* A copy of `index` in i64, if it has integers from 0 to below `size`; otherwise an error. */
rs_tensor *rsi_checked_indices(const char *op, const rs_tensor *index, int64_t size);

/* Where a table's entries start in a vocabulary of `size`. */
typedef struct {
    int64_t first, size;
} rsi_vocabulary;

/* rs_embedding, and each label's logit, with zeros for the words that the table lacks. */
rs_tensor *rsi_embed(rs_tensor *ids, rs_tensor *weight, rsi_vocabulary part);
rs_tensor *rsi_pick(rs_tensor *logits, rs_tensor *labels, rsi_vocabulary part);

/* The maxima along the last dimension, which stays with size 1. No autograd. */
rs_tensor *rsi_row_maxima(rs_tensor *x);

/* rs_conv in two halves, so that a caller can change the geometry in between. */
bool rsi_plan_conv(rsi_conv_geometry *geometry, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                   rs_shape stride, rs_shape padding, rs_shape dilation);
rs_tensor *rsi_run_conv(const rsi_conv_geometry *geometry, rs_tensor *x, rs_tensor *weight,
                        rs_tensor *bias);

#endif
