/* The calls and bytes of each member of a group, which every run counts. */
#ifndef RSI_TRAFFIC_H
#define RSI_TRAFFIC_H

#include "call.h"

/* The size of the whole array that the call works on. */
int64_t rsi_whole_bytes(const rsi_call *call);

/* What this member would send, whatever the order of reduction. */
double rsi_wire_bytes(const rsi_call *call);

/* Locked. */
void rsi_count_traffic(const rsi_call *call);

#endif
