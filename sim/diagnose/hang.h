/* Describing a world in which every rank is blocked or has returned. */
#ifndef RSI_HANG_H
#define RSI_HANG_H

#include <ranksim/world.h>
#include <stdio.h>

/* Locked. Where each rank is, who waits for whom, and the last calls of each. */
void rsi_report_hang(FILE *out, const rs_world *world);

#endif
