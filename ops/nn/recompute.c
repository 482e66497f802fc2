/* Recomputation, or activation checkpointing (Chen et al. 2016): memory for a second forward.
 *
 *     forward      x --> [ the module, with no graph ] --> y        only x is kept
 *     backward     x --> [ the module, with a graph  ] --> y
 *                  dx <-- [ a backward through that  ] <-- dy
 *
 * The second forward must repeat the first, or the gradient is that of another function. PyTorch
 * saves its generator's state for that. Here a dropout mask depends only on a name, the step and
 * the placement, so it comes out the same, and a hash of y shows if anything else does not. */
#include <xxhash.h>

#include "module.h"

/* What a forward finds in the rank's context. */
typedef struct {
    bool grad_enabled, autocast;
    rs_dtype autocast_dtype;
    int64_t step;
    void (*observe)(rs_rank *rank, rsi_observation what, const char *name, rs_tensor *x);
} conditions;

static conditions conditions_of(const rsi_context *c)
{
    return (conditions){c->grad_enabled, c->autocast, c->autocast_dtype, c->step, c->observe};
}

static void impose(rsi_context *c, conditions these)
{
    c->grad_enabled = these.grad_enabled;
    c->autocast = these.autocast;
    c->autocast_dtype = these.autocast_dtype;
    c->step = these.step;
    c->observe = these.observe;
}

typedef struct {
    rs_module *module;
    conditions conditions;
    uint64_t hash;
} first_forward;

static uint64_t hash_of(const rs_tensor *y)
{
    const void *data = rsi_read(y, "recompute");
    return data ? XXH3_64bits(data, (size_t)rsi_bytes_of(y)) : 0;
}

static void recompute_backward(rs_node *node, rs_tensor *dy)
{
    const first_forward *first = rs_saved_state(node);
    rsi_context *context = dy->storage->context;
    conditions of_backward = conditions_of(context);
    int64_t made = context->nodes_made;

    impose(context, first->conditions);
    context->observe = NULL; /* these outputs have been seen */
    rs_tensor *y = rs_forward(first->module, rsi_as_input(rs_saved(node, 0), node, 0));
    impose(context, of_backward);

    if (hash_of(y) != first->hash)
        rsi_refuse(dy->rank,
                   "the second forward of the module %s differs from the first; has something that "
                   "it reads changed since?",
                   first->module->known_as);
    rsi_backward_within(node, made, y, dy);
}

/* Lists the parameters of each module of the tree from `count` on, unless `list` is NULL. Returns
 * the new count. Under FSDP these include the whole ones, which rs_param_at leaves out. */
static int list_params(const rs_module *module, rs_tensor **list, int count)
{
    for (int i = 0; list && i < module->own_params.count; i++)
        list[count + i] = module->own_params.items[i];
    count += module->own_params.count;
    for (int i = 0; i < module->children.count; i++)
        count = list_params(module->children.items[i], list, count);
    return count;
}

rs_tensor *rs_recompute(rs_module *module, rs_tensor *x)
{
    module = rsi_live_module(module, "recompute");
    rsi_context *context = rsi_healthy_context(module ? module->rank : NULL);
    if (!module || !context || !context->grad_enabled)
        return rs_forward(module, x);
    rs_scope_begin(module->rank);
    first_forward first = {module, conditions_of(context)};
    context->grad_enabled = false;
    rs_tensor *y = rs_detach(rs_forward(module, x));
    context->grad_enabled = true;
    first.hash = hash_of(y);

    int count = list_params(module, NULL, 1);
    rs_tensor **inputs = rs_scope_alloc(module->rank, count * (int64_t)sizeof(rs_tensor *));
    if (inputs) {
        inputs[0] = x;
        list_params(module, inputs, 1);
    }
    y = rs_track(y, "recompute", inputs, count, recompute_backward);
    rsi_guard_node(y, module);
    return rs_scope_end(
        module->rank, rs_save_state(rs_save_for_backward(y, RS_TENSORS(x)), &first, sizeof first));
}
