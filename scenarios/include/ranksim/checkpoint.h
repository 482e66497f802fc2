/* Checkpoints: a scenario's training state as safetensors, by name and in global shape, so that a
 * run can go on from it under any layout.
 *
 * Every variant names its state before its step loop, on all ranks. Under --restore each call fills
 * that in at once, and rs_next_step then begins after the checkpoint's step. Under --checkpoint the
 * last variant's state is written as it is when the loop ends. Without either they do nothing. */
#ifndef RANKSIM_CHECKPOINT_H
#define RANKSIM_CHECKPOINT_H

#include <ranksim/scenario.h>
#include <ranksim/training.h>

/* Gives the scenario those two options. A checkpoint is refused if it was made with other values of
 * `model_options`, such as "layers hidden heads". */
RS_API void rs_checkpoints(rs_scenario *s, const char *model_options);

/* Its parameters, and for one from rs_ema its count of updates. */
RS_API void rs_persist_module(rs_rank *r, rs_module *module);

/* The masters, states and step counts of its parameters, but no hyperparameters. */
RS_API void rs_persist_optim(rs_rank *r, rs_optim *optim);

/* Its optimizer, count of losses and loss scale. The run must end with a full window of losses. */
RS_API void rs_persist_wrapper(rs_rank *r, const char *name, rs_optim_wrapper *wrapper);

/* Any other tensor, with its placement. Change it in place. */
RS_API void rs_persist(rs_rank *r, const char *name, rs_tensor *x);

#endif
