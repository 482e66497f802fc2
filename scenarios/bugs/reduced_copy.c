/* Seen in Megatron-LM. A row-parallel layer calls all_reduce(y.contiguous()) and returns y. When y
 * is not contiguous, the sum lands in a temporary copy and each rank goes on with its own term. */
#include <math.h>

#include "bug_options.h"
#include "small_model.h"

static rs_tensor *row_forward(rs_module *self, rs_tensor *x)
{
    rs_rank *r = rs_rank_of(x);
    rs_group *tp = rs_world_group(r);
    rs_tensor *y = rs_linear(rs_split_across(x, tp, 1), rs_param_at(self, 0), NULL);
    rs_tensor *contiguous = rs_clone(y);
    rs_all_reduce(contiguous, tp, RS_SUM);
    return rs_switch(r, "fixed") ? contiguous : y;
}

/* On one rank there is one term, so this is the reference too. */
static void train(rs_rank *r)
{
    rs_group *tp = rs_world_group(r);
    int64_t width = rs_int(r, "width");
    rs_module *row = rs_module_new(r, "row", row_forward, NULL, 0);
    rs_tensor *weight =
        rs_empty(r, rs_default_dtype(r), RS_SHAPE(width, width / rs_group_size(tp)));
    rs_init_normal(rs_add_param(row, "weight", rs_as_shard(weight, tp, 1)), NULL, 0,
                   1 / sqrt((double)width));
    rs_module *model = rs_sequential(r, RS_MODULES(new_layer(r, 1), row, new_layer(r, 2)));
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));

    while (rs_next_step(r)) {
        rs_shape batch = RS_SHAPE(batch_rows(r), width);
        rs_tensor *y = rs_forward(model, rs_randn(r, "x", batch));
        rs_tensor *loss = rs_mse_loss(y, rs_randn(r, "target", batch));
        rs_backward(loss);
        finish_step(optim, loss, tp);
    }
}

RS_SCENARIO(bug_reduced_copy, s, "A temporary copy is all-reduced and the original is used")
{
    declare_training_bug(s, train, train);
    rs_prepare(s, prepare_sharded_weights);
}
