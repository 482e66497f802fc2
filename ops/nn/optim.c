/* SGD, Adam and AdamW on whole parameters. */
#include <math.h>
#include <stdlib.h>

#include "map.h"
#include "module.h"
#include "optim.h"
#include "residual.h"

typedef struct {
    const rsi_update *update;
    int64_t count;
} update_job;

static void update_task(void *arg, int64_t task, void *scratch)
{
    const update_job *job = arg;
    const rsi_update_kernels *kernels =
        job->update->param.dtype == RS_F64 ? &rsi_update_f64 : &rsi_update_f32;
    int64_t first = task * RSI_TASK_ELEMENTS;
    (job->update->residual ? rsi_update_with_residual : kernels->apply)(
        job->update, first, rsi_min(RSI_TASK_ELEMENTS, job->count - first));
}

static void run_update(const rs_tensor *param, const rsi_update *update)
{
    rs_parallel_for(param->rank, rsi_ceil_div(param->numel, RSI_TASK_ELEMENTS), 0, update_task,
                    &(update_job){update, param->numel});
}

/* The watcher sees the most precise copy of the weights, which a residual needs put together. */
static void run_watched_update(const rs_tensor *param, const rs_tensor *holder,
                               const rs_tensor *grad, rsi_update update,
                               const rsi_update_watcher *watcher)
{
    int64_t count = param->numel;
    float *merged = update.residual ? rs_alloc(param->rank, count * (int64_t)sizeof *merged) : NULL;
    if (rs_rank_status(param->rank))
        return;
    rsi_array weights = merged ? (rsi_array){merged, RS_F32} : update.param;

    if (merged)
        rsi_merge_masters(merged, update.param.data, update.residual, NULL, count);
    update.grad = watcher->before(param, weights, grad);
    run_update(param, &update);
    if (merged)
        rsi_merge_masters(merged, update.param.data, update.residual, NULL, count);
    bool replaced = watcher->after(param, weights, merged ? NULL : holder);

    if (replaced && merged)
        rsi_split_masters(update.param.data, update.residual, merged, NULL, count);
    if (replaced && update.rounded.data)
        rs_convert(update.rounded.data, update.rounded.dtype, weights.data, weights.dtype, count);
    rs_free(merged);
}

void rsi_apply_update(const rs_tensor *param, rs_tensor *weights, const rs_tensor *grad,
                      rsi_update update)
{
    update.grad = rsi_reading(grad, "optim_step");
    update.param = rsi_writing(weights, "optim_step");
    const rsi_context *context = rsi_healthy_context(param->rank);
    if (context && context->update_watcher)
        run_watched_update(param, weights, grad, update, context->update_watcher);
    else
        run_update(param, &update);
}

/* NULL after an error. */
static rs_tensor *param_of(const rs_optim *optim, int index, const char *op)
{
    optim = rsi_live_optim(optim, op);
    rs_tensor *param = optim ? rs_param_at(optim->params, index) : NULL;
    if (param && index >= optim->slot_count)
        return rsi_refuse(optim->rank,
                          "%s: parameter %d has no state, since it came after the optimizer", op,
                          index);
    return rsi_usable(param) ? param : NULL;
}

int64_t rs_optim_steps(const rs_optim *optim, int index)
{
    return param_of(optim, index, "optim_steps") ? optim->slots[index].steps : 0;
}

void rs_optim_set_steps(rs_optim *optim, int index, int64_t steps)
{
    if (!param_of(optim, index, "optim_set_steps"))
        return;
    if (steps < 0 || steps > RSI_MAX_ELEMENTS)
        rsi_refuse(optim->rank, "optim_set_steps: %" PRId64 " is not from 0 to 2^48", steps);
    else
        optim->slots[index].steps = steps;
}

rs_tensor *rs_optim_master(rs_optim *optim, int index)
{
    rs_tensor *param = param_of(optim, index, "optim_master");
    if (!param)
        return NULL;
    rs_tensor *copy = optim->methods->master ? optim->methods->master(optim, index)
                                             : rsi_converted(param, param->dtype, "optim_master");
    if (copy)
        copy->placement = param->placement;
    return copy;
}

