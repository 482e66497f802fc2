/* Seen in Transformers. Each rank divides its loss by its own count of tokens, and DDP averages the
 * ranks. Where padding makes the counts differ, tokens get unequal weights. The error is smaller
 * than bf16's rounding, so no tolerance could find it there. */
#include "bug_options.h"
#include "small_model.h"

enum { PADDED_ROWS = 2 };

/* The batch begins with its padding. The mean is over the tokens that `counted` holds, if given. */
static rs_tensor *masked_loss(rs_module *model, rs_group *dp, rs_group *counted)
{
    rs_rank *r = rs_group_owner(dp);
    rs_tensor *y = rs_forward(model, own_rows(dp, "x")), *target = own_rows(dp, "target");
    int64_t skipped = rs_group_index(dp) == 0 ? PADDED_ROWS : 0, kept = rs_dim(y, 0) - skipped;
    rs_tensor *error = rs_slice(rs_sub(y, target), 0, skipped, kept);
    rs_tensor *tokens = rs_full(r, RS_F64, RS_SCALAR, (double)rs_numel(error));
    if (counted)
        rs_all_reduce(tokens, counted, RS_AVG);
    return rs_mul_scalar(rs_dot(error, error), 1 / rs_item(tokens));
}

static void train(rs_rank *r, rs_module *model, rs_group *counted)
{
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));
    while (rs_next_step(r)) {
        rs_tensor *loss = masked_loss(model, rs_world_group(r), counted);
        rs_backward(loss);
        finish_step(optim, loss, rs_world_group(r));
    }
}

static void single(rs_rank *r)
{
    train(r, new_model(r), NULL);
}

static void parallel(rs_rank *r)
{
    rs_group *dp = rs_world_group(r);
    train(r, rs_ddp(new_model(r), dp), rs_switch(r, "fixed") ? dp : NULL);
}

RS_SCENARIO(bug_mean_of_means, s,
            "Each rank averages over its own tokens, though the counts differ")
{
    declare_training_bug(s, single, parallel);
    rs_defaults(s, "ranks=4 rows=64 dtype=bf16");
    rs_limits(s, "rows=3..4096");
}
