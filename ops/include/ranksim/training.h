/* MMEngine's way to train: optimizer wrappers, models with train, val and test steps, and EMA. */
#ifndef RANKSIM_TRAINING_H
#define RANKSIM_TRAINING_H

#include <ranksim/optim.h>

/* ---- An optimizer with accumulation, clipping and mixed precision ---- */

typedef struct rs_optim_wrapper rs_optim_wrapper;

/* Updates after every `accumulate` losses. If `total`, the number of losses to come, is not 0, the
 * last ones make a shorter window of their own. */
RS_API rs_optim_wrapper *rs_optim_wrapper_new(rs_optim *optim, int64_t accumulate, int64_t total);

/* Clip by rs_clip_grad_norm, or each element to [-limit, limit]; 0 for neither. */
RS_API void rs_wrapper_clip_norm(rs_optim_wrapper *wrapper, double max_norm);
RS_API void rs_wrapper_clip_value(rs_optim_wrapper *wrapper, double limit);

RS_API void rs_wrapper_autocast(rs_optim_wrapper *wrapper, rs_dtype dtype);

/* Multiplies the loss by `scale`. If a gradient overflows, on any rank, the update is skipped and
 * the scale halves; after `growth_interval` good updates it doubles. An interval of 0 pins it.
 * A new scale with the same interval keeps the count of good updates, as GradScaler does. */
RS_API void rs_wrapper_scale_loss(rs_optim_wrapper *wrapper, double scale, int64_t growth_interval);

/* Calls `hook` just before each optimizer step, when the gradients are final. */
RS_API void rs_wrapper_before_step(rs_optim_wrapper *wrapper, void (*hook)(void *arg), void *arg);

/* Bracket the forward of `model`: autocast, and no gradient sync unless this loss ends a window. */
RS_API void rs_wrapper_begin(rs_optim_wrapper *wrapper, rs_module *model);
RS_API void rs_wrapper_end(rs_optim_wrapper *wrapper, rs_module *model);

/* Backward for this loss's share of its window; at the window's end, it also clips, steps and
 * clears the gradients. */
RS_API void rs_update_params(rs_optim_wrapper *wrapper, rs_tensor *loss);

typedef enum rs_update_outcome {
    RS_ACCUMULATED = 0,
    RS_UPDATED = 1,
    RS_SKIPPED = 2
} rs_update_outcome;

/* Of the latest rs_update_params. The norm, before clipping, is NaN unless it was needed. */
RS_API rs_update_outcome rs_wrapper_outcome(const rs_optim_wrapper *wrapper);
RS_API double rs_wrapper_grad_norm(const rs_optim_wrapper *wrapper);
RS_API double rs_wrapper_loss_scale(const rs_optim_wrapper *wrapper);

/* ---- Named things, in the order given: tensors for batches, losses and logs, or wrappers ---- */

typedef struct rs_dict rs_dict;

RS_API rs_dict *rs_dict_new(rs_rank *rank);

/* Each returns `dict`, which keeps the pointers and copies nothing. */
RS_API rs_dict *rs_dict_put(rs_dict *dict, const char *name, rs_tensor *x);
RS_API rs_dict *rs_dict_put_wrapper(rs_dict *dict, const char *name, rs_optim_wrapper *wrapper);

/* It is an error if there is no such entry. */
RS_API rs_tensor *rs_dict_get(const rs_dict *dict, const char *name);
RS_API rs_optim_wrapper *rs_dict_get_wrapper(const rs_dict *dict, const char *name);

/* NULL past the last. */
RS_API const char *rs_dict_name_at(const rs_dict *dict, int index);

/* ---- Models ---- */

typedef enum rs_model_mode { RS_MODE_LOSS = 0, RS_MODE_PREDICT = 1 } rs_model_mode;
typedef enum rs_step_kind { RS_TRAIN_STEP = 0, RS_VAL_STEP = 1, RS_TEST_STEP = 2 } rs_step_kind;

typedef rs_dict *rs_model_fn(rs_module *self, rs_dict *data, rs_model_mode mode);
typedef rs_dict *rs_preprocess_fn(rs_module *self, rs_dict *data, bool training);
typedef rs_dict *rs_step_fn(rs_module *self, rs_dict *data, rs_dict *optimizers);

/* A module for the steps below, with state as in rs_module_new. `preprocess` may be NULL. */
RS_API rs_module *rs_model_new(rs_rank *rank, rs_model_fn *forward, rs_preprocess_fn *preprocess,
                               const void *state, int64_t state_bytes);

/* Replaces one of the steps. `optimizers` is NULL in all but the train step. A model with its own
 * train step can be under rs_separate_ddp, but not under rs_ddp or rs_fsdp. */
RS_API void rs_model_set_step(rs_module *model, rs_step_kind kind, rs_step_fn *step);

/* Preprocess, forward in RS_MODE_LOSS, and rs_update_params with the one wrapper in `optimizers`.
 * Returns the log. No step changes the training mode or turns gradients off. */
RS_API rs_dict *rs_train_step(rs_module *model, rs_dict *data, rs_dict *optimizers);

/* Preprocess, and forward in RS_MODE_PREDICT. Under FSDP every member must call them. */
RS_API rs_dict *rs_val_step(rs_module *model, rs_dict *data);
RS_API rs_dict *rs_test_step(rs_module *model, rs_dict *data);

/* Returns the log. First comes "loss", the sum of the means of all entries whose names contain
 * "loss", and then the mean of each entry but one of that very name. */
RS_API rs_dict *rs_parse_losses(rs_dict *losses);

/* ---- Exponential moving average ---- */

/* A module of frozen copies of the parameters, named "ema.<name>". In the average, `momentum` is
 * the weight of the new value. */
RS_API rs_module *rs_ema(rs_module *source, double momentum, int64_t interval);

/* The first call copies the source; every `interval`-th after it moves the average. */
RS_API void rs_ema_update(rs_module *ema);

#endif
