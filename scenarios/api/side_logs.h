/* Rank logs beside those that the judge reads: for routers' choices, and for a checkpoint. */
#ifndef RSI_SIDE_LOGS_H
#define RSI_SIDE_LOGS_H

#include <ranksim/tensor.h>

#include "config.h"

typedef struct {
    rsi_rank_log *all;
    int count;
    rsi_rank_log *of[RSI_MAX_VARIANTS]; /* each variant's first rank's */
} rsi_side_logs;

/* False when out of memory. */
bool rsi_side_logs_begin(rsi_side_logs *logs, const rsi_run_plan *plan);
void rsi_side_logs_free(rsi_side_logs *logs);

/* Adds a copy of x, at its placement, to the rank's log at the present step. */
void rsi_side_log_add(const rsi_side_logs *logs, const rsi_run_rank *rank, const char *name,
                      rsi_origin origin, const rs_tensor *x);

#endif
