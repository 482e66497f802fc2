/* Ctrl-C and SIGTERM as a request to stop, so that a run can be stored first. */
#ifndef RSI_SIGNALS_H
#define RSI_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

typedef struct {
    struct sigaction interrupt, terminate;
} rsi_signals;

/* Between these two, either signal makes rsi_interrupted true. */
void rsi_catch_interrupts(rsi_signals *former);
void rsi_release_interrupts(const rsi_signals *former);

bool rsi_interrupted(void);

#endif
