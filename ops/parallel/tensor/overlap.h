/* Products fused with a collective, unseen by autograd. `how` is as in rsi_product_into. */
#ifndef RSI_OVERLAP_H
#define RSI_OVERLAP_H

#include "exchange.h"

/* gather(x) * weight + bias. Also gives the gathered x. */
rs_tensor *rsi_fused_gather_product(const char *how, rs_tensor *x, rs_tensor *weight,
                                    rs_tensor *bias, rs_group *group, rs_tensor **gathered);

/* The members' sum of x * weight^T in `dtype`: all of it, or with `scatter` the caller's part. */
rs_tensor *rsi_fused_product_sum(rs_tensor *x, rs_tensor *weight, rs_dtype dtype, rs_group *group,
                                 bool scatter);

#endif
