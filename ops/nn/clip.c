/* Clipping by the norm of all gradients together. */
#include <math.h>

#include "nn_internal.h"

double rs_grad_norm(rs_module *module)
{
    if (!module)
        return NAN;
    rs_scope_begin(module->rank);
    double squares = 0;
    for (int i = 0; i < rs_param_count(module); i++)
        if (rs_has_grad(rs_param_at(module, i)))
            squares += rsi_sum_of_squares(rs_grad(rs_param_at(module, i)));
    /* Squares add up across shards. Norms do not, and neither do clipping factors. */
    if (rs_group_size(module->shard_group) > 1) {
        rs_label(module->rank, "gradient norm");
        rs_bus_all_reduce(module->shard_group, &squares, &squares, 1, RS_F64, RS_SUM, NULL);
    }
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
    double norm = rs_grad_norm(module);
    rsi_scale_grads(module, rsi_clip_factor(norm, max_norm));
    return norm;
}
