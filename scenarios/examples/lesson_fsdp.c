/* FSDP, or ZeRO stage 3 (Zhao et al., 2023): data parallelism that shards the weights themselves.
 * A rank keeps some rows of each weight, and has a whole one only while that layer computes:
 *
 *   forward     all-gather W -> y = x W^T -> free W
 *   backward    all-gather W -> dx = dy W -> free W -> dW = dy^T x -> reduce-scatter dW
 *
 * Gradients and the optimizer's state are then shards too. The price is the second all-gather,
 * which makes the traffic one and a half times DDP's. */
#include <math.h>
#include <ranksim.h>

enum { LAYERS = 3, ROWS_PER_RANK = 4, WIDTH_PER_RANK = 3 };

static rs_tensor *gather_weight(rs_tensor *shard)
{
    int64_t width = rs_dim(shard, 1);
    rs_tensor *weight = rs_empty(rs_rank_of(shard), rs_dtype_of(shard), RS_SHAPE(width, width));
    rs_all_gather(weight, shard, rs_world_group(rs_rank_of(shard)));
    return weight;
}

static void fsdp_linear_backward(rs_node *node, rs_tensor *dy)
{
    rs_tensor *x = rs_saved(node, 0), *shard = rs_saved(node, 1);
    rs_tensor *weight = gather_weight(shard);
    rs_add_grad(node, 0, rs_matmul(dy, weight));
    rs_release(weight);

    /* This rank has all of dW, from its own samples. It needs its rows of dW, from all samples. */
    rs_tensor *local_grad = rs_matmul(rs_transpose(dy, 0, 1), x);
    rs_tensor *shard_grad = rs_empty(rs_rank_of(dy), rs_dtype_of(shard), rs_shape_of(shard));
    rs_reduce_scatter(shard_grad, local_grad, rs_world_group(rs_rank_of(dy)), RS_AVG);
    rs_add_grad(node, 1, shard_grad);
}

/* An op of its own, since rs_linear's backward would keep the whole weight alive until it ran. */
static rs_tensor *fsdp_linear(rs_tensor *x, rs_tensor *shard)
{
    rs_tensor *weight = gather_weight(shard);
    rs_tensor *y = rs_linear(rs_detach(x), weight, NULL);
    rs_release(weight);
    y = rs_track(y, "fsdp_linear", RS_TENSORS(x, shard), fsdp_linear_backward);
    return rs_save_for_backward(y, RS_TENSORS(x, shard));
}

/* This rank's rows of a matrix. One rank alone has them all. */
static rs_tensor *own_rows(rs_rank *r, int64_t rows, int64_t columns)
{
    rs_group *dp = rs_world_group(r);
    rs_shape shape = RS_SHAPE(rows / rs_group_size(dp), columns);
    return rs_as_shard(rs_empty(r, rs_default_dtype(r), shape), dp, 0);
}

static void train(rs_rank *r, bool fsdp)
{
    const char *names[LAYERS] = {"fc1.weight", "fc2.weight", "fc3.weight"};
    int64_t batch = ROWS_PER_RANK * rs_int(r, "ranks"), width = WIDTH_PER_RANK * rs_int(r, "ranks");
    rs_module *model = rs_module_new(r, "", NULL, NULL, 0);
    rs_tensor *weights[LAYERS];
    for (int i = 0; i < LAYERS; i++) {
        weights[i] = rs_add_param(model, names[i], own_rows(r, width, width));
        rs_init_normal(weights[i], NULL, 0, 1 / sqrt((double)width));
    }
    rs_optim *sgd = rs_sgd(model, 0.1);
    while (rs_next_step(r)) {
        rs_tensor *x = rs_init_normal(own_rows(r, batch, width), "x", 0, 1), *y = x;
        for (int i = 0; i < LAYERS; i++)
            y = rs_tanh(fsdp ? fsdp_linear(y, weights[i]) : rs_linear(y, weights[i], NULL));
        rs_tensor *loss = rs_mse_loss(y, x);
        rs_zero_grad(sgd);
        rs_backward(loss);
        rs_optim_step(sgd);
        rs_record(r, "loss", rs_as_partial(loss, rs_world_group(r), RS_AVG));
        rs_record_params(r, model);
    }
}

static void single(rs_rank *r)
{
    train(r, false);
}

static void parallel(rs_rank *r)
{
    train(r, true);
}

RS_SCENARIO(lesson_fsdp, s, "FSDP by hand, against plain layers on the whole batch")
{
    rs_defaults(s, "ranks=4 steps=5");
    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_compare(s, "parallel", "single", "*", 1e-4, 1e-6); /* for `run` in f32; verify needs none */
}
