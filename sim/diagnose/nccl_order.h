/* Whether the calls would also finish in NCCL's order. */
#ifndef RSI_NCCL_ORDER_H
#define RSI_NCCL_ORDER_H

#include "call.h"

/* Locked. Adds a call that has joined its match to its rank's queue. */
void rsi_nccl_enqueue(rsi_call *call);

#endif
