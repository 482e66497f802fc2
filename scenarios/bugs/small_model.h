/* What the bugs train: a small model, its data, and the plain loop of the reference. */
#ifndef RS_BUGS_SMALL_MODEL_H
#define RS_BUGS_SMALL_MODEL_H

#include <ranksim.h>

enum { LAYERS = 3 };

/* "fc<number>": one square weight, and tanh. */
rs_module *new_layer(rs_rank *r, int number);

/* LAYERS such layers in a row. */
rs_module *new_model(rs_rank *r);

/* The rows of the global batch. */
int64_t batch_rows(rs_rank *r);

/* This member's rows of the step's batch. */
rs_tensor *own_rows(rs_group *group, const char *name);

/* The mean over this member's rows. */
rs_tensor *own_loss(rs_module *model, rs_group *group);

/* This member's equal part of the flattened `x`, sharing its data and knowing its place. */
rs_tensor *own_shard(rs_tensor *x, rs_group *group);

/* Ends a step: updates, records, and clears the gradients. `loss` is this member's mean. */
void finish_step(rs_optim *optim, rs_tensor *loss, rs_group *group);

/* The reference, for a world of one rank. */
void train_on_one_rank(rs_rank *r, rs_optim *optim);

/* That loop with new_model and SGD. */
void plain_sgd(rs_rank *r);

#endif
