/* The GPT's parameters on the tp, dp and pp grid, stepped on random gradients, against one rank.
 * The loss is the sum of each parameter's product with its gradient, averaged over dp.
 *
 * In MindSpeed's test of reuse_fp32_param, every stage builds all the layers and the optimizer
 * reads gradients of zero. Here a stage holds its own layers, and the gradients arrive. */
#include <math.h>
#include <stdio.h>

#include "bounds.h"
#include "gpt_model.h"
#include "gpt_training.h"
#include "option_checks.h"
#include "recording.h"

/* One dp rank's gradient for this rank's part of a parameter, out of [dp, ...global shape]. */
static rs_tensor *draw_gradient(rs_rank *r, rs_tensor *param, int64_t dp_rank)
{
    rs_shape shape = rs_shape_of(param),
             stacked = {shape.ndim + 1, {1, shape.dims[0], shape.dims[1]}};
    rs_tensor *grad = rs_as_slice(rs_empty(r, rs_dtype_of(param), stacked), 0, dp_rank, dp_size(r));
    for (int dim = 0; dim < shape.ndim; dim++)
        grad = rs_as_slice(grad, dim + 1, rs_global_first(param, dim), rs_global_dim(param, dim));
    char name[128];
    snprintf(name, sizeof name, "%s.grad", rs_name_of(param));
    return rs_reshape(rs_init_normal(grad, name, 0, 1), shape);
}

static void record_loss(rs_rank *r, double term)
{
    rs_tensor *share =
        rs_full(r, rs_dtype_wide(rs_default_dtype(r)), RS_SCALAR, term / (double)dp_size(r));
    rs_record(r, "loss", rs_as_partial(share, rs_world_group(r), RS_SUM));
}

static void single(rs_rank *r)
{
    gpt g = {.r = r};
    plain_optimizer plain = plain_optimizer_new(r, gpt_chunk(&g, 0, 1));
    while (rs_next_step(r)) {
        plain_zero_grad(&plain);
        double loss = 0;
        for (int i = 0; i < rs_param_count(plain.model); i++) {
            for (int64_t dp_rank = 0; dp_rank < dp_size(r); dp_rank++) {
                rs_scope_begin(r);
                rs_tensor *param = rs_param_at(plain.model, i),
                          *grad = draw_gradient(r, param, dp_rank);
                loss += rs_item(rs_dot(rs_detach(param), grad));
                rs_add_(rs_grad(param), grad, 1 / (double)dp_size(r));
                rs_scope_end(r, NULL);
            }
        }
        record_loss(r, loss);
        plain_step(r, &plain);
        record_values(r, plain.model);
    }
}

static void parallel(rs_rank *r)
{
    rs_mesh *grid = rs_mesh_megatron(rs_world_group(r), (int)rs_int(r, "tp"), (int)rs_int(r, "pp"));
    gpt g = {.r = r, .grid = grid};
    rs_module *stage = gpt_chunk(&g, rs_group_index(rs_mesh_group(grid, "pp")), rs_int(r, "pp"));
    rs_optim *optim = grid_optimizer(r, &stage, 1, grid);
    int dp_rank = rs_group_index(rs_mesh_group(grid, "dp"));

    while (rs_next_step(r)) {
        rs_zero_grad(optim);
        double loss = 0;
        for (int i = rs_param_count(stage) - 1; i >= 0; i--) {
            rs_scope_begin(r);
            rs_tensor *param = rs_param_at(stage, i), *grad = draw_gradient(r, param, dp_rank);
            bool sharded = rs_global_dim(param, 0) * rs_global_dim(param, -1) >
                           rs_dim(param, 0) * rs_dim(param, -1);
            if (sharded || rs_group_index(gpt_tp_group(&g)) == 0)
                loss += rs_item(rs_dot(rs_detach(param), grad));
            rs_backward_with(param, grad);
            rs_scope_end(r, NULL);
        }
        record_loss(r, loss);
        rs_optim_step(optim);
        rs_grid_sync(optim);
        record_number(r, "grad_norm", rs_grid_grad_norm(optim));
        record_values(r, stage);
    }
}

/* A gradient is the average of dp terms of size 1, and the loss a sum over all weights. */
static void compare_with_single(rs_scenario *s, rs_rank *r, const char *variant)
{
    rs_dtype dtype = rs_default_dtype(r);
    double hidden = (double)rs_int(r, "hidden");
    double rounding = rounding_bound(rs_dtype_wide(dtype), 16 + (double)dp_size(r), 0);
    double count = hidden * (13 * hidden * (double)rs_int(r, "layers") +
                             2 * (double)rs_int(r, "vocab") + (double)rs_int(r, "seq"));
    double ties = rs_switch(r, "reuse-fp32-param") ? rs_dtype_epsilon(dtype) / 8 : 0;

    compare_each_step(s, variant, "*.grad", rounding, rounding);
    compare_each_step(s, variant, "grad_norm", rounding, 0);
    compare_each_step(s, variant, "loss", rounding, sqrt(count) * (rounding + ties));
    compare_weights(s, r, variant);
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    check_gpt_training(s, r);
    require_multiple(r, "layers", "--pp", rs_int(r, "pp"));
    if (rs_rank_status(r))
        return;
    if (rs_switch(r, "reuse-fp32-param")) {
        rs_variant(s, "plain", parallel, "reuse-fp32-param=off deterministic=off");
        compare_with_single(s, r, "plain");
        /* The masters are the same, so only a tie can round otherwise, and by one ulp. */
        double ulp = rs_switch(r, "deterministic") ? 0 : rs_dtype_epsilon(RS_BF16);
        rs_compare_by(s, "parallel", "plain", "*.@(weight|bias)", RS_EACH_ELEMENT, ulp, 0);
    }
    rs_variant(s, "parallel", parallel, "");
    compare_with_single(s, r, "parallel");
}

RS_SCENARIO(optimizer, s,
            "Megatron's mixed-precision and distributed optimizers against AdamW on one rank")
{
    rs_defaults(s, "ranks=8 steps=10 dtype=bf16");
    declare_gpt_training(s);
    rs_checkpoints(s, "layers hidden heads vocab seq");
    rs_variant(s, "single", single, "ranks=1");
    rs_prepare(s, prepare);
}
