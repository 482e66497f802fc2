/* 1F1B and its interleaved form (Narayanan et al. 2021).
 *
 * A micro-batch's activations stay in memory from its forward to its backward. Running all forwards
 * first, as GPipe does, keeps all of them at once. 1F1B starts each backward as early as it can: a
 * stage warms up with one forward for each stage after it, then takes one forward and one backward
 * in turn, and cools down with the backwards that are left. For 4 stages and 6 micro-batches:
 *
 *     time ->
 *     stage 0   F0 F1 F2 F3 .  .  .  B0 F4 B1 F5 B2 .  B3 .  B4 .  B5      warm-up 3
 *     stage 1   .  F0 F1 F2 .  .  B0 F3 B1 F4 B2 F5 B3 .  B4 .  B5 .       warm-up 2
 *     stage 2   .  .  F0 F1 .  B0 F2 B1 F3 B2 F4 B3 F5 B4 .  B5 .  .       warm-up 1
 *     stage 3   .  .  .  F0 B0 F1 B1 F2 B2 F3 B3 F4 B4 F5 B5 .  .  .       warm-up 0
 *
 * The dots are the bubble, which is as large as GPipe's. But stage s never holds more than
 * stages - s micro-batches, however many there are.
 *
 * This file gives each row's order. pipeline.c finds the times, and sends the messages. */
#include "schedule.h"

#include "arithmetic.h"

/* A stage's nth forward, or its nth backward. */
typedef struct {
    bool backward;
    int64_t n;
} numbered_pass;

/* Of `count` forwards and as many backwards. For stage 1 above, with a warm-up of 2:
 *
 *     index   0  1  | 2  3  4  5  6  7  8  9  | 10 11
 *             F0 F1 | F2 B0 F3 B1 F4 B2 F5 B3 | B4 B5
 *           warm-up | steady                  | cool-down
 */
static numbered_pass one_forward_one_backward(int64_t count, int64_t warm_up, int64_t index)
{
    warm_up = rsi_min(warm_up, count);
    int64_t steady = index - warm_up, steady_length = 2 * (count - warm_up);
    if (index < warm_up)
        return (numbered_pass){.backward = false, .n = index};
    if (steady >= steady_length)
        return (numbered_pass){.backward = true, .n = index - count};
    if (steady % 2 == 0)
        return (numbered_pass){.backward = false, .n = warm_up + steady / 2};
    return (numbered_pass){.backward = true, .n = steady / 2};
}

static rsi_pass plain_pass(rsi_pipeline_shape shape, int later_stages, int64_t index)
{
    numbered_pass pass = one_forward_one_backward(shape.micro_batches, later_stages, index);
    return (rsi_pass){.backward = pass.backward, .chunk = 0, .micro_batch = pass.n};
}

/* ---- Interleaved ----
 *
 * Each stage has several chunks of the model, and a micro-batch goes round the stages once for
 * each. Passes are that many times shorter, and so is the bubble, for that many times the messages.
 * The three phases stay; what changes is which pass is the nth. A group of micro-batches goes
 * through one chunk, then through the next, and backward takes the chunks in reverse. For 2 stages,
 * 2 chunks and 4 micro-batches, written micro-batch.chunk:
 *
 *     0  F0.0 F1.0 F0.1 F1.1 F2.0 B0.1 F3.0 B1.1 F2.1 B0.0 F3.1 B1.0 .    B2.1 .    B3.1 B2.0 B3.0
 *     1  .    F0.0 F1.0 F0.1 B0.1 F1.1 B1.1 F2.0 B0.0 F3.0 B1.0 F2.1 B2.1 F3.1 B3.1 B2.0 B3.0 .
 */

/* A group has one micro-batch for each stage. A smaller one would leave a stage waiting for work
 * that cannot start, so a remainder joins the first. Megatron refuses such a remainder, and fewer
 * micro-batches than stages. */
static int64_t first_group_size(rsi_pipeline_shape shape)
{
    return rsi_min(shape.micro_batches, shape.stages + shape.micro_batches % shape.stages);
}

static rsi_pass interleaved_pass(rsi_pipeline_shape shape, int later_stages, int64_t index)
{
    int64_t group_size = first_group_size(shape), group_start = 0;
    int64_t warm_up = 2 * (int64_t)later_stages + (shape.chunks - 1) * group_size;
    numbered_pass pass =
        one_forward_one_backward(shape.chunks * shape.micro_batches, warm_up, index);

    int64_t n = pass.n;
    if (n >= group_size * shape.chunks) { /* past the first group */
        n -= group_size * shape.chunks;
        group_start = group_size + n / ((int64_t)shape.stages * shape.chunks) * shape.stages;
        group_size = shape.stages;
    }
    int chunk = (int)(n / group_size % shape.chunks);
    return (rsi_pass){.backward = pass.backward,
                      .chunk = pass.backward ? shape.chunks - 1 - chunk : chunk,
                      .micro_batch = group_start + n % group_size};
}

rsi_pass rsi_pass_at(rsi_pipeline_shape shape, int stage, int64_t index)
{
    int later_stages = shape.stages - stage - 1;
    return shape.chunks == 1 ? plain_pass(shape, later_stages, index)
                             : interleaved_pass(shape, later_stages, index);
}
