/* Threads that run tasks of rs_parallel_for under permits that no rank wants. */
#ifndef RSI_HELPERS_H
#define RSI_HELPERS_H

#include <ranksim/world.h>

#include "platform.h"

typedef struct rsi_helpers rsi_helpers;

/* Starts no thread yet. NULL if out of memory. */
rsi_helpers *rsi_helpers_new(void);

/* Joins the threads. Accepts NULL. */
void rsi_free_helpers(rsi_helpers *helpers);

/* Locked. Gives a helper a loop that can use one, and returns the permit to post; or NULL. */
rsi_semaphore *rsi_assign_helper(rs_world *world);

#endif
