/* A bar on standard error, redrawn at most ten times a second. */
#ifndef RSI_PROGRESS_H
#define RSI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool shown;
    double started, drawn;
} rsi_progress;

rsi_progress rsi_progress_begin(bool shown);

/* `total` is 0 if unknown. */
void rsi_progress_show(rsi_progress *progress, const char *unit, int64_t done, int64_t total);
void rsi_progress_clear(rsi_progress *progress);

#endif
