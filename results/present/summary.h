/* What `run` and `show` say about a stored run. */
#ifndef RSI_SUMMARY_H
#define RSI_SUMMARY_H

#include "table.h"

/* Verdict, findings, losses and the worst tensors. `whole` adds how to repeat the run, a plot of
 * the loss, memory and traffic. */
void rsi_print_summary(rsi_db *db, rsi_screen screen, int64_t run, bool whole);

/* The same facts as one object; NULL after a problem. */
json_t *rsi_summary_json(rsi_db *db, int64_t run);

/* Only its row of the runs view, and verify's conclusion. */
json_t *rsi_run_json(rsi_db *db, int64_t run);

/* Whether those facts are of a PyTorch program's run, and not a scenario's. */
bool rsi_is_of_script(const json_t *facts);

/* plot.c */
void rsi_plot_loss(rsi_db *db, rsi_screen screen, int64_t run);

/* The findings of that summary, each with the lines of a script that it names as "sources". */
json_t *rsi_findings_with_sources(rsi_db *db, int64_t run);

#endif
