/* A router's choices, across the variants of a run.
 *
 * Where two scores nearly tie, a rounding error sends a token to another expert, and two correct
 * runs then differ by as much as a bug would make them. So a run of the reference that exists only
 * to be compared with another variant takes that variant's choice at a near tie, as a follower
 * takes its weights. The declared variants always make their own, and the run's note says how often
 * those differed between them. */
#ifndef RSI_ROUTES_H
#define RSI_ROUTES_H

#include "side_logs.h"

/* Begin with zeros and the plan. */
typedef struct {
    const rsi_run_plan *plan;
    rsi_side_logs logs;
    int64_t counted_to; /* that step and those before have left the logs */

    int64_t rows, differing, first_step;
    char first_name[RSI_NAME_SIZE];
} rsi_routes;

/* While no rank runs: compares and drops the choices up to `step`. False when out of memory. */
bool rsi_count_routes(rsi_routes *routes, int64_t step);

/* Appends a line if any have differed. */
void rsi_note_routes(const rsi_routes *routes, char *note, size_t size);

#endif
