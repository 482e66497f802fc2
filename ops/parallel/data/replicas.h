/* What DDP and FSDP share. */
#ifndef RSI_REPLICAS_H
#define RSI_REPLICAS_H

#include <ranksim/data_parallel.h>

#include "module.h"

/* A collective: whether all members' modules have parameters of the same shapes and dtypes, and
 * none is wrapped yet. Otherwise an error that names `op` and the parameter. */
bool rsi_check_replicas(const char *op, rs_module *module, rs_group *group);

/* `y`, with a node whose `backward` runs before any of the module's, and must pass the gradient on
 * to input 0. The node also depends on `param`, a trainable one or NULL, so that it exists on a
 * member whose forward used no parameter: the others will be waiting for that member. */
rs_tensor *rsi_before_backward(const rs_module *wrapped, rs_tensor *y, rs_tensor *param,
                               rs_backward_fn *backward, const void *state, int64_t state_bytes);

#endif
