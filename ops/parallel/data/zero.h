/* The distributed optimizer's part in a bucket's life. Only for RS_GRID_DISTRIBUTED, except that
 * the last two do nothing without it. */
#ifndef RSI_ZERO_H
#define RSI_ZERO_H

#include "buckets.h"

/* Where the next parameter starts in a bucket that has `length` elements so far. */
int64_t rsi_zero_param_offset(int64_t length);

/* Pads a bucket of `length` elements, gives this rank its shard, and moves the b->size parameters
 * at `members` into one flat buffer. Returns the padded length. */
int64_t rsi_zero_shard_bucket(rsi_bucket *b, const rsi_bucketed *members, int64_t length);

/* Leaves the average over dp in this rank's shard of the gradients. */
void rsi_zero_scatter_grads(rsi_bucket *b);
rs_work *rsi_zero_scatter_grads_async(rsi_bucket *b);

/* Once each rank has updated its shards: gathers them now or, with overlap, when needed. */
void rsi_zero_publish_params(rsi_buckets *buckets);
void rsi_zero_finish_gathers(rsi_buckets *buckets);

#endif
