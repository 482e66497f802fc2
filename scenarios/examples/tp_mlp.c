#include <ranksim.h>

static void train(rs_rank *r, rs_module *up, rs_module *down)
{
    int64_t batch = rs_int(r, "batch"), width = rs_int(r, "width");
    rs_module *mlp = rs_sequential(r, RS_MODULES(up, rs_nn_gelu(r), down));
    rs_optim *opt = rs_sgd(mlp, rs_real(r, "lr"));

    while (rs_next_step(r)) { /* frees the previous step's tensors; false after a failure */
        rs_tensor *x = rs_requires_grad(rs_randn(r, "x", RS_SHAPE(batch, width)));
        rs_tensor *target = rs_randn(r, "target", RS_SHAPE(batch, width));
        rs_zero_grad(opt);
        rs_tensor *loss = rs_mse_loss(rs_forward(mlp, x), target);
        rs_backward(loss);
        rs_optim_step(opt);

        rs_record(r, "loss", loss);
        rs_record(r, "x.grad", rs_grad(x));
        rs_record_params(r, mlp); /* weights and gradients; each shard knows its place */
    }
}

/* Plain layers, so that the reference cannot share a bug of the parallel ones. Both variants use
 * SGD, because Adam would hide a gradient that is off by a constant factor. */
static void single(rs_rank *r)
{
    int64_t width = rs_int(r, "width"), hidden = rs_int(r, "hidden");
    rs_module *up = rs_nn_linear(r, "up", width, hidden);
    rs_module *down = rs_nn_linear(r, "down", hidden, width);
    train(r, up, down);
}

static void parallel(rs_rank *r)
{
    int64_t width = rs_int(r, "width"), hidden = rs_int(r, "hidden");
    rs_group *tp = rs_world_group(r);
    rs_module *up = rs_nn_column_linear(r, "up", width, hidden, tp);
    rs_module *down = rs_nn_row_linear(r, "down", hidden, width, tp);
    train(r, up, down);
}

RS_SCENARIO(tp_mlp, s, "A two-layer tensor-parallel MLP against one rank")
{
    rs_defaults(s, "ranks=4 steps=100 dtype=f32"); /* parameters that every scenario has */
    rs_param_int(s, "batch", 16, "rows in a step");
    rs_param_int(s, "width", 64, "input and output features");
    rs_param_int(s, "hidden", 256, "hidden features, split over the ranks");
    rs_param_real(s, "lr", 0.01, "learning rate");
    rs_fuzz_ranges(s, "ranks=2|4|8 batch=1..6 width=1..9 hidden=8|24|64");

    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_compare(s, "parallel", "single", "*", /* rtol */ 1e-4, /* atol */ 1e-6);
}
