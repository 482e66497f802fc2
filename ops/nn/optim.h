/* Optimizers from the inside, for those that bring a step of their own. */
#ifndef RSI_OPTIM_H
#define RSI_OPTIM_H

#include <ranksim/optim.h>

#include "context.h"
#include "update.h"

typedef struct {
    void (*step)(rs_optim *optim);
    void (*zero_grad)(rs_optim *optim);
} rsi_optim_methods;

typedef struct {
    rs_tensor *first, *second;
    int64_t steps;
} rsi_optim_slot;

struct rs_optim {
    rsi_owned owned;
    rs_rank *rank;
    const rsi_optim_methods *methods;
    void *state; /* the methods' own */
    rs_module *params;
    rsi_update settings;
    bool is_adam, wide_state;
    char known_as[64]; /* for errors */
    int slot_count;
    rsi_optim_slot *slots; /* by parameter; their tensors are held */
};

/* See rsi_live. */
rs_optim *rsi_live_optim(const rs_optim *optim, const char *op);

rs_optim *rsi_optim_new(rs_module *params, const rsi_optim_methods *methods, bool is_adam,
                        double lr);

/* Turns Adam into AdamW. Returns it. */
rs_optim *rsi_decouple_decay(rs_optim *optim);

/* Shows the context's observer the gradients, or else the parameters. */
void rsi_observe_params(const rs_module *module, bool gradients);

/* Runs an update of `param`, whose arrays and step are filled in, through the context's watcher. */
void rsi_apply_update(const rs_tensor *param, const rsi_update *update);

#endif
