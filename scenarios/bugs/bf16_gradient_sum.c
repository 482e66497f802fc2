/* Seen in PyTorch's FSDP. Gradients are reduced in the parameters' bf16, which has 8 significant
 * bits. Once a running sum is a few hundred times its terms, adding another hardly moves it. The
 * code is right, and good enough on 96 ranks; on 384 it is not. */
#include "bug_options.h"
#include "recording.h"
#include "small_model.h"

/* Early in training the ranks' gradients point the same way, as they do for these data. */
static void train(rs_rank *r, rs_group *dp)
{
    rs_module *model = new_layer(r, 1);
    rs_tensor *weight = rs_mul_scalar_(rs_param_at(model, 0), 0.1);
    while (rs_next_step(r)) {
        rs_tensor *x = rs_abs(own_rows(rs_world_group(r), "x")), *y = rs_forward(model, x);
        rs_backward(rs_mse_loss(y, rs_full(r, rs_dtype_of(y), rs_shape_of(y), 1)));
        rs_tensor *grad = rs_grad(weight);
        if (dp) {
            rs_dtype dtype = rs_dtype_of(grad);
            rs_tensor *sum = rs_cast(grad, rs_switch(r, "fixed") ? rs_dtype_wide(dtype) : dtype);
            rs_all_reduce(sum, dp, RS_AVG);
            rs_copy_(grad, sum);
        }
        record_grad(weight, grad);
        rs_clear_grad(weight);
    }
}

static void single(rs_rank *r)
{
    train(r, NULL);
}

static void parallel(rs_rank *r)
{
    train(r, rs_world_group(r));
}

RS_SCENARIO(bug_bf16_gradient_sum, s, "Gradients of 384 ranks are summed in bf16")
{
    declare_bug(s, single, parallel);
    rs_defaults(s, "ranks=384 dtype=bf16");
}
