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

/* What a data-parallel wrapper does around a module's forward; either may be NULL. `x` is NULL for
 * a model. */
typedef struct {
    rs_tensor *(*enter)(void *arg, rs_tensor *x);
    rs_tensor *(*leave)(void *arg, rs_tensor *y);
} rsi_wrapping;

typedef struct rsi_model rsi_model;

struct rs_module {
    rsi_owned owned;
    rs_rank *rank;
    const char *name;
    rs_forward_fn *forward; /* also tells what kind of module this is */
    void *state;
    bool training, has_parent;
    rsi_list params, own_params, children;
    rsi_model *model; /* if it is one */

    const rsi_wrapping *wrapping;
    void *wrapping_arg;
    bool no_sync, fsdp_unit;
    rs_module *inner;      /* the module whose pieces this one holds */
    rs_group *shard_group; /* over which its parameters are pieces */
};

/* The two ends of a forward. Each returns the tensor to go on with. */
rs_tensor *rsi_enter_module(rs_module *module, rs_tensor *x);
rs_tensor *rsi_leave_module(rs_module *module, rs_tensor *y);

void rsi_set_grad_sync(rs_module *module, bool sync);

/* Registers the 1-D `piece` as the stretch of `whole` from `first`, under its name, frozen if it
 * is. */
rs_tensor *rsi_add_piece(rs_module *module, rs_tensor *piece, const rs_tensor *whole,
                         int64_t first);

/* ---- clip.c ---- */

bool rsi_holds_param(const rs_module *module, const rs_tensor *param);
double rsi_clip_factor(double norm, double max_norm);
void rsi_scale_grads(rs_module *module, double factor);

bool rsi_list_append(rs_rank *rank, rsi_list *list, void *item);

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
    bool is_adam, wide_state;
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
