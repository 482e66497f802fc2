/* Seen in Megatron-LM. Each rank holds part of the sequence, and multiplies its share of the loss
 * by the group's size to cancel an average of the gradients. But the gradients are summed, so the
 * factor stays. Adam divides it out again, and the loss curve looks right. */
#include "bug_options.h"
#include "small_model.h"

static void single(rs_rank *r)
{
    train_on_one_rank(r, rs_adam(new_model(r), rs_real(r, "lr")));
}

static void parallel(rs_rank *r)
{
    rs_group *cp = rs_mesh_group(rs_mesh_new(rs_world_group(r), "cp", (int[]){-1}), "cp");
    rs_module *model = new_model(r);
    rs_optim *optim = rs_adam(model, rs_real(r, "lr"));

    while (rs_next_step(r)) {
        rs_tensor *loss = own_loss(model, cp);
        rs_tensor *share = rs_mul_scalar(loss, 1.0 / rs_group_size(cp));
        rs_backward(rs_switch(r, "fixed") ? share : rs_mul_scalar(share, rs_group_size(cp)));
        for (int i = 0; i < LAYERS; i++)
            rs_all_reduce(rs_grad(rs_param_at(model, i)), cp, RS_SUM);
        finish_step(optim, loss, cp);
    }
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    compare_bug(s, r, true);
}

RS_SCENARIO(bug_loss_scaled_twice, s, "The loss is multiplied by a group's size, and never divided")
{
    declare_training_bug(s, single, parallel);
    rs_defaults(s, "lr=0.001");
    rs_prepare(s, prepare);
}
