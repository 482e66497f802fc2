/* PyTorch's no_sync. The optimizer wrapper and the pipeline set it; DDP and the grid optimizer
 * read it. */
#ifndef RSI_GRAD_SYNC_H
#define RSI_GRAD_SYNC_H

#include <ranksim/module.h>

/* For the module and all below it. */
void rsi_set_grad_sync(rs_module *module, bool sync);

/* True unless turned off. */
bool rsi_syncs_grads(const rs_module *module);

#endif
