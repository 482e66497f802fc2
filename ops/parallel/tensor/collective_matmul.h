/* The products of column and row layers under any flags, and in FP8 unless `fp8` is NULL. */
#ifndef RSI_COLLECTIVE_MATMUL_H
#define RSI_COLLECTIVE_MATMUL_H

#include <ranksim/tensor_parallel.h>

#include "math_internal.h"

/* Applies autocast to the three. False, after an error that names `op`, if they do not then fit a
 * linear layer on this group. */
bool rsi_prepare_operands(const char *op, rs_tensor **x, rs_tensor **weight, rs_tensor **bias,
                          const rs_group *group);

/* Both take prepared operands. */
rs_tensor *rsi_column_matmul(const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                             rs_group *group, unsigned flags, rs_fp8 *fp8);
rs_tensor *rsi_row_matmul(const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                          rs_group *group, unsigned flags, rs_fp8 *fp8);

#endif
