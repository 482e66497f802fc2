/* Seen in DeepSpeed. Each rank owns a different expert, so the norm of all gradients is the root of
 * the sum of the ranks' squares. Clipping takes the mean of their norms instead, which is smaller,
 * and lets too large a step through. */
#include <math.h>

#include "bug_options.h"
#include "small_model.h"

static const double MAX_NORM = 0.01;

static double combined_norm(rs_module *experts, rs_group *owners)
{
    rs_rank *r = rs_group_owner(owners);
    double own = rs_grad_norm(experts);
    bool fixed = rs_switch(r, "fixed");
    rs_tensor *norm = rs_full(r, RS_F64, RS_SCALAR, fixed ? own * own : own);
    rs_all_reduce(norm, owners, fixed ? RS_SUM : RS_AVG);
    return fixed ? sqrt(rs_item(norm)) : rs_item(norm);
}

/* Every expert sees every row, and gives `width` of the outputs. */
static void train(rs_rank *r, rs_module *experts, rs_group *owners)
{
    rs_optim *optim = rs_sgd(experts, rs_real(r, "lr"));
    while (rs_next_step(r)) {
        rs_tensor *x = rs_randn(r, "x", RS_SHAPE(batch_rows(r), rs_int(r, "width")));
        rs_tensor *y = rs_forward(experts, x);
        rs_tensor *loss = rs_mse_loss(y, rs_randn(r, "target", rs_shape_of(y)));
        rs_backward(loss);

        double norm = owners ? combined_norm(experts, owners) : rs_grad_norm(experts);
        rs_record(r, "grad_norm", rs_full(r, rs_dtype_of(loss), RS_SCALAR, norm));
        for (int i = 0; i < rs_param_count(experts); i++)
            rs_mul_scalar_(rs_grad(rs_param_at(experts, i)), fmin(1, MAX_NORM / norm));
        finish_step(optim, loss, rs_world_group(r));
    }
}

static void single(rs_rank *r)
{
    int64_t width = rs_int(r, "width");
    train(r, rs_nn_linear(r, "experts", width, width * rs_int(r, "ranks")), NULL);
}

static void parallel(rs_rank *r)
{
    rs_group *owners = rs_world_group(r);
    int64_t in = rs_int(r, "width"), out = in * rs_group_size(owners);
    train(r, rs_nn_column_linear_with(r, "experts", in, out, owners, RS_GATHER_OUTPUT, NULL),
          owners);
}

RS_SCENARIO(bug_averaged_clip_norm, s, "Clipping averages the norms of different parameters")
{
    declare_training_bug(s, single, parallel);
}
