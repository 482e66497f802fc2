/* Taking memory on a thread that is no rank. driver.h makes and frees pools. */
#ifndef RSI_POOL_H
#define RSI_POOL_H

#include "driver.h"
#include "text.h"

/* To be given to rs_free. NULL, with the reason in `why`, on failure. */
void *rsi_pool_take(rsi_pool *pool, int64_t bytes, rsi_phrase *why);

#endif
