/* Index arithmetic on a call's buffers. A block is one member's share of a buffer. */
#ifndef RSI_BLOCKS_H
#define RSI_BLOCKS_H

#include "call.h"

/* In elements. `offsets` is one of the call's two lists. */
int64_t rsi_block_start(const rsi_call *call, const int64_t *offsets, int index);
int64_t rsi_block_size(const rsi_call *call, const int64_t *offsets, int index);

/* The block that holds `element`. */
int rsi_block_of(const rsi_call *call, int64_t element);

bool rsi_buffers_overlap(const rsi_call *call);

#endif
