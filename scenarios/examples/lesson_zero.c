/* ZeRO, stage 1 (Rajbhandari et al., 2020): data parallelism that shards the optimizer's state.
 *
 * DDP all-reduces the gradients, and then every rank makes the same update with the same state. An
 * all-reduce is a reduce-scatter and an all-gather, so put the update between the two:
 *
 *             own gradient    reduce-scatter    update    all-gather
 *   rank 0     [a0 a1]        [(a0 + b0) / 2]    [w0]      [w0 w1]
 *   rank 1     [b0 b1]        [(a1 + b1) / 2]    [w1]      [w0 w1]
 *
 * The traffic is the same, and each rank keeps momentum, or Adam's moments, for its shard only. */
#include <ranksim.h>

enum { ROWS_PER_RANK = 4, WIDTH_PER_RANK = 3 };

static rs_module *new_model(rs_rank *r)
{
    int64_t width = WIDTH_PER_RANK * rs_int(r, "ranks"); /* so that the shards need no padding */
    rs_module *fc1 = rs_nn_linear(r, "fc1", 8, width);
    rs_module *fc2 = rs_nn_linear(r, "fc2", width, width);
    return rs_sequential(r, RS_MODULES(fc1, rs_nn_gelu(r), fc2));
}

static rs_optim *new_optimizer(rs_module *params)
{
    rs_optim *sgd = rs_sgd(params, 0.1);
    rs_optim_set(sgd, RS_MOMENTUM, 0.9);
    return sgd;
}

/* Forward and backward on this rank's rows of the batch. One rank alone has them all. */
static void compute_gradients(rs_rank *r, rs_module *model)
{
    rs_group *dp = rs_world_group(r);
    int64_t rows = ROWS_PER_RANK * rs_int(r, "ranks") / rs_group_size(dp);
    rs_tensor *x = rs_as_shard(rs_empty(r, rs_default_dtype(r), RS_SHAPE(rows, 8)), dp, 0);
    rs_tensor *y = rs_forward(model, rs_init_normal(x, "x", 0, 1));
    rs_tensor *loss = rs_mse_loss(y, rs_full(r, rs_dtype_of(y), rs_shape_of(y), 1));
    rs_backward(loss);
    rs_record(r, "loss", rs_as_partial(loss, dp, RS_AVG));
}

static void single(rs_rank *r)
{
    rs_module *model = new_model(r);
    rs_optim *optim = new_optimizer(model);
    while (rs_next_step(r)) {
        compute_gradients(r, model);
        rs_optim_step(optim);
        rs_record_params(r, model);
        rs_zero_grad(optim);
    }
}

/* Copies this rank's stretch of the flattened parameter, and gives it room for a gradient. */
static void add_shard(rs_module *shards, rs_tensor *param, rs_group *dp)
{
    int64_t count = rs_numel(param) / rs_group_size(dp), first = count * rs_group_index(dp);
    rs_tensor *flat = rs_reshape(rs_detach(param), RS_SHAPE(-1));
    rs_tensor *copy = rs_clone(rs_slice(flat, 0, first, count));
    rs_tensor *shard =
        rs_add_param(shards, rs_name_of(param), rs_as_flat_piece(copy, param, first));
    rs_set_grad(shard, rs_empty(rs_rank_of(param), rs_dtype_of(param), RS_SHAPE(count)));
}

static void parallel(rs_rank *r)
{
    rs_group *dp = rs_world_group(r);
    rs_module *model = new_model(r), *shards = rs_module_new(r, "", NULL, NULL, 0);
    for (int i = 0; i < rs_param_count(model); i++)
        add_shard(shards, rs_param_at(model, i), dp);
    rs_optim *optim = new_optimizer(shards); /* it never sees a whole parameter */

    while (rs_next_step(r)) {
        compute_gradients(r, model);
        for (int i = 0; i < rs_param_count(model); i++) {
            rs_tensor *param = rs_param_at(model, i), *shard = rs_param_at(shards, i);
            rs_reduce_scatter(rs_grad(shard), rs_grad(param), dp, RS_AVG);
            rs_clear_grad(param);
        }
        rs_optim_step(optim);
        rs_record_params(r, shards); /* the judge puts the shards together */
        for (int i = 0; i < rs_param_count(model); i++)
            rs_all_gather(rs_param_at(model, i), rs_param_at(shards, i), dp);
        rs_record_params(r, model); /* and checks that every rank's copy has the same bits */
    }
}

RS_SCENARIO(lesson_zero, s, "ZeRO by hand, against a plain optimizer on the whole batch")
{
    rs_defaults(s, "ranks=4 steps=5");
    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_compare(s, "parallel", "single", "*", 1e-4, 1e-6); /* for `run` in f32; verify needs none */
}
