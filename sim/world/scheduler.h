/* The world's lock and the run permits. */
#ifndef RSI_SCHEDULER_H
#define RSI_SCHEDULER_H

#include "rank_state.h"

void rsi_lock(rs_world *world);

/* The rest need the lock. */

/* Hands out free permits as it goes. */
void rsi_unlock(rs_world *world);

void rsi_make_ready(rs_rank *rank);

/* Gives up the rank's permit, and the lock, until the rank runs again. */
void rsi_suspend(rs_rank *rank, rsi_rank_phase phase);

/* Switches ranks at random if the world is shuffled. */
void rsi_maybe_yield(rs_rank *rank);

/* Sets the world's error unless it has one, and wakes every rank to unwind. */
void rsi_stop_world(rs_world *world, rs_status status, const char *message);

#endif