void rs_optim_set_master(rs_optim *optim, int index, rs_tensor *values)
{
    const char *op = "optim_set_master";
    rs_tensor *param = param_of(optim, index, op);
    if (!param || !rsi_all_usable(op, RS_TENSORS(param, values)))
        return;
    if (values->numel != param->numel)
        rsi_refuse(optim->rank, "%s: the values are %s, but %s is %s here", op,
                   rsi_shape_text(values->shape).text, param->name,
                   rsi_shape_text(param->shape).text);
    else if (optim->methods->set_master)
        optim->methods->set_master(optim, index, values);
    else
        rsi_copy_into(param, values, op);
}

rs_tensor *rs_optim_state(rs_optim *optim, int index, int which)
{
    const rs_tensor *param = param_of(optim, index, "optim_state");
    if (!param)
        return NULL;
    if (which < 0 || which >= optim->state_count)
        return rsi_refuse(optim->rank, "optim_state: parameter %d has no state %d", index, which);
    rs_tensor **state = &optim->slots[index].states[which];
    if (!*state) {
        rs_dtype dtype = optim->wide_state || param->dtype == RS_F16 ? rs_dtype_wide(param->dtype)
                                                                     : param->dtype;
        rs_tensor *zeros = rsi_zeros(param->rank, dtype, param->shape, RS_MEMORY_OPTIMIZER);
        if (zeros)
            zeros->placement = param->placement;
        *state = rsi_hold(zeros);
        rs_release(zeros);
    }
    return rs_detach(*state);
}

static void plain_step(rs_optim *optim)
{
    rsi_observe_params(optim->params, true);
    for (int i = 0; i < optim->slot_count; i++) {
        rs_tensor *param = rs_param_at(optim->params, i);
        if (!rs_has_grad(param))
            continue;
        rsi_optim_slot *slot = &optim->slots[i];
        rsi_update update = optim->settings;
        update.step = ++slot->steps;
        if (optim->family == RSI_ADAM || update.momentum != 0)
            update.first = rsi_writing(rs_optim_state(optim, i, 0), "optim_step");
        if (optim->family == RSI_ADAM)
            update.second = rsi_writing(rs_optim_state(optim, i, 1), "optim_step");
        rsi_apply_update(param, param, rs_grad(param), update);
    }
    rsi_observe_params(optim->params, false);
}

void rsi_clear_grads(rs_optim *optim)
{
    for (int i = 0; i < optim->slot_count; i++)
        rs_clear_grad(rs_param_at(optim->params, i));
}

void rsi_observe_params(const rs_module *module, bool gradients)
{
    const rsi_context *context = rsi_healthy_context(module->rank);
    int count = context && context->observe ? rs_param_count(module) : 0;
    for (int i = 0; i < count; i++) {
        /* Gradients in the order in which backward makes them. */
        rs_tensor *param = rs_param_at(module, gradients ? count - 1 - i : i);
        if (!gradients)
            context->observe(module->rank, RSI_SEE_PARAMETER, param->name, param);
        else if (rs_has_grad(param))
            context->observe(module->rank, RSI_SEE_GRADIENT, param->name, rs_grad(param));
    }
}

static void release_optim(void *object)
{
    rs_optim *optim = object;
    for (int i = 0; i < optim->slot_count; i++)
        for (int which = 0; which < optim->state_count; which++)
            rs_release(optim->slots[i].states[which]);
    free(optim->slots);
}

static const char *name_of_optim(const void *object)
{
    return ((const rs_optim *)object)->known_as;
}

RSI_ASSERT_FITS_HANDLE(rs_optim);
static const rsi_owned_kind optim_kind = {
    .noun = "optimizer",
    .advice = "; make it before the step loop, or call rs_keep_optim",
    .name = name_of_optim,
    .release = release_optim};

rs_optim *rsi_live_optim(const rs_optim *optim, const char *op)
{
    return rsi_live(optim, &optim_kind, op);
}

rs_optim *rs_keep_optim(rs_optim *optim)
{
    if (!rsi_live_optim(optim, "keep_optim") || rs_rank_status(optim->rank))
        return NULL;
    rsi_own_for_good(rsi_context_of(optim->rank), &optim->owned);
    return optim;
}

