/* Collectives on tensors. Unlike raw bus calls, these mark what is in flight, so that any op that
 * touches it before the wait fails. */
#ifndef RANKSIM_COLLECTIVE_H
#define RANKSIM_COLLECTIVE_H

#include <ranksim/autograd.h>

/* ---- Into existing tensors, unseen by autograd. The _async forms return work for rs_wait. ---- */

RS_API void rs_all_reduce(rs_tensor *x, rs_group *group, rs_op op);
RS_API rs_work *rs_all_reduce_async(rs_tensor *x, rs_group *group, rs_op op);

RS_API void rs_broadcast(rs_tensor *x, rs_group *group, int root);

/* `whole` has the group's size times the elements of `part`, which may be a slice of it. */
RS_API void rs_all_gather(rs_tensor *whole, rs_tensor *part, rs_group *group);
RS_API rs_work *rs_all_gather_async(rs_tensor *whole, rs_tensor *part, rs_group *group);
RS_API void rs_reduce_scatter(rs_tensor *part, rs_tensor *whole, rs_group *group, rs_op op);
RS_API rs_work *rs_reduce_scatter_async(rs_tensor *part, rs_tensor *whole, rs_group *group,
                                        rs_op op);

/* `peer` is a position in the group. Inside a batch, use the _async forms. */
RS_API void rs_send(rs_tensor *x, rs_group *group, int peer);
RS_API rs_work *rs_send_async(rs_tensor *x, rs_group *group, int peer);
RS_API void rs_recv(rs_tensor *x, rs_group *group, int peer);
RS_API rs_work *rs_recv_async(rs_tensor *x, rs_group *group, int peer);

/* ---- Differentiable: each is a collective paired with its transpose ----
 *
 *                           forward          backward
 *   rs_copy_across          nothing          all-reduce
 *   rs_sum_across           all-reduce       nothing
 *   rs_split_across         keep own part    all-gather
 *   rs_gather_across        all-gather       keep own part
 *   rs_sum_scatter_across   reduce-scatter   all-gather
 *   rs_gather_sum_across    all-gather       reduce-scatter
 *
 * Parts of `dim` are equal and in group order. */
RS_API rs_tensor *rs_copy_across(rs_tensor *x, rs_group *group);
RS_API rs_tensor *rs_sum_across(rs_tensor *x, rs_group *group);
RS_API rs_tensor *rs_split_across(rs_tensor *x, rs_group *group, int dim);
RS_API rs_tensor *rs_gather_across(rs_tensor *x, rs_group *group, int dim);
RS_API rs_tensor *rs_sum_scatter_across(rs_tensor *x, rs_group *group, int dim);
RS_API rs_tensor *rs_gather_sum_across(rs_tensor *x, rs_group *group, int dim);

/* The same with uneven parts: member i's has sizes[i] indices, which may be 0. */
RS_API rs_tensor *rs_split_across_v(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes);
RS_API rs_tensor *rs_gather_across_v(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes);
RS_API rs_tensor *rs_sum_scatter_across_v(rs_tensor *x, rs_group *group, int dim,
                                          const int64_t *sizes);
RS_API rs_tensor *rs_gather_sum_across_v(rs_tensor *x, rs_group *group, int dim,
                                         const int64_t *sizes);

/* An all-to-all, whose backward is the opposite one. Member i gets the i-th equal part of
 * `split_dim` from every member, and joins them along `cat_dim` in group order. */
RS_API rs_tensor *rs_all_to_all_across(rs_tensor *x, rs_group *group, int split_dim, int cat_dim);

/* The same along dimension 0, with uneven parts: the caller sends sent[i] rows to member i, and
 * gets received[i] from it. */
RS_API rs_tensor *rs_all_to_all_across_v(rs_tensor *x, rs_group *group, const int64_t *sent,
                                         const int64_t *received);

#endif
