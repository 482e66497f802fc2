/* Stored runs as files for other programs. The caller looks for failed writes in `out`. */
#ifndef RSI_EXPORTS_H
#define RSI_EXPORTS_H

#include "table.h"

enum { RSI_MOST_REPORTED_RUNS = 32 };

/* report.c: one HTML page, whose size does not grow with steps, ranks or tensors. */
void rsi_export_report(rsi_db *db, const int64_t *runs, int count, FILE *out);

/* The same page for all runs with this one's scenario, mode and tag, each as one point. */
void rsi_export_batch_report(rsi_db *db, int64_t run, FILE *out);

/* timeline.c: Chrome's trace format. A run without events is a problem. */
void rsi_export_trace(rsi_db *db, int64_t run, FILE *out);

#endif
