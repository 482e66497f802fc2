/* Seen in Megatron-LM. A sharded optimizer gathers the updated weights, a bucket at a time, while
 * the next forward runs. Each layer waits for the oldest gather, on the belief that layers run in
 * the order of their buckets. One does not, and uses weights that have not arrived. */
#include "bug_options.h"
#include "recording.h"
#include "small_model.h"

static const int BUCKET_OF_LAYER[LAYERS] = {0, 2, 1};

static void parallel(rs_rank *r)
{
    rs_group *dp = rs_world_group(r);
    rs_module *model = new_model(r);
    rs_tensor *buckets[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        buckets[BUCKET_OF_LAYER[i]] = rs_param_at(model, i);

    while (rs_next_step(r)) {
        rs_work *gathers[LAYERS] = {NULL};
        for (int b = 0; b < LAYERS && rs_step(r) > 1; b++) {
            rs_label(r, rs_name_of(buckets[b]));
            gathers[b] = rs_all_gather_async(buckets[b], own_shard(buckets[b], dp), dp);
        }
        rs_tensor *x = own_rows(dp, "x");
        for (int i = 0; i < LAYERS; i++) {
            rs_wait(gathers[rs_switch(r, "fixed") ? BUCKET_OF_LAYER[i] : i]);
            x = rs_forward(rs_child_at(model, i), x);
        }
        rs_tensor *loss = rs_mse_loss(x, own_rows(dp, "target"));
        rs_backward(loss);

        for (int b = 0; b < LAYERS; b++) {
            rs_tensor *weight = buckets[b], *grad = own_shard(rs_grad(weight), dp);
            rs_reduce_scatter(grad, rs_grad(weight), dp, RS_AVG);
            record_grad(weight, grad);
            rs_record(r, rs_name_of(weight),
                      rs_add_(own_shard(weight, dp), grad, -rs_real(r, "lr")));
            rs_clear_grad(weight);
        }
        rs_record(r, "loss", rs_as_partial(loss, dp, RS_AVG));
    }
}

RS_SCENARIO(bug_stale_gathered_weight, s, "A layer uses weights whose gather it has not waited for")
{
    declare_training_bug(s, plain_sgd, parallel);
    rs_defaults(s, "steps=2");
    rs_prepare(s, prepare_sharded_weights);
}
