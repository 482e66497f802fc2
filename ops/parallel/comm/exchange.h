/* Collectives along one dimension of a tensor, into new tensors and unseen by autograd. */
#ifndef RSI_EXCHANGE_H
#define RSI_EXCHANGE_H

#include <ranksim/collective.h>

#include "math_internal.h"

/* Whether `x` is usable and `group` is its rank's; otherwise an error that names `op`. */
bool rsi_check_group(const char *op, const rs_tensor *x, const rs_group *group);

/* The same, and unless there are `sizes`, whether the group's size divides dimension `dim`. */
bool rsi_check_divides(const char *op, const rs_tensor *x, const rs_group *group, int dim,
                       const int64_t *sizes);

/* Zeroed room for one number a member, which the current scope owns. */
int64_t *rsi_per_member(const rs_group *group);

/* The sum of `sizes`, one for each member, or -1 after an error that names `op`. */
int64_t rsi_total_size(const char *op, const rs_group *group, const int64_t *sizes);

/* Joins the members' tensors along `dim`, in which member i has sizes[i]; NULL for equal sizes. */
rs_tensor *rsi_gather_dim(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes);

/* The caller's part of `dim`, cut by `sizes` or into equal parts. */
rs_tensor *rsi_own_part(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes);

/* The caller's part of the reduction over members. */
rs_tensor *rsi_reduce_scatter_dim(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes,
                                  rs_op op);

/* x's parts of `dim`, one after another in a flat tensor, as the bus wants its blocks. `counts`
 * receives the elements of each. */
rs_tensor *rsi_pack_parts(rs_tensor *x, const rs_group *group, int dim, const int64_t *sizes,
                          int64_t *counts);

#endif
