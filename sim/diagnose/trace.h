/* Timed events, kept on request. A rank's clock is its CPU time plus its waits. */
#ifndef RSI_TRACE_H
#define RSI_TRACE_H

#include "match.h"

/* 0 unless tracing. */
double rsi_clock(rs_rank *rank);

/* The bus's own work since rsi_clock is not the rank's. */
void rsi_skip_clock(rs_rank *rank);

/* When a complete match would end on the modelled network. */
double rsi_transfer_end(const rsi_match *match);

/* Keeps the events of a call whose wait has ended. */
void rsi_trace_wait(const rsi_call *call, bool completed);

#endif
