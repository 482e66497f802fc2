/* Optimizers from the inside, for those that bring a step of their own. */
#ifndef RSI_OPTIM_H
#define RSI_OPTIM_H

#include <ranksim/optim.h>

#include "context.h"
#include "update.h"

typedef struct {
    void (*step)(rs_optim *optim);
    void (*zero_grad)(rs_optim *optim);

    /* These are NULL if the parameters are whole, and their own masters. */
    rs_tensor *(*master)(rs_optim *optim, int index);
    void (*set_master)(rs_optim *optim, int index, const rs_tensor *values);
    /* Brings the rank's copies of other ranks' shards up to date; `changed` if not by a step. */
    void (*sync)(rs_optim *optim, bool changed);
} rsi_optim_methods;

typedef enum { RSI_SGD, RSI_ADAM, RSI_OWN_OPTIMIZER } rsi_optim_family;

enum { RSI_MOST_STATES = 4 };

typedef struct {
    rs_tensor *states[RSI_MOST_STATES];
    int64_t steps;
} rsi_optim_slot;

struct rs_optim {
    rsi_owned owned;
    rs_rank *rank;
    const rsi_optim_methods *methods;
    void *state; /* the methods' own */
    rs_module *params;
    rsi_update settings;
    rsi_optim_family family;
    int state_count; /* of each parameter */
    bool wide_state;
    char known_as[64]; /* for errors */
    int slot_count;
    rsi_optim_slot *slots; /* by parameter; their tensors are held */
};

/* See rsi_live. */
rs_optim *rsi_live_optim(const rs_optim *optim, const char *op);

rs_optim *rsi_optim_new(rs_module *params, const rsi_optim_methods *methods,
                        rsi_optim_family family, double lr);

/* The zero_grad of an optimizer whose gradients are the parameters' own. */
void rsi_clear_grads(rs_optim *optim);

/* Turns Adam into AdamW. Returns it. */
rs_optim *rsi_decouple_decay(rs_optim *optim);

/* Shows the context's observer the gradients, or else the parameters. */
void rsi_observe_params(const rs_module *module, bool gradients);

/* Runs an update of `param` through the context's watcher. It changes `weights`, which is `param`
 * or its master. The update's step and its other arrays are filled in. */
void rsi_apply_update(const rs_tensor *param, rs_tensor *weights, const rs_tensor *grad,
                      rsi_update update);

#endif
