/* What `run` and `show` say about a stored run. */
#ifndef RSI_SUMMARY_H
#define RSI_SUMMARY_H

#include "table.h"

/* Verdict, findings, losses and the worst tensors. `whole` adds how to repeat the run, a plot of
 * the loss, memory and traffic. */
void rsi_print_summary(rsi_db *db, rsi_screen screen, int64_t run, bool whole);

/* The same facts as one object; NULL after a problem. */
json_t *rsi_summary_json(rsi_db *db, int64_t run);

/* What verify concluded, from a run's verdict and finding. */
const char *rsi_conclusion(const char *verdict, const char *finding);

/* plot.c */
void rsi_plot_loss(rsi_db *db, rsi_screen screen, int64_t run);

/* The least and greatest loss in at most `slices` stretches of a series, as rows of (first step,
 * least, greatest). It takes the same time for any number of steps. */
sqlite3_stmt *rsi_query_curve(rsi_db *db, int64_t run, int64_t series, int64_t slices);

#endif
