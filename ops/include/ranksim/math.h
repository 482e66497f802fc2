/* Differentiable tensor ops, with PyTorch's names and meanings. Operands must have one dtype.
 * Arithmetic is in f32 or f64 (sums always in f64), and results are rounded once. Unlike
 * PyTorch's, integers are computed in f64 too, keep their type, and truncate and saturate. */
#ifndef RANKSIM_MATH_H
#define RANKSIM_MATH_H

#include <ranksim/autograd.h>

/* ---- Elementwise; two operands broadcast ---- */

RS_API rs_tensor *rs_add(rs_tensor *a, rs_tensor *b);
RS_API rs_tensor *rs_sub(rs_tensor *a, rs_tensor *b);
RS_API rs_tensor *rs_mul(rs_tensor *a, rs_tensor *b);
RS_API rs_tensor *rs_div(rs_tensor *a, rs_tensor *b);
RS_API rs_tensor *rs_maximum(rs_tensor *a, rs_tensor *b);
RS_API rs_tensor *rs_add_scalar(rs_tensor *x, double value);
RS_API rs_tensor *rs_mul_scalar(rs_tensor *x, double value);

RS_API rs_tensor *rs_abs(rs_tensor *x);
RS_API rs_tensor *rs_sqrt(rs_tensor *x);
RS_API rs_tensor *rs_exp(rs_tensor *x);
RS_API rs_tensor *rs_log(rs_tensor *x);
RS_API rs_tensor *rs_tanh(rs_tensor *x);
RS_API rs_tensor *rs_relu(rs_tensor *x);
RS_API rs_tensor *rs_gelu(rs_tensor *x); /* with erf; Megatron's default is the tanh form */
RS_API rs_tensor *rs_sigmoid(rs_tensor *x);
RS_API rs_tensor *rs_silu(rs_tensor *x);
RS_API rs_tensor *rs_sin(rs_tensor *x);
RS_API rs_tensor *rs_cos(rs_tensor *x);
RS_API rs_tensor *rs_pow(rs_tensor *x, double exponent);

/* Masks: u8 tensors with 1 where a == b, a < b or a <= b, and otherwise 0. */
RS_API rs_tensor *rs_eq(rs_tensor *a, rs_tensor *b);
RS_API rs_tensor *rs_lt(rs_tensor *a, rs_tensor *b);
RS_API rs_tensor *rs_le(rs_tensor *a, rs_tensor *b);

/* a where the u8 `mask` is not 0, and elsewhere b. All three broadcast. */
RS_API rs_tensor *rs_where(rs_tensor *mask, rs_tensor *a, rs_tensor *b);

/* Copies, in another dtype or the same. */
RS_API rs_tensor *rs_cast(rs_tensor *x, rs_dtype dtype);
RS_API rs_tensor *rs_clone(rs_tensor *x);

/* ---- In place, unseen by autograd. `x` may differ from `y` in dtype and shape, but not in the
 * number of elements. Each returns `y`. ---- */

RS_API rs_tensor *rs_copy_(rs_tensor *y, rs_tensor *x);
RS_API rs_tensor *rs_add_(rs_tensor *y, rs_tensor *x, double alpha); /* y += alpha * x */
RS_API rs_tensor *rs_mul_scalar_(rs_tensor *y, double value);
RS_API rs_tensor *rs_clamp_(rs_tensor *y, double low, double high);
RS_API rs_tensor *rs_fill_(rs_tensor *y, double value);

/* ---- Reductions: of everything to a scalar, or of one dimension, which is dropped ---- */

/* A sum over the result of rs_eq, rs_lt or rs_le is an i64. Any other u8 tensor, a copy or a slice
 * of that too, sums to a u8, which stops at 255. */
RS_API rs_tensor *rs_sum(rs_tensor *x);
RS_API rs_tensor *rs_mean(rs_tensor *x);
RS_API rs_tensor *rs_sum_dim(rs_tensor *x, int dim);
RS_API rs_tensor *rs_mean_dim(rs_tensor *x, int dim);

RS_API rs_tensor *rs_logsumexp(rs_tensor *x, int dim);

/* Equal maxima share the gradient. The maximum of nothing, which PyTorch refuses, is -infinity. */
RS_API rs_tensor *rs_amax(rs_tensor *x);
RS_API rs_tensor *rs_amax_dim(rs_tensor *x, int dim);

/* Scalars of type rs_dtype_wide, from operands of one shape and any float dtypes: the sum of
 * products, and the mean squared difference. */
RS_API rs_tensor *rs_dot(rs_tensor *a, rs_tensor *b);
RS_API rs_tensor *rs_mse_loss(rs_tensor *prediction, rs_tensor *target);

RS_API rs_tensor *rs_softmax(rs_tensor *x, int dim);

/* ---- Shapes ---- */

/* Shares x's data. One size may be -1. */
RS_API rs_tensor *rs_reshape(rs_tensor *x, rs_shape shape);

/* Shares x's data if every dimension before `dim` has size 1, and otherwise copies. */
RS_API rs_tensor *rs_slice(rs_tensor *x, int dim, int64_t first, int64_t length);

RS_API rs_tensor *rs_transpose(rs_tensor *x, int dim0, int dim1);
RS_API rs_tensor *rs_cat(rs_tensor *const *parts, int count, int dim);
RS_API rs_tensor *rs_expand(rs_tensor *x, rs_shape shape);

/* ---- Indices. Results are i64, arguments of any integer type, and one out of range is an error.
 * Equal elements keep their order, and NaN counts as the largest. ---- */

/* Both return the values, and set `*indices` unless NULL. rs_topk puts the largest first. */
RS_API rs_tensor *rs_sort(rs_tensor *x, int dim, bool descending, rs_tensor **indices);
RS_API rs_tensor *rs_topk(rs_tensor *x, int64_t k, int dim, rs_tensor **indices);

RS_API rs_tensor *rs_argmax(rs_tensor *x, int dim);

/* `index` has x's shape but for `dim`, and says which element along `dim` goes in each place. */
RS_API rs_tensor *rs_gather(rs_tensor *x, int dim, rs_tensor *index);

/* The slices of `dim` that the 1-D `index` names; and x with the slices of `source` added there. */
RS_API rs_tensor *rs_index_select(rs_tensor *x, int dim, rs_tensor *index);
RS_API rs_tensor *rs_index_add(rs_tensor *x, int dim, rs_tensor *index, rs_tensor *source);

/* [...index's shape, classes] */
RS_API rs_tensor *rs_one_hot(rs_tensor *index, int64_t classes);

/* ---- Products ---- */

/* [..., m, k] by [k, n], or by [..., k, n] with the same leading sizes. */
RS_API rs_tensor *rs_matmul(rs_tensor *a, rs_tensor *b);

/* x [..., in] by the transpose of weight [out, in], plus bias [out] unless NULL. */
RS_API rs_tensor *rs_linear(rs_tensor *x, rs_tensor *weight, rs_tensor *bias);

/* x [N, C, D, H, W] with weight [out, C, kd, kh, kw], plus bias [out] unless NULL. The three
 * shapes have one entry for all axes or one for each. A 4-D x and weight give a 2-D convolution. */
RS_API rs_tensor *rs_conv(rs_tensor *x, rs_tensor *weight, rs_tensor *bias, rs_shape stride,
                          rs_shape padding, rs_shape dilation);

/* Between these two, the products above first cast their operands to `dtype`. */
RS_API void rs_autocast_begin(rs_rank *rank, rs_dtype dtype);
RS_API void rs_autocast_end(rs_rank *rank);

#endif
