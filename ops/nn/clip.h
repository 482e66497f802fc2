/* The parts of clipping that optimizers and wrappers use. */
#ifndef RSI_CLIP_H
#define RSI_CLIP_H

#include <ranksim/module.h>

/* Says that the module's parameters are shards over `group`, so that its norm sums them all. */
void rsi_set_shard_group(rs_module *module, rs_group *group);

double rsi_clip_factor(double norm, double max_norm);
void rsi_scale_grads(rs_module *module, double factor);

#endif
