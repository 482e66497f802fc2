/* MMEngine's OptimWrapper and AmpOptimWrapper, with PyTorch's GradScaler. */
#include <float.h>
#include <math.h>
#include <ranksim/math.h>
#include <ranksim/training.h>

#include "clip.h"
#include "grad_sync.h"
#include "module.h"
#include "optim.h"
#include "optim_wrapper.h"

RSI_ASSERT_FITS_HANDLE(rs_optim_wrapper);
static const rsi_owned_kind wrapper_kind = {.noun = "optimizer wrapper",
                                            .advice = "; make it before the step loop"};

rs_optim_wrapper *rsi_live_wrapper(const rs_optim_wrapper *wrapper, const char *op)
{
    return rsi_live(wrapper, &wrapper_kind, op);
}

rs_optim_wrapper *rs_optim_wrapper_new(rs_optim *optim, int64_t accumulate, int64_t total)
{
    if (!rsi_live_optim(optim, "optim_wrapper"))
        return NULL;
    if (accumulate < 1 || total < 0)
        return rsi_refuse(optim->rank,
                          "optim_wrapper: it accumulates 1 loss or more, of a total of 0 or more");
    rs_optim_wrapper *wrapper = rsi_own(optim->rank, sizeof *wrapper, &wrapper_kind);
    if (wrapper)
        *wrapper = (rs_optim_wrapper){.owned = wrapper->owned,
                                      .optim = optim,
                                      .accumulate = accumulate,
                                      .total = total,
                                      .scale = 1,
                                      .norm = NAN};
    return wrapper;
}

static bool accepts(const rs_optim_wrapper *wrapper, bool valid, const char *need)
{
    return rsi_live_wrapper(wrapper, "optim_wrapper") &&
           (valid || rsi_refuse(wrapper->optim->rank, "optim_wrapper: %s", need));
}

void rs_wrapper_clip_norm(rs_optim_wrapper *wrapper, double max_norm)
{
    if (accepts(wrapper, max_norm >= 0, "the norm to clip to is negative"))
        wrapper->max_norm = max_norm;
}

void rs_wrapper_clip_value(rs_optim_wrapper *wrapper, double limit)
{
    if (accepts(wrapper, limit >= 0, "the value to clip to is negative"))
        wrapper->limit = limit;
}

void rs_wrapper_autocast(rs_optim_wrapper *wrapper, rs_dtype dtype)
{
    if (accepts(wrapper, rs_dtype_is_float(dtype), "autocast needs a float type")) {
        wrapper->autocasts = true;
        wrapper->autocast_dtype = dtype;
    }
}

static bool has_f16_params(const rs_module *params)
{
    for (int i = 0; i < rs_param_count(params); i++)
        if (rs_param_at(params, i)->node && rs_param_at(params, i)->dtype == RS_F16)
            return true;
    return false;
}

void rs_wrapper_scale_loss(rs_optim_wrapper *wrapper, double scale, int64_t growth_interval)
{
    if (accepts(wrapper, scale > 0 && scale <= FLT_MAX && growth_interval >= 0,
                "the loss scale must be a positive f32, and its interval 0 or more") &&
        accepts(wrapper, !has_f16_params(wrapper->optim->params),
                "f16 gradients underflow when unscaled; keep the parameters in f32 and autocast")) {
        wrapper->scales = true;
        wrapper->scale = scale;
        if (growth_interval != wrapper->growth_interval)
            wrapper->good_updates = 0;
        wrapper->growth_interval = growth_interval;
    }
}

void rs_wrapper_before_step(rs_optim_wrapper *wrapper, void (*hook)(void *arg), void *arg)
{
    if (rsi_live_wrapper(wrapper, "wrapper_before_step")) {
        wrapper->before_step = hook;
        wrapper->before_step_arg = arg;
    }
}

static bool ends_window(const rs_optim_wrapper *wrapper, int64_t losses)
{
    return losses % wrapper->accumulate == 0 || losses == wrapper->total;
}

void rs_wrapper_begin(rs_optim_wrapper *wrapper, rs_module *model)
{
    if (!rsi_live_wrapper(wrapper, "wrapper_begin"))
        return;
    rsi_set_grad_sync(model, ends_window(wrapper, wrapper->losses + 1));
    if (wrapper->autocasts)
        rs_autocast_begin(wrapper->optim->rank, wrapper->autocast_dtype);
}

