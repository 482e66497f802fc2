/* Megatron's AdamW for a model on the tp, dp and pp grid. It averages gradients over dp itself, so
 * the model needs no DDP. */
#ifndef RANKSIM_GRID_OPTIM_H
#define RANKSIM_GRID_OPTIM_H

#include <ranksim/optim.h>

typedef enum rs_grid_flag {
    /* ZeRO's first stage: a dp rank keeps the state of, and updates, one shard of each bucket. */
    RS_GRID_DISTRIBUTED = 1 << 0,
    /* A bucket's reduction starts in a backward that has gradient sync on (rs_set_grad_sync). */
    RS_GRID_OVERLAP_GRAD_REDUCE = 1 << 1,
    /* Distributed only: a step leaves others' shards stale, until rs_forward or rs_grid_sync. */
    RS_GRID_OVERLAP_PARAM_GATHER = 1 << 2,
    /* bf16 only: a master is kept as its parameter and 16 more bits. Ties round away from zero. */
    RS_GRID_REUSE_FP32_PARAM = 1 << 3,
    /* With reuse: ties round to even, and every bit of the model is as without reuse. */
    RS_GRID_DETERMINISTIC = 1 << 4,
} rs_grid_flag;

/* `chunks` are this rank's parts of the model, whose parameters have one dtype, and `grid` is from
 * rs_mesh_megatron. Masters, moments and gradients are in rs_dtype_wide; gradients collect until a
 * step, after which they need rs_zero_grad. 1-D parameters do not decay. `bucket_elements` is 0 for
 * Megatron's default. A step with a gradient that is not finite fails with RS_ERR_CHECK.
 *
 * The grid may be any mesh. Its axes other than "pp" and "tp", such as "cp", together count as dp,
 * and it may lack any. A parameter that dp cuts is refused, unless it names its own replicas.
 *
 * rs_optim_params holds a 1-D shard, under its parameter's name, for each trainable parameter of
 * which this rank updates an element. The others are left out and the last chunk's come first, so
 * the indices, which rs_optim_state takes too, are not the model's and may differ between ranks. */
RS_API rs_optim *rs_grid_adamw(rs_module *const *chunks, int count, rs_mesh *grid, double lr,
                               unsigned flags, int64_t bucket_elements);

/* Clips to this norm of the whole model's gradient, in which each element counts once. A norm of 0
 * turns clipping off. */
RS_API void rs_grid_set_clip(rs_optim *optim, double max_norm);

/* That norm at the latest step, before clipping. */
RS_API double rs_grid_grad_norm(const rs_optim *optim);

/* Brings all of this rank's parameters up to date. */
RS_API void rs_grid_sync(rs_optim *optim);

/* These mark a parameter before the optimizer is made. */

/* Its gradient is a partial sum on each tp rank, as a LayerNorm's is under sequence parallelism. */
RS_API void rs_grid_mark_partial(rs_tensor *param);

/* It has a copy on each member of `group`, as a tied embedding has on the first and last stage. The
 * copies must start equal; their gradients are summed. */
RS_API void rs_grid_mark_tied(rs_tensor *param, rs_group *group);

/* Only the members of `group` have it, as with an expert, and each one's gradient already sums the
 * tokens of several dp ranks. So the gradient is summed and sharded over `group`, but divided by
 * the size of dp. */
RS_API void rs_grid_mark_replicas(rs_tensor *param, rs_group *group);

#endif
