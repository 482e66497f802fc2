/* What DDP and FSDP share. */
#ifndef RSI_REPLICAS_H
#define RSI_REPLICAS_H

#include <ranksim/data_parallel.h>

#include "exchange.h"

/* A collective: whether all members' modules have parameters of the same shapes and dtypes, and
 * none is wrapped yet. Otherwise an error that names `op` and the parameter. */
bool rsi_check_replicas(const char *op, rs_module *module, rs_group *group);

/* `y`, with a node that calls `hook` when backward reaches it. */
rs_tensor *rsi_before_backward(rs_tensor *y, void (*hook)(void *arg), void *arg);

#endif
