/* The copies that an async call works on. Both functions run on the rank's own thread. */
#ifndef RSI_STAGING_H
#define RSI_STAGING_H

#include "call.h"

/* Before the post: copies the input and spoils the output. */
rs_status rsi_stage(rsi_call *call);

/* At the wait: fails the rank if it wrote to a buffer, and otherwise copies the result out. */
rs_status rsi_deliver(rsi_call *call);

#endif
