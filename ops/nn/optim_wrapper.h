/* What models need of optimizer wrappers beyond the public calls. */
#ifndef RSI_OPTIM_WRAPPER_H
#define RSI_OPTIM_WRAPPER_H

#include <ranksim/training.h>

/* See rsi_live. */
rs_optim_wrapper *rsi_live_wrapper(const rs_optim_wrapper *wrapper, const char *op);

#endif
