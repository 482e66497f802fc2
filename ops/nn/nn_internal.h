/* Modules and optimizers from the inside, for the wrappers in parallel/. */
#ifndef RSI_NN_INTERNAL_H
#define RSI_NN_INTERNAL_H

#include <ranksim/optim.h>

#include "math_internal.h"
#include "update.h"

typedef struct {
    int count, capacity;
    void **items;
} rsi_list;

struct rs_module {
    rsi_owned owned;
    rs_rank *rank;
    const char *name;
    rs_forward_fn *forward; /* also tells what kind of module this is */
    void *state;
    bool training, has_parent;
    rsi_list params, own_params, children;
};

bool rsi_list_append(rs_rank *rank, rsi_list *list, void *item);

/* Makes a scope-owned handle a parameter with this full name. Returns it. */
rs_tensor *rsi_name_param(rs_tensor *x, const char *prefix, const char *name);

/* ---- layers.c: the parameters of plain layers, which their parallel twins share ---- */

typedef struct {
    rs_tensor *weight, *bias;
    rs_shape stride, padding, dilation;
} rsi_conv_layer;

/* Gives `module`, whose state begins with an rsi_conv_layer, its parameters. Returns it. */
rs_module *rsi_add_conv_params(rs_module *module, int64_t in, int64_t out, rs_shape kernel);

/* PyTorch's initial values for a layer with this many inputs to each output. Returns `param`. */
rs_tensor *rsi_init_by_fan_in(rs_tensor *param, int64_t fan_in);

/* ---- optim.c ---- */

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
    bool is_adam;
    int slot_count;
    rsi_optim_slot slots[]; /* by parameter; their tensors are held */
};

rs_optim *rsi_optim_new(rs_module *params, const rsi_optim_methods *methods, bool is_adam,
                        double lr);

/* Turns Adam into AdamW. Returns it. */
rs_optim *rsi_decouple_decay(rs_optim *optim);

/* Shows the context's observer the gradients, or else the parameters. */
void rsi_observe_params(const rs_module *module, bool gradients);

/* Runs an update whose arrays and step are filled in. */
void rsi_apply_update(rs_rank *rank, const rsi_update *update, int64_t count);

#endif
