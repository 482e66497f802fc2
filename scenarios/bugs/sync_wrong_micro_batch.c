/* Seen in FunASR. With gradient accumulation, DDP should skip its all-reduce on every micro-batch
 * but the last. The test is off by one, so the first is averaged and the last stays local. */
#include "bug_options.h"
#include "option_checks.h"
#include "small_model.h"

enum { MICRO_BATCHES = 2 };

static void parallel(rs_rank *r)
{
    rs_group *dp = rs_world_group(r);
    rs_module *model = rs_ddp(new_model(r), dp);
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));
    int64_t rows = rs_int(r, "rows") / MICRO_BATCHES;

    while (rs_next_step(r)) {
        rs_tensor *x = own_rows(dp, "x"), *target = own_rows(dp, "target");
        rs_tensor *total = rs_full(r, rs_dtype_wide(rs_default_dtype(r)), RS_SCALAR, 0);
        for (int i = 0; i < MICRO_BATCHES; i++) {
            int counted = rs_switch(r, "fixed") ? i + 1 : i;
            rs_set_grad_sync(model, counted % MICRO_BATCHES == 0);
            rs_tensor *y = rs_forward(model, rs_slice(x, 0, i * rows, rows));
            rs_tensor *loss = rs_mse_loss(y, rs_slice(target, 0, i * rows, rows));
            rs_backward(rs_mul_scalar(loss, 1.0 / MICRO_BATCHES));
            rs_add_(total, loss, 1.0 / MICRO_BATCHES);
        }
        finish_step(optim, total, dp);
    }
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    require_multiple(r, "rows", "the micro-batches", MICRO_BATCHES);
    prepare_bug(s, r);
}

RS_SCENARIO(bug_sync_wrong_micro_batch, s, "Accumulation syncs the first micro-batch, not the last")
{
    declare_training_bug(s, plain_sgd, parallel);
    rs_prepare(s, prepare);
}
