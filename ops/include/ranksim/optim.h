/* Optimizers, with PyTorch's formulas and defaults. They skip a parameter without a gradient. */
#ifndef RANKSIM_OPTIM_H
#define RANKSIM_OPTIM_H

#include <ranksim/module.h>

typedef struct rs_optim rs_optim;

typedef enum rs_hyper {
    RS_LR = 0,
    RS_WEIGHT_DECAY = 1, /* 0, but 0.01 for AdamW */
    RS_MOMENTUM = 2,     /* SGD's; 0 */
    RS_BETA1 = 3,        /* Adam's; 0.9 */
    RS_BETA2 = 4,        /* 0.999 */
    RS_EPS = 5,          /* 1e-8 */
} rs_hyper;

/* State has the parameter's dtype, but f32 for f16, which cannot hold a squared gradient. */
RS_API rs_optim *rs_sgd(rs_module *module, double lr);
RS_API rs_optim *rs_adam(rs_module *module, double lr);
RS_API rs_optim *rs_adamw(rs_module *module, double lr);

/* Makes the optimizer and its module last until the rank's end. Returns the same handle. */
RS_API rs_optim *rs_keep_optim(rs_optim *optim);

/* Takes effect at the next step. */
RS_API void rs_optim_set(rs_optim *optim, rs_hyper hyper, double value);
RS_API double rs_optim_get(const rs_optim *optim, rs_hyper hyper);

RS_API void rs_optim_step(rs_optim *optim);
RS_API void rs_zero_grad(rs_optim *optim);

/* The norm of all the module's gradients; for FSDP's module, of all members' shards. Clipping
 * scales them down to `max_norm` if they are above it, and returns the norm that they had. */
RS_API double rs_grad_norm(rs_module *module);
RS_API double rs_clip_grad_norm(rs_module *module, double max_norm);

/* A module that holds what this rank updates: whole parameters, or its shards of them. For
 * rs_grid_adamw, which leaves some out and renumbers the rest, see there. */
RS_API rs_module *rs_optim_params(const rs_optim *optim);

/* The state, not a copy, of that module's parameter `index`: 0 is SGD's momentum or Adam's first
 * moment, and 1 Adam's second. It has the parameter's placement. */
RS_API rs_tensor *rs_optim_state(rs_optim *optim, int index, int which);

/* How many updates that parameter has had, which Adam's bias correction goes by. */
RS_API int64_t rs_optim_steps(const rs_optim *optim, int index);
RS_API void rs_optim_set_steps(rs_optim *optim, int index, int64_t steps);

/* A copy of its most precise values, with its placement: the master if the optimizer keeps one, and
 * otherwise the parameter. Setting them also rounds them into this rank's shard of the parameter,
 * and comes after any write to the state. */
RS_API rs_tensor *rs_optim_master(rs_optim *optim, int index);
RS_API void rs_optim_set_master(rs_optim *optim, int index, rs_tensor *values);

/* ---- Optimizers of your own ---- */

/* Changes the parameter `index` of rs_optim_params in place, by `grad`, and no other parameter. It
 * must use `grad` and not rs_grad, since that is how a reference is made to repeat the update.
 * rs_optim_steps counts this one already. It has a scope, records no graph, and may communicate. */
typedef void rs_update_fn(rs_optim *optim, int index, rs_tensor *param, rs_tensor *grad, void *arg);

/* Each parameter has `states` tensors of its shape, at most 4, for rs_optim_state. They are of
 * rs_dtype_wide and begin as zeros. All the hyperparameters can be set. */
RS_API rs_optim *rs_optim_new(rs_module *module, double lr, int states, rs_update_fn *update,
                              void *arg);

#endif
