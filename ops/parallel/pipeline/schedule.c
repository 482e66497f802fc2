/* 1F1B and its interleaved form (Narayanan et al. 2021). A stage runs enough forwards to fill the
 * stages after it, then one forward and one backward in turn, so that few micro-batches are alive
 * at once. */
#include "schedule.h"

#include "arithmetic.h"

/* Micro-batches go through the chunks in groups of one for each stage. A smaller group would leave
 * a stage waiting for work that cannot start, so a remainder joins the first. */
static int64_t first_group(rsi_pipeline_shape shape)
{
    return rsi_min(shape.micro_batches, shape.stages + shape.micro_batches % shape.stages);
}

static rsi_pass nth_pass(rsi_pipeline_shape shape, int64_t n, bool backward)
{
    int64_t group = first_group(shape), first = 0;
    if (n >= group * shape.chunks) {
        n -= group * shape.chunks;
        first = group + n / ((int64_t)shape.stages * shape.chunks) * shape.stages;
        group = shape.stages;
    }
    int chunk = (int)(n / group % shape.chunks);
    return (rsi_pass){backward, backward ? shape.chunks - 1 - chunk : chunk, first + n % group};
}

rsi_pass rsi_pass_at(rsi_pipeline_shape shape, int stage, int64_t index)
{
    int64_t each_way = shape.chunks * shape.micro_batches, after = shape.stages - stage - 1;
    int64_t warm_up = rsi_min(
        shape.chunks == 1 ? after : 2 * after + (shape.chunks - 1) * first_group(shape), each_way);
    int64_t steady = index - warm_up;
    if (steady < 0)
        return nth_pass(shape, index, false);
    if (steady >= 2 * (each_way - warm_up))
        return nth_pass(shape, index - each_way, true);
    return steady % 2 ? nth_pass(shape, steady / 2, true)
                      : nth_pass(shape, warm_up + steady / 2, false);
}