void rs_wrapper_end(rs_optim_wrapper *wrapper, rs_module *model)
{
    rsi_set_grad_sync(model, true);
    if (rsi_live_wrapper(wrapper, "wrapper_end") && wrapper->autocasts)
        rs_autocast_end(wrapper->optim->rank);
}

/* How many losses the present window has: fewer in the last, if the total is known. In
 * MMEngine a dict of optimizers skips this rule; here each wrapper has its own total. */
static int64_t window_length(const rs_optim_wrapper *wrapper)
{
    int64_t remainder = wrapper->total % wrapper->accumulate;
    return wrapper->total && wrapper->losses >= wrapper->total - remainder ? remainder
                                                                           : wrapper->accumulate;
}

static void adjust_scale(rs_optim_wrapper *wrapper, bool overflowed)
{
    wrapper->good_updates = overflowed ? 0 : wrapper->good_updates + 1;
    if (wrapper->growth_interval == 0)
        return;
    if (overflowed)
        wrapper->scale /= 2;
    if (wrapper->good_updates >= wrapper->growth_interval) {
        wrapper->scale *= wrapper->scale * 2 <= FLT_MAX ? 2 : 1;
        wrapper->good_updates = 0;
    }
}

/* Ranks agree on an overflow because they agree on the norm: DDP has averaged their gradients, and
 * under FSDP the norm is over all shards. PyTorch's FSDP agrees only with its sharded scaler, and
 * MMEngine's wrapper clips by each rank's local norm. */
static rs_update_outcome update(rs_optim_wrapper *wrapper)
{
    rs_module *params = wrapper->optim->params;
    rsi_scale_grads(params, 1 / wrapper->scale);
    if (wrapper->scales || wrapper->max_norm > 0)
        wrapper->norm = rs_grad_norm(params);
    bool overflowed = wrapper->scales && !isfinite(wrapper->norm);
    if (!overflowed) {
        rsi_scale_grads(params, rsi_clip_factor(wrapper->norm, wrapper->max_norm));
        for (int i = 0; wrapper->limit > 0 && i < rs_param_count(params); i++)
            if (rs_has_grad(rs_param_at(params, i)))
                rs_clamp_(rs_grad(rs_param_at(params, i)), -wrapper->limit, wrapper->limit);
        if (wrapper->before_step && !rs_rank_status(params->rank))
            wrapper->before_step(wrapper->before_step_arg);
        rs_optim_step(wrapper->optim);
    }
    adjust_scale(wrapper, overflowed);
    rs_zero_grad(wrapper->optim);
    return overflowed ? RS_SKIPPED : RS_UPDATED;
}

void rs_update_params(rs_optim_wrapper *wrapper, rs_tensor *loss)
{
    if (!accepts(wrapper, rsi_live_tensor(loss, "update_params"), "the loss is NULL") ||
        !accepts(wrapper, !wrapper->total || wrapper->losses < wrapper->total,
                 "there are more losses than its total"))
        return;
    rs_scope_begin(loss->rank);
    loss = rs_mul_scalar(loss, 1.0 / (double)window_length(wrapper));
    rs_backward(wrapper->scales
                    ? rs_mul_scalar(rs_cast(loss, rs_dtype_wide(rs_dtype_of(loss))), wrapper->scale)
                    : loss);
    wrapper->norm = NAN;
    wrapper->outcome = ends_window(wrapper, ++wrapper->losses) ? update(wrapper) : RS_ACCUMULATED;
    rs_scope_end(wrapper->optim->rank, NULL);
}

rs_update_outcome rs_wrapper_outcome(const rs_optim_wrapper *wrapper)
{
    return rsi_live_wrapper(wrapper, "wrapper_outcome") ? wrapper->outcome : RS_ACCUMULATED;
}

double rs_wrapper_grad_norm(const rs_optim_wrapper *wrapper)
{
    return rsi_live_wrapper(wrapper, "wrapper_grad_norm") ? wrapper->norm : NAN;
}

double rs_wrapper_loss_scale(const rs_optim_wrapper *wrapper)
{
    return rsi_live_wrapper(wrapper, "wrapper_loss_scale") ? wrapper->scale : NAN;
}
