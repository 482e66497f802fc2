/* An optimizer whose update is the user's. Each update passes the context's watcher as a built-in
 * one does, so it is judged in the same way. */
#include "map.h"
#include "module.h"
#include "optim.h"

typedef struct {
    rs_update_fn *update;
    void *arg;
} own_update;

/* The gradient that the watcher wants used, which may be another run's. */
static rs_tensor *watched_gradient(const rsi_update_watcher *watcher, rs_tensor *param,
                                   rsi_array weights)
{
    rs_tensor *grad = rs_grad(param);
    rsi_array own = rsi_reading(grad, "optim_step");
    if (!own.data)
        return NULL;
    rsi_array given = watcher->before(param, weights, grad);
    if (given.data == own.data)
        return grad;
    rs_tensor *copy = rs_clone(grad);
    if (copy)
        rs_convert(copy->storage->data, copy->dtype, given.data, given.dtype, copy->numel);
    return copy;
}

static void update_param(rs_optim *optim, int index)
{
    const own_update *own = optim->state;
    const rsi_update_watcher *watcher = rsi_context_of(optim->rank)->update_watcher;
    rs_tensor *param = rs_param_at(optim->params, index);
    rsi_array weights = rsi_writing(param, "optim_step");
    if (!weights.data || !rsi_read(rs_grad(param), "optim_step"))
        return;
    rs_tensor *grad = watcher ? watched_gradient(watcher, param, weights) : rs_grad(param);
    optim->slots[index].steps++;
    if (grad)
        own->update(optim, index, param, grad, own->arg);
    rsi_write(param, "optim_step"); /* the update may have recorded it, or left it in flight */
    if (watcher)
        watcher->after(param, weights, param);
}

static void step(rs_optim *optim)
{
    bool grad_enabled = rs_set_grad_enabled(optim->rank, false);
    rsi_observe_params(optim->params, true);
    for (int i = 0; i < optim->slot_count; i++) {
        rs_scope_begin(optim->rank);
        if (rs_has_grad(rs_param_at(optim->params, i)))
            update_param(optim, i);
        rs_scope_end(optim->rank, NULL);
    }
    rsi_observe_params(optim->params, false);
    rs_set_grad_enabled(optim->rank, grad_enabled);
}

static const rsi_optim_methods methods = {step, rsi_clear_grads};

rs_optim *rs_optim_new(rs_module *module, double lr, int states, rs_update_fn *update, void *arg)
{
    if (!rsi_live_module(module, "optim_new"))
        return NULL;
    if (!update || states < 0 || states > RSI_MOST_STATES)
        return rsi_refuse(module->rank,
                          "optim_new: it needs an update function, and 0 to %d states",
                          RSI_MOST_STATES);
    rs_scope_begin(module->rank);
    own_update *own = rs_scope_alloc(module->rank, sizeof *own);
    rs_optim *optim = rsi_optim_new(module, &methods, RSI_OWN_OPTIMIZER, lr);
    if (optim && own) {
        *own = (own_update){update, arg};
        optim->state = own;
        optim->state_count = states;
        optim->wide_state = true;
    }
    rsi_scope_end_into(module->rank, optim);
    return optim;
}
