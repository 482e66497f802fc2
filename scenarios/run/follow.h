/* A follower's side of an update; plan.h says why there are followers. Its leader has had its turn,
 * so the leader's records of this step are in its logs, and nothing changes them. */
#ifndef RSI_FOLLOW_H
#define RSI_FOLLOW_H

#include "array.h"
#include "config.h"

/* Fetches the gradient and the new weights of the leader's update of this name; a nudged twin gets
 * the weights nudged afresh. `region` is the caller's, and each array has room for it.
 *
 * Returns how many elements have a gradient. Returns -1, and the caller goes its own way, if it has
 * no leader, or if the leader made no such update of finite values in that shape. */
int64_t rsi_follow(rsi_run_rank *rank, const char *name, const rsi_region *region,
                   rsi_array gradient, rsi_array weights);

/* In a nudged twin, moves each weight by up to a rounding error. Elsewhere it does nothing. */
void rsi_nudge_weights(const rsi_run_rank *rank, const char *name, double *weights, int64_t count);

#endif
