/* Index arithmetic on a call's buffers. A block is one member's share of a buffer. */
#ifndef RSI_BLOCKS_H
#define RSI_BLOCKS_H

#include "call.h"

/* In elements. `offsets` is one of the call's two lists. Inline, since an all-to-all calls these
 * for every pair of members. */
static inline int64_t rsi_block_start(const rsi_call *call, const int64_t *offsets, int index)
{
    return offsets ? offsets[index] : call->is.count * index;
}

static inline int64_t rsi_block_size(const rsi_call *call, const int64_t *offsets, int index)
{
    return offsets ? offsets[index + 1] - offsets[index] : call->is.count;
}

/* The block that holds `element`. */
int rsi_block_of(const rsi_call *call, int64_t element);

bool rsi_buffers_overlap(const rsi_call *call);

#endif
