/* What a stored run compared and what it did not, and which tensors were wrong and which right. */
#ifndef RSI_COVERAGE_H
#define RSI_COVERAGE_H

#include "table.h"

/* Adds "compared", "not_compared" and "wrong_tensors" to `summary`. Each is null for a run that is
 * incomplete, or of format 1. */
void rsi_put_coverage(rsi_db *db, int64_t run, json_t *summary);

/* The counts in a few words, for a line of a batch; empty for such a run. */
rsi_phrase rsi_coverage_in_brief(rsi_db *db, int64_t run);

/* A line for what was compared, and one for each reason that something was not. */
void rsi_print_coverage(rsi_db *db, FILE *out, int64_t run);

/* The tensors that came nearest to their bounds, or if some passed them, those and the names of the
 * others. False if the run has no such rows. */
bool rsi_print_checks(rsi_db *db, rsi_screen screen, int64_t run, int64_t most);

#endif
