/* Seen in Megatron-LM (github.com/NVIDIA/Megatron-LM/pull/5956) and in DeepSpeed
 * (github.com/deepspeedai/DeepSpeed/issues/6545). Each gradient is averaged over the ranks that
 * have a copy of its parameter. But the all-to-all has brought an expert the rows of its whole
 * group, so its gradient is a sum over ranks already. It comes out too large, by a factor of the
 * size of that group. */
#include "bug_options.h"
#include "small_mixture.h"
#include "small_model.h"

static void single(rs_rank *r)
{
    train_mixture_on_one_rank(r, rs_int(r, "ranks"));
}

static void parallel(rs_rank *r)
{
    rs_group *ep = rs_mesh_group(rs_mesh_new(rs_world_group(r), "ep", (int[]){-1}), "ep");
    rs_module *model = new_mixture(r, rs_group_index(ep), 1);
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));

    while (rs_next_step(r)) {
        rs_tensor *x = rs_forward(rs_child_at(model, SHARED), own_rows(ep, "x"));
        rs_tensor *choices = own_choices(ep, rs_group_size(ep));
        rs_tensor *weights = rs_full(r, rs_dtype_of(x), rs_shape_of(choices), 1);
        rs_tensor *y =
            rs_add(x, rs_mix_experts(rs_child_at(model, EXPERTS), x, choices, weights, ep));
        rs_tensor *loss = rs_mse_loss(y, own_rows(ep, "target"));
        rs_backward(loss);

        /* All ranks have the shared layer, and only this one has its expert. */
        rs_all_reduce(rs_grad(rs_param_at(model, SHARED)), ep, RS_AVG);
        if (rs_switch(r, "fixed"))
            rs_mul_scalar_(rs_grad(rs_param_at(model, EXPERTS)), 1.0 / rs_group_size(ep));
        finish_step(optim, loss, ep);
    }
}

RS_SCENARIO(bug_undivided_expert_grad, s,
            "An expert's gradient sums several ranks' rows, and is not divided")
{
    declare_training_bug(s, single, parallel);
}
