/* The transfer of a reduce, an all-reduce or a reduce-scatter. */
#ifndef RSI_REDUCE_H
#define RSI_REDUCE_H

#include "match.h"

void rsi_reduce(rs_rank *rank, const rsi_match *match);

#endif
