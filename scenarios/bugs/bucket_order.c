/* Seen in Megatron-LM. A bucket is reduced as soon as its gradients are ready, and ranks whose data
 * take them through the branches in another order are ready in another order. The buckets are of
 * one size, so NCCL would add one layer's gradient to the other's and say nothing. */
#include "bug_options.h"
#include "small_model.h"

enum { BRANCHES = 2 };

static void reduce(void *weight)
{
    rs_rank *r = rs_rank_of(weight);
    rs_label(r, rs_name_of(weight));
    rs_all_reduce(rs_grad(weight), rs_world_group(r), RS_AVG);
}

/* One rank has one order, so this is the reference too. */
static void train(rs_rank *r)
{
    rs_group *dp = rs_world_group(r);
    rs_module *model = rs_module_new(r, "", NULL, NULL, 0);
    bool fixed = rs_switch(r, "fixed");
    for (int i = 0; i < BRANCHES; i++) {
        rs_tensor *weight = rs_param_at(rs_add_child(model, new_layer(r, i + 1)), 0);
        if (!fixed)
            rs_on_grad(weight, reduce, weight);
    }
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));

    while (rs_next_step(r)) {
        int first = rs_group_index(dp) % BRANCHES;
        rs_tensor *x = own_rows(dp, "x"), *y = rs_forward(rs_child_at(model, first), x);
        y = rs_add(y, rs_forward(rs_child_at(model, 1 - first), x));
        rs_tensor *loss = rs_mse_loss(y, own_rows(dp, "target"));
        rs_backward(loss);
        for (int i = 0; fixed && i < BRANCHES; i++)
            reduce(rs_param_at(model, i));
        finish_step(optim, loss, dp);
    }
}

RS_SCENARIO(bug_bucket_order, s, "Ranks reduce equal-sized buckets in different orders")
{
    declare_training_bug(s, train, train);
}
