/* Models inside wrappers. */
#ifndef RSI_MODEL_H
#define RSI_MODEL_H

#include <ranksim/module.h>

/* Makes the train, val and test steps of `wrapper` those of `inner`. */
void rsi_delegate_steps(rs_module *wrapper, rs_module *inner);

#endif
