/* Finding ranks that wait for each other. */
#ifndef RSI_CYCLE_H
#define RSI_CYCLE_H

#include <ranksim/world.h>

/* Who holds a rank up, or NULL. */
typedef const rs_rank *rsi_blocker(const rs_rank *rank);

/* A rank on the cycle that `from` leads to, or NULL. */
const rs_rank *rsi_find_cycle(const rs_rank *from, rsi_blocker *blocker);

#endif
