/* The waits that only an idle world can end; remote.h says why. Both need the lock. */
#ifndef RSI_IDLE_H
#define RSI_IDLE_H

#include "rank_state.h"
#include "remote.h"

typedef struct rsi_idle_wait {
    bool (*attempt)(void *arg); /* NULL in the wait for a call, which its match ends */
    void *arg;
    const char *what;
    double patience;
    rsi_wait_end end;
} rsi_idle_wait;

rsi_wait_end rsi_block_in(rs_rank *rank, rsi_idle_wait *wait);

/* False if that has readied no rank. */
bool rsi_end_idle_waits(rs_world *world);

#endif
