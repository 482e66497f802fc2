/* Pipeline parallelism for any model that is a chain of modules. */
#ifndef RANKSIM_PIPELINE_H
#define RANKSIM_PIPELINE_H

#include <ranksim/module.h>

/* Runs one chunk on one micro-batch. `x` is NULL at the very start of the model, where the function
 * must fetch its own input, and at the very end it returns the micro-batch's loss. */
typedef rs_tensor *rs_stage_fn(rs_module *chunk, rs_tensor *x, int64_t micro_batch, void *arg);

/* Forward and backward of the mean loss over all micro-batches, of which there may be any number.
 * With n stages, this rank's chunk c is number c * n + (its position in `stages`) in the model's
 * chain. One chunk gives the 1F1B schedule and more give the interleaved one. What passes between
 * chunks has `shape` and the default dtype. Gradient sync (rs_set_grad_sync) is on only for a
 * chunk's last micro-batch.
 *
 * Returns the mean loss on the last stage, and 0 on the others. */
RS_API rs_tensor *rs_pipeline_step(rs_module *const *chunks, int count, rs_group *stages,
                                   int64_t micro_batches, rs_shape shape, rs_stage_fn *run,
                                   void *arg);

#endif
