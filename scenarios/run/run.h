/* One run: a configuration in, an outcome out. It knows neither tensors nor BLAS, so C scenarios
 * and PyTorch scripts share it, and it has no globals, so a process can make any number. */
#ifndef RSI_RUN_H
#define RSI_RUN_H

#include "config.h"

typedef struct {
    int64_t run; /* its id; 0 if nothing was stored */
    rsi_verdict verdict;
    const char *finding; /* the class of the main one, or NULL */
    uint64_t digest;
    rsi_tally tallies[RSI_RECORD_KINDS]; /* each step counts anew */
} rsi_run_result;

/* Runs, judges and stores. Bad input and failures of the machine are the database's problem. */
rsi_run_result rsi_run(const rsi_run_config *config, rsi_db *db);

/* Runs every variant up to its first step, and stores nothing. A refusal there is the problem; any
 * other error in a rank is left for the run to report. */
void rsi_rehearse(const rsi_run_config *config, rsi_problem *problem);

#endif
