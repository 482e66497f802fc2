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

/* State has the parameter's dtype, except f32 for f16, whose range cannot hold a squared gradient.
 */
RS_API rs_optim *rs_sgd(rs_module *module, double lr);
RS_API rs_optim *rs_adam(rs_module *module, double lr);
RS_API rs_optim *rs_adamw(rs_module *module, double lr);

/* Makes the optimizer and its module last until the rank's end. Returns the same handle. */
RS_API rs_optim *rs_keep_optim(rs_optim *optim);

/* Takes effect at the next step. */
RS_API void rs_optim_set(rs_optim *optim, rs_hyper hyper, double value);

RS_API void rs_optim_step(rs_optim *optim);
RS_API void rs_zero_grad(rs_optim *optim);

/* The norm of all the module's gradients; for FSDP's module, of all members' pieces. Clipping
 * scales them down to `max_norm` if they are above it, and returns the norm that they had. */
RS_API double rs_grad_norm(rs_module *module);
RS_API double rs_clip_grad_norm(rs_module *module, double max_norm);

/* A module that holds what this rank updates: whole parameters, or its pieces of them. For
 * rs_grid_adamw, which leaves some out and renumbers the rest, see there. */
RS_API rs_module *rs_optim_params(const rs_optim *optim);

/* The state, not a copy, of that module's parameter `index`: 0 is SGD's momentum or Adam's first
 * moment, and 1 Adam's second. It has the parameter's placement. */
RS_API rs_tensor *rs_optim_state(rs_optim *optim, int index, int which);

#endif
