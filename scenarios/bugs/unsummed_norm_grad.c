/* Seen in Megatron-LM. Under sequence parallelism every rank holds a whole LayerNorm but applies it
 * to its own rows only, so its gradients are partial sums. Nobody adds them up, and the copies of
 * the LayerNorm part ways. */
#include "bug_options.h"
#include "small_model.h"

static rs_module *block(rs_rank *r, rs_module *up, rs_module *down)
{
    rs_module *norm = rs_nn_layer_norm(r, "norm", rs_int(r, "width"));
    return rs_sequential(r, RS_MODULES(norm, up, rs_nn_gelu(r), down));
}

static void single(rs_rank *r)
{
    int64_t width = rs_int(r, "width"), hidden = width * rs_int(r, "ranks");
    rs_module *up = rs_nn_linear(r, "up", width, hidden);
    train_on_one_rank(
        r, rs_sgd(block(r, up, rs_nn_linear(r, "down", hidden, width)), rs_real(r, "lr")));
}

static void parallel(rs_rank *r)
{
    rs_group *tp = rs_world_group(r);
    int64_t width = rs_int(r, "width"), hidden = width * rs_group_size(tp);
    rs_module *model =
        block(r, rs_nn_column_linear_with(r, "up", width, hidden, tp, RS_SEQUENCE_PARALLEL, NULL),
              rs_nn_row_linear_with(r, "down", hidden, width, tp, RS_SEQUENCE_PARALLEL, NULL));
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));

    while (rs_next_step(r)) {
        rs_tensor *loss = own_loss(model, tp);
        rs_backward(rs_mul_scalar(loss, 1.0 / rs_group_size(tp)));
        if (rs_switch(r, "fixed")) {
            rs_all_reduce(rs_grad(rs_param_named(model, "norm.weight")), tp, RS_SUM);
            rs_all_reduce(rs_grad(rs_param_named(model, "norm.bias")), tp, RS_SUM);
        }
        finish_step(optim, loss, tp);
    }
}

RS_SCENARIO(bug_unsummed_norm_grad, s, "A LayerNorm's gradient is not summed over the sequence")
{
    declare_training_bug(s, single, parallel);
}
