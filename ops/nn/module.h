/* The module tree from the inside. */
#ifndef RSI_MODULE_H
#define RSI_MODULE_H

#include <ranksim/module.h>

#include "tensor.h"

typedef struct {
    int count, capacity;
    void **items;
} rsi_list;

/* What a wrapper does around a module's forward; either may be NULL. `x` is NULL for a model. */
typedef struct {
    rs_tensor *(*enter)(void *arg, rs_tensor *x);
    rs_tensor *(*leave)(void *arg, rs_tensor *y);
} rsi_wrapping;

struct rs_module {
    rsi_owned owned;
    rs_rank *rank;
    char *name;
    char known_as[64]; /* for errors: the name in quotes, or else that of its first parameter */
    rs_forward_fn *forward; /* also tells what kind of module this is */
    void *state;
    bool training, has_parent;
    rsi_list params, own_params, children;
    const rsi_wrapping *wrapping;
    void *wrapping_arg;
    rsi_attachment *attachments;
};

extern const rsi_owned_kind rsi_module_kind;

/* See rsi_live. */
static inline rs_module *rsi_live_module(const rs_module *module, const char *op)
{
    return rsi_live(module, &rsi_module_kind, op);
}

/* The two ends of a forward. Each returns the tensor to go on with. */
rs_tensor *rsi_enter_module(rs_module *module, rs_tensor *x);
rs_tensor *rsi_leave_module(rs_module *module, rs_tensor *y);

/* As rs_add_child, but the child's parameters do not become the module's. */
void rsi_add_child_without_params(rs_module *module, rs_module *child);

/* Registers the 1-D `shard` as the stretch of `whole` from `first`. It takes the name of `whole`,
 * and is frozen if that is. */
rs_tensor *rsi_add_param_shard(rs_module *module, rs_tensor *shard, const rs_tensor *whole,
                               int64_t first);

bool rsi_holds_param(const rs_module *module, const rs_tensor *param);

/* Whether more than one module holds it. */
bool rsi_is_shared(const rs_tensor *param);

/* `hook` runs before the forward of each module that holds `param` as its own. */
void rsi_before_use(rs_tensor *param, void (*hook)(void *arg), void *arg);

/* That hook and the parameter's gradient hook use the state of the handle `owner`. */
void rsi_guard_hooks(rs_tensor *param, const void *owner);

#endif
