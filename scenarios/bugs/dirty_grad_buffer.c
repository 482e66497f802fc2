/* Seen in Megatron-LM. To save memory, a sharded optimizer gathers the updated parameters through
 * the gradient buffer, which is idle by then. It is not cleared afterwards, so the next backward
 * adds its gradients to the parameters' values. The first step is right. */
#include "bug_options.h"
#include "recording.h"
#include "small_model.h"

static void update(rs_rank *r, rs_tensor *weight, rs_group *dp)
{
    rs_tensor *buffer = rs_grad(weight), *own = own_shard(buffer, dp);
    rs_reduce_scatter(own, buffer, dp, RS_AVG);
    record_grad(weight, own);
    rs_tensor *updated = rs_add_(own_shard(weight, dp), own, -rs_real(r, "lr"));

    rs_all_gather(buffer, updated, dp);
    rs_copy_(weight, buffer);
    if (rs_switch(r, "fixed"))
        rs_fill_(buffer, 0);
    rs_record(r, rs_name_of(weight), weight);
}

static void parallel(rs_rank *r)
{
    rs_group *dp = rs_world_group(r);
    rs_module *model = new_model(r);
    while (rs_next_step(r)) {
        rs_tensor *loss = own_loss(model, dp);
        rs_backward(loss);
        for (int i = 0; i < LAYERS; i++)
            update(r, rs_param_at(model, i), dp);
        rs_record(r, "loss", rs_as_partial(loss, dp, RS_AVG));
    }
}

RS_SCENARIO(bug_dirty_grad_buffer, s, "The gradient buffer is borrowed and not cleared")
{
    declare_training_bug(s, plain_sgd, parallel);
    rs_defaults(s, "steps=2");
    rs_prepare(s, prepare_sharded_weights);
}
