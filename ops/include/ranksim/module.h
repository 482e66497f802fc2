/* Modules: a forward function, named parameters and child modules. */
#ifndef RANKSIM_MODULE_H
#define RANKSIM_MODULE_H

#include <ranksim/math.h>

typedef struct rs_module rs_module;

/* Stands for two arguments: an array of modules and its length. */
#define RS_MODULES(...)                                                                            \
    (rs_module *[]){__VA_ARGS__}, (int)(sizeof((rs_module *[]){__VA_ARGS__}) / sizeof(rs_module *))

/* Runs the module's forward in a scope of its own. */
RS_API rs_tensor *rs_forward(rs_module *module, rs_tensor *x);

/* Makes the module last until the rank's end, with its parameters, its children and any DDP or FSDP
 * around it. A tensor in a state of your own needs rs_keep. Returns the same handle. */
RS_API rs_module *rs_keep_module(rs_module *module);

/* The same, but only `x` is kept for backward, which runs the forward again. That must give the
 * same bits, as rs_dropout does, and need gradients only for `x` and the module's parameters. */
RS_API rs_tensor *rs_recompute(rs_module *module, rs_tensor *x);

/* Parameters in registration order, children's included and shared ones once. */
RS_API int rs_param_count(const rs_module *module);
RS_API rs_tensor *rs_param_at(const rs_module *module, int index);

/* By full name, such as "conv1.weight". It is an error if there is none. */
RS_API rs_tensor *rs_param_named(const rs_module *module, const char *name);

/* A parameter's full name; "" for any other tensor. */
RS_API const char *rs_name_of(const rs_tensor *param);

RS_API int rs_child_count(const rs_module *module);
RS_API rs_module *rs_child_at(const rs_module *module, int index);

/* Training mode, the default, or evaluation mode; for the module and all below it. */
RS_API void rs_set_training(rs_module *module, bool training);
RS_API bool rs_is_training(const rs_module *module);

/* Stops its parameters from collecting gradients. Returns the module. */
RS_API rs_module *rs_freeze(rs_module *module);

/* ---- Modules of your own ---- */

typedef rs_tensor *rs_forward_fn(rs_module *self, rs_tensor *x);

/* `name` is the full prefix of its parameters' names, and may be "". The module keeps a copy of
 * `state`. `forward` may be NULL for one that only holds parameters or children. */
RS_API rs_module *rs_module_new(rs_rank *rank, const char *name, rs_forward_fn *forward,
                                const void *state, int64_t state_bytes);
RS_API void *rs_module_state(const rs_module *module);

/* Registers `value`, with its placement, as the parameter "<module's name>.<name>", and returns it
 * for one of the rs_init functions, to which a NULL name means the parameter's own. */
RS_API rs_tensor *rs_add_param(rs_module *module, const char *name, rs_tensor *value);

/* Registers another module's parameter under its existing name, to tie weights. Returns it. */
RS_API rs_tensor *rs_share_param(rs_module *module, rs_tensor *param);

/* Registers a child, which must have all its parameters by now. Returns the child. */
RS_API rs_module *rs_add_child(rs_module *module, rs_module *child);

/* ---- Plain layers, initialised as PyTorch's are ---- */

RS_API rs_module *rs_sequential(rs_rank *rank, rs_module *const *children, int count);
RS_API rs_module *rs_nn_relu(rs_rank *rank);
RS_API rs_module *rs_nn_gelu(rs_rank *rank);

/* With a bias. */
RS_API rs_module *rs_nn_linear(rs_rank *rank, const char *name, int64_t in, int64_t out);

/* With a bias; 2-D or 3-D, as `kernel` has two or three entries. See rs_conv. */
RS_API rs_module *rs_nn_conv(rs_rank *rank, const char *name, int64_t in, int64_t out,
                             rs_shape kernel, rs_shape stride, rs_shape padding, rs_shape dilation);

#endif
