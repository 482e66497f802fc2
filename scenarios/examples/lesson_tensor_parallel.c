/* Tensor parallelism (Megatron-LM; Shoeybi et al., 2019): the ranks split an MLP's hidden features.
 *
 *           column-parallel        row-parallel
 *        +-> up[rows 0] -> gelu -> down[columns 0] -> term 0 -+
 *   x ---+                                                    +-> all-reduce -> + bias -> y
 *        +-> up[rows 1] -> gelu -> down[columns 1] -> term 1 -+
 *
 * Weights are [out, in]. GELU acts on each feature alone, so the two layers need nothing between
 * them: forward has one all-reduce, where the branches join, and backward one, where they fork. */
#include <math.h>
#include <ranksim.h>

enum { BATCH = 8, WIDTH = 12, HIDDEN_PER_RANK = 6 };

static void finish_step(rs_rank *r, rs_optim *sgd, rs_tensor *x, rs_tensor *loss)
{
    rs_optim_step(sgd);
    rs_record(r, "loss", loss);
    rs_record(r, "x.grad", rs_grad(x));
    rs_record_params(r, rs_optim_params(sgd));
    rs_zero_grad(sgd);
}

static void single(rs_rank *r)
{
    int64_t hidden = HIDDEN_PER_RANK * rs_int(r, "ranks");
    rs_module *up = rs_nn_linear(r, "up", WIDTH, hidden);
    rs_module *down = rs_nn_linear(r, "down", hidden, WIDTH);
    rs_module *mlp = rs_sequential(r, RS_MODULES(up, rs_nn_gelu(r), down));
    rs_optim *sgd = rs_sgd(mlp, 0.1);
    while (rs_next_step(r)) {
        rs_tensor *x = rs_requires_grad(rs_randn(r, "x", RS_SHAPE(BATCH, WIDTH)));
        rs_tensor *loss = rs_mse_loss(rs_forward(mlp, x), rs_randn(r, "target", rs_shape_of(x)));
        rs_backward(loss);
        finish_step(r, sgd, x, loss);
    }
}

/* Drawn as rs_nn_linear draws. A shard knows its place, so it gets its slice of the whole. */
static rs_tensor *add_param(rs_module *mlp, const char *name, rs_tensor *value, int64_t fan_in)
{
    double bound = 1 / sqrt((double)fan_in);
    return rs_init_uniform(rs_add_param(mlp, name, value), NULL, -bound, bound);
}

static rs_tensor *shard(rs_group *tp, rs_shape shape, int dim)
{
    rs_rank *r = rs_group_owner(tp);
    return rs_as_shard(rs_empty(r, rs_default_dtype(r), shape), tp, dim);
}

static void parallel(rs_rank *r)
{
    rs_group *tp = rs_world_group(r);
    int64_t own = HIDDEN_PER_RANK, hidden = own * rs_group_size(tp);
    rs_module *mlp = rs_module_new(r, "", NULL, NULL, 0);
    rs_tensor *up = add_param(mlp, "up.weight", shard(tp, RS_SHAPE(own, WIDTH), 0), WIDTH);
    rs_tensor *up_bias = add_param(mlp, "up.bias", shard(tp, RS_SHAPE(own), 0), WIDTH);
    rs_tensor *down = add_param(mlp, "down.weight", shard(tp, RS_SHAPE(WIDTH, own), 1), hidden);
    rs_tensor *down_bias = rs_empty(r, rs_default_dtype(r), RS_SHAPE(WIDTH)); /* not sharded */
    down_bias = add_param(mlp, "down.bias", down_bias, hidden);
    rs_optim *sgd = rs_sgd(mlp, 0.1);

    while (rs_next_step(r)) {
        /* Every rank has the whole batch, and computes one term of the output. */
        rs_tensor *x = rs_requires_grad(rs_randn(r, "x", RS_SHAPE(BATCH, WIDTH)));
        rs_tensor *features = rs_gelu(rs_linear(x, up, up_bias));
        rs_tensor *term = rs_linear(features, down, NULL);

        /* Add up the terms. The bias comes after that, or it would count once for each rank. */
        rs_tensor *sum = rs_clone(rs_detach(term));
        rs_all_reduce(sum, tp, RS_SUM);
        rs_tensor *y = rs_add(rs_requires_grad(sum), down_bias);
        rs_tensor *loss = rs_mse_loss(y, rs_randn(r, "target", rs_shape_of(y)));

        /* Autograd does not see the all-reduce. Each term of a sum gets the sum's gradient. */
        rs_backward(loss);
        rs_backward_with(term, rs_grad(sum));

        /* x fed every rank's features, so its gradient is the sum of theirs. */
        rs_all_reduce(rs_grad(x), tp, RS_SUM);
        finish_step(r, sgd, x, loss);
    }
}

RS_SCENARIO(lesson_tensor_parallel, s, "Tensor parallelism by hand, against a plain MLP")
{
    rs_defaults(s, "ranks=4 steps=5");
    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_compare(s, "parallel", "single", "*", 1e-4, 1e-6); /* for `run` in f32; verify needs none */
}
