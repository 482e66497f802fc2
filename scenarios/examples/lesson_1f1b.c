/* 1F1B (PipeDream-Flush; Narayanan et al., 2021): each rank is one stage of a pipeline.
 *
 *   stage 0    F0 F1 F2 .  .  B0 F3 B1 .  B2 .  B3      Fm, Bm: forward, backward of micro-batch m
 *   stage 1    .  F0 F1 .  B0 F2 B1 F3 B2 .  B3         Activations go down, and gradients up.
 *   stage 2    .  .  F0 B0 F1 B1 F2 B2 F3 B3            A dot is idle time, the bubble.
 *
 * After a warm-up, one backward follows each forward and frees the oldest micro-batch's graph. So
 * a stage holds no more graphs than there are stages, however many micro-batches there are. */
#include <ranksim.h>
#include <stdio.h>

enum { MICRO_BATCHES = 4, ROWS = 2, BATCH = MICRO_BATCHES * ROWS, WIDTH = 8 };

static rs_module *new_stage(rs_rank *r, int stage)
{
    char name[16];
    snprintf(name, sizeof name, "fc%d", stage);
    return rs_sequential(r, RS_MODULES(rs_nn_linear(r, name, WIDTH, WIDTH), rs_nn_gelu(r)));
}

static void single(rs_rank *r)
{
    rs_module *model = rs_sequential(r, NULL, 0);
    for (int stage = 0; stage < rs_int(r, "ranks"); stage++)
        rs_add_child(model, new_stage(r, stage));
    rs_optim *sgd = rs_sgd(model, 0.1);
    while (rs_next_step(r)) {
        rs_tensor *batch = rs_randn(r, "x", RS_SHAPE(BATCH, WIDTH)); /* also the target */
        rs_tensor *loss = rs_mse_loss(rs_forward(model, batch), batch);
        rs_backward(loss);
        rs_optim_step(sgd);
        rs_record(r, "loss", loss);
        rs_record_params(r, model);
        rs_zero_grad(sgd);
    }
}

/* Sends `out` unless it is NULL, and receives if asked to. Beyond the pipeline's ends it does
 * nothing. Two neighbours send to each other at once, so blocking calls in turn would hang. */
static rs_tensor *exchange(rs_rank *r, int peer, rs_tensor *out, bool receive)
{
    rs_group *pp = rs_world_group(r);
    if (peer < 0 || peer == rs_group_size(pp))
        return NULL;
    rs_tensor *in = receive ? rs_empty(r, rs_default_dtype(r), RS_SHAPE(ROWS, WIDTH)) : NULL;
    rs_batch_begin(r);
    rs_work *sending = out ? rs_send_async(out, pp, peer) : NULL;
    rs_work *receiving = in ? rs_recv_async(in, pp, peer) : NULL;
    rs_batch_end(r);
    rs_wait(sending);
    rs_wait(receiving);
    return in;
}

static void run_schedule(rs_rank *r, rs_module *model, int stage, int stages)
{
    rs_tensor *batch = rs_randn(r, "x", RS_SHAPE(BATCH, WIDTH));
    rs_tensor *x[MICRO_BATCHES] = {0}, *y[MICRO_BATCHES] = {0};
    rs_tensor *received = exchange(r, stage - 1, NULL, true);
    int warmup = stages - 1 - stage; /* one forward for each later stage */

    /* Warm-up rounds have no B yet, and cool-down rounds no F any more. */
    for (int64_t f = 0, b = -warmup; b < MICRO_BATCHES; f++, b++) {
        if (f < MICRO_BATCHES) {
            x[f] = rs_requires_grad(stage > 0 ? received : rs_slice(batch, 0, f * ROWS, ROWS));
            y[f] = rs_forward(model, x[f]);
        }
        /* Send the activation down, and receive the oldest micro-batch's gradient. */
        rs_tensor *dy = exchange(r, stage + 1, f < MICRO_BATCHES ? y[f] : NULL, b >= 0);
        if (b >= 0 && stage == stages - 1) /* from its share of the batch's mean loss */
            rs_backward(rs_mul_scalar(rs_mse_loss(y[b], rs_slice(batch, 0, b * ROWS, ROWS)),
                                      1.0 / MICRO_BATCHES));
        else if (b >= 0)
            rs_backward_with(y[b], dy);
        /* Send the gradient up, and receive the next activation. */
        received = exchange(r, stage - 1, b >= 0 ? rs_grad(x[b]) : NULL, f + 1 < MICRO_BATCHES);
    }
    if (stage == stages - 1)
        rs_record(r, "loss", rs_mse_loss(rs_cat(y, MICRO_BATCHES, 0), batch));
}

static void parallel(rs_rank *r)
{
    rs_module *model = new_stage(r, rs_rank_index(r));
    rs_optim *sgd = rs_sgd(model, 0.1);
    while (rs_next_step(r)) {
        run_schedule(r, model, rs_rank_index(r), rs_group_size(rs_world_group(r)));
        rs_optim_step(sgd); /* on the sum of the micro-batches' gradients */
        rs_record_params(r, model);
        rs_zero_grad(sgd);
    }
}

RS_SCENARIO(lesson_1f1b, s, "A 1F1B pipeline by hand, against all its layers on one rank")
{
    rs_defaults(s, "ranks=3 steps=5");
    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_compare(s, "parallel", "single", "*", 1e-4, 1e-6); /* for `run` in f32; verify needs none */
}
