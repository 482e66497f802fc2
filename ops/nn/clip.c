/* Clipping by the norm of all gradients together. */
#include <math.h>
#include <ranksim/optim.h>

#include "clip.h"
#include "math_internal.h"
#include "module.h"

static const rsi_attachment_kind shard_group_kind = {sizeof(rs_group *)};

void rsi_set_shard_group(rs_module *module, rs_group *group)
{
    rs_group **attached = rsi_attach(module->rank, &module->attachments, &shard_group_kind);
    if (attached)
        *attached = group;
}

/* NULL unless the module's parameters are shards. */
static rs_group *shard_group_of(const rs_module *module)
{
    rs_group **attached = rsi_attached(module->attachments, &shard_group_kind);
    return attached ? *attached : NULL;
}

static double squares_of(rs_tensor *param)
{
    return rs_has_grad(param) ? rsi_sum_of_squares(rs_grad(param)) : 0;
}

static bool is_shard(const rs_module *module, const rs_tensor *param)
{
    if (shard_group_of(module))
        return rsi_holds_param(module, param);
    for (int i = 0; i < rs_child_count(module); i++)
        if (is_shard(rs_child_at(module, i), param))
            return true;
    return false;
}

/* Of the sharded modules in the tree. Squares add up across shards. Norms do not, and neither do
 * clipping factors. */
static double sharded_squares(const rs_module *module)
{
    rs_group *group = shard_group_of(module);
    double squares = 0;
    for (int i = 0; !group && i < rs_child_count(module); i++)
        squares += sharded_squares(rs_child_at(module, i));
    for (int i = 0; group && i < rs_param_count(module); i++)
        squares += squares_of(rs_param_at(module, i));
    if (rs_group_size(group) > 1) {
        rs_label(module->rank, "gradient norm");
        rs_bus_all_reduce(group, &squares, &squares, 1, RS_F64, RS_SUM, NULL);
    }
    return squares;
}

double rs_grad_norm(rs_module *module)
{
    if (!rsi_live_module(module, "grad_norm"))
        return NAN;
    rs_scope_begin(module->rank);
    double squares = sharded_squares(module);
    for (int i = 0; i < rs_param_count(module); i++)
        if (!is_shard(module, rs_param_at(module, i)))
            squares += squares_of(rs_param_at(module, i));
    rs_scope_end(module->rank, NULL);
    return rs_rank_status(module->rank) ? NAN : sqrt(squares);
}

double rsi_clip_factor(double norm, double max_norm)
{
    return max_norm > 0 ? fmin(1, max_norm / (norm + 1e-6)) : 1;
}

void rsi_scale_grads(rs_module *module, double factor)
{
    for (int i = 0; factor != 1 && i < rs_param_count(module); i++) {
        rs_tensor *grad =
            rs_has_grad(rs_param_at(module, i)) ? rs_grad(rs_param_at(module, i)) : NULL;
        rs_mul_scalar_(grad, factor);
        rs_release(grad);
    }
}

double rs_clip_grad_norm(rs_module *module, double max_norm)
{
    module = rsi_live_module(module, "clip_grad_norm");
    if (module && !(max_norm >= 0))
        rsi_refuse(module->rank, "clip_grad_norm: the norm to clip to is %g, not 0 or more",
                   max_norm);
    double norm = rs_grad_norm(module);
    rsi_scale_grads(module, rsi_clip_factor(norm, max_norm));
    return norm;
}
