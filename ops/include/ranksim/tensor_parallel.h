/* Tensor-parallel linear layers. Weights are [out, in]; a column layer holds out / n rows of its
 * weight and a row layer in / n columns, for a group of n. Sequence parallelism cuts dimension 0 of
 * the activations outside a pair of them. */
#ifndef RANKSIM_TENSOR_PARALLEL_H
#define RANKSIM_TENSOR_PARALLEL_H

#include <ranksim/fp8.h>
#include <ranksim/module.h>

typedef enum rs_linear_flag {
    RS_SEQUENCE_PARALLEL = 1 << 0,
    /* Cuts the work into chunks, and moves one while it multiplies the next. */
    RS_FUSED = 1 << 1,
    /* Keeps the gathered input, which Megatron and Transformer Engine gather again in backward. */
    RS_KEEP_GATHERED = 1 << 2,
    RS_NO_BIAS = 1 << 3,
    /* The caller adds the bias, parameter 1; and for a row layer under RS_SEQUENCE_PARALLEL sums
     * its gradient over the group. */
    RS_SKIP_BIAS_ADD = 1 << 4,
    RS_GATHER_OUTPUT = 1 << 5, /* a column layer gives all the features */
    RS_SPLIT_INPUT = 1 << 6,   /* a row layer takes all the features: input_is_parallel is off */
} rs_linear_flag;

/* `in` and `out` are global sizes, and the initial values are rs_nn_linear's. */
RS_API rs_module *rs_nn_column_linear(rs_rank *rank, const char *name, int64_t in, int64_t out,
                                      rs_group *group);
RS_API rs_module *rs_nn_row_linear(rs_rank *rank, const char *name, int64_t in, int64_t out,
                                   rs_group *group);

/* The same with flags, and in FP8 unless `fp8` is NULL. */
RS_API rs_module *rs_nn_column_linear_with(rs_rank *rank, const char *name, int64_t in, int64_t out,
                                           rs_group *group, unsigned flags, rs_fp8 *fp8);
RS_API rs_module *rs_nn_row_linear_with(rs_rank *rank, const char *name, int64_t in, int64_t out,
                                        rs_group *group, unsigned flags, rs_fp8 *fp8);

/* The differentiable ops inside them, on this rank's `weight`. `bias` and `fp8` may be NULL, and of
 * the flags RS_FUSED and RS_KEEP_GATHERED apply. In FP8 an all-gather is never fused. */

/* gather(x) * weight^T + bias, gathering dimension 0. */
RS_API rs_tensor *rs_all_gather_matmul(rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                                       rs_group *group, unsigned flags, rs_fp8 *fp8);

/* This rank's part of dimension 0 of the members' sum of x * weight^T, plus bias. */
RS_API rs_tensor *rs_matmul_reduce_scatter(rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                                           rs_group *group, unsigned flags, rs_fp8 *fp8);

/* All of that sum, plus bias. */
RS_API rs_tensor *rs_matmul_all_reduce(rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                                       rs_group *group, unsigned flags, rs_fp8 *fp8);

#endif