rs_optim *rsi_optim_new(rs_module *params, const rsi_optim_methods *methods,
                        rsi_optim_family family, double lr)
{
    if (!rsi_live_module(params, "optimizer"))
        return NULL;
    int count = rs_param_count(params);
    for (int i = 0; i < count; i++)
        if (!rs_param_at(params, i)->storage->data)
            return rsi_refuse(params->rank,
                              "optimizer: %s has been sharded; give the optimizer the module that "
                              "rs_fsdp returned",
                              rs_param_at(params, i)->name);
    rs_optim *optim = rsi_own(params->rank, sizeof *optim, &optim_kind);
    if (optim)
        optim->slots = rsi_calloc(params->rank, (size_t)count, sizeof *optim->slots);
    if (!optim || !optim->slots)
        return NULL;
    rsi_needs(optim, params);
    if (count > 0)
        rsi_append(optim->known_as, sizeof optim->known_as, "of %s", rs_param_at(params, 0)->name);
    optim->rank = params->rank;
    optim->methods = methods;
    optim->params = params;
    optim->family = family;
    optim->state_count = family == RSI_ADAM ? 2 : 1;
    optim->slot_count = count;
    optim->settings = (rsi_update){.beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8};
    rs_optim_set(optim, RS_LR, lr);
    return rs_rank_status(optim->rank) ? NULL : optim;
}

rs_optim *rsi_decouple_decay(rs_optim *optim)
{
    if (optim) {
        optim->settings.decoupled_decay = true;
        optim->settings.weight_decay = 0.01;
    }
    return optim;
}

static const rsi_optim_methods plain = {plain_step, rsi_clear_grads};

rs_optim *rs_sgd(rs_module *module, double lr)
{
    return rsi_optim_new(module, &plain, RSI_SGD, lr);
}

rs_optim *rs_adam(rs_module *module, double lr)
{
    return rsi_optim_new(module, &plain, RSI_ADAM, lr);
}

rs_optim *rs_adamw(rs_module *module, double lr)
{
    return rsi_decouple_decay(rs_adam(module, lr));
}

typedef struct {
    const char *name;
    double *field, below;
    bool applies;
} hyperparameter;

/* Its field is NULL after an error. */
static hyperparameter find_hyper(const rs_optim *optim, rs_hyper hyper, const char *op)
{
    rs_optim *live = rsi_live_optim(optim, op);
    if (!live)
        return (hyperparameter){0};
    rsi_update *settings = &live->settings;
    const hyperparameter hypers[] = {
        [RS_LR] = {"lr", &settings->lr, INFINITY, true},
        [RS_WEIGHT_DECAY] = {"weight decay", &settings->weight_decay, INFINITY, true},
        [RS_MOMENTUM] = {"momentum", &settings->momentum, INFINITY, live->family != RSI_ADAM},
        [RS_BETA1] = {"beta1", &settings->beta1, 1, live->family != RSI_SGD},
        [RS_BETA2] = {"beta2", &settings->beta2, 1, live->family != RSI_SGD},
        [RS_EPS] = {"eps", &settings->eps, INFINITY, live->family != RSI_SGD},
    };
    if ((unsigned)hyper > RS_EPS)
        rsi_refuse(live->rank, "%s: %d is not a hyperparameter", op, (int)hyper);
    else if (!hypers[hyper].applies)
        rsi_refuse(live->rank, "%s: %s has no %s", op, live->family == RSI_ADAM ? "Adam" : "SGD",
                   hypers[hyper].name);
    else
        return hypers[hyper];
    return (hyperparameter){0};
}

void rs_optim_set(rs_optim *optim, rs_hyper hyper, double value)
{
    hyperparameter found = find_hyper(optim, hyper, "optim_set");
    if (found.field && value >= 0 && value < found.below)
        *found.field = value;
    else if (found.field)
        rsi_refuse(optim->rank, "optim_set: %s is %g, but must be from 0 to below %g", found.name,
                   value, found.below);
}

double rs_optim_get(const rs_optim *optim, rs_hyper hyper)
{
    const double *field = find_hyper(optim, hyper, "optim_get").field;
    return field ? *field : NAN;
}

static void in_scope(rs_optim *optim, void (*method)(rs_optim *optim))
{
    if (rs_rank_status(optim->rank))
        return;
    rs_scope_begin(optim->rank);
    method(optim);
    rs_scope_end(optim->rank, NULL);
}

void rs_optim_step(rs_optim *optim)
{
    if (rsi_live_optim(optim, "optim_step"))
        in_scope(optim, optim->methods->step);
}

void rs_zero_grad(rs_optim *optim)
{
    if (rsi_live_optim(optim, "zero_grad"))
        in_scope(optim, optim->methods->zero_grad);
}

rs_module *rs_optim_params(const rs_optim *optim)
{
    return rsi_live_optim(optim, "optim_params") ? optim->params : NULL;
}
