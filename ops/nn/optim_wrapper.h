/* Optimizer wrappers from the inside, for models and checkpoints. */
#ifndef RSI_OPTIM_WRAPPER_H
#define RSI_OPTIM_WRAPPER_H

#include <ranksim/training.h>

#include "scope.h"

struct rs_optim_wrapper {
    rsi_owned owned;
    rs_optim *optim;
    int64_t accumulate, total, losses;
    double max_norm, limit;
    bool autocasts, scales;
    rs_dtype autocast_dtype;
    double scale;
    int64_t growth_interval, good_updates;
    void (*before_step)(void *arg);
    void *before_step_arg;
    rs_update_outcome outcome;
    double norm;
};

/* See rsi_live. */
rs_optim_wrapper *rsi_live_wrapper(const rs_optim_wrapper *wrapper, const char *op);

#endif
