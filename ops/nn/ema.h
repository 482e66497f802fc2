/* What a checkpoint needs of a moving average. */
#ifndef RSI_EMA_H
#define RSI_EMA_H

#include <ranksim/module.h>

/* Its count of rs_ema_update's calls, or NULL if the module is not from rs_ema. */
int64_t *rsi_ema_updates(const rs_module *module);

#endif
