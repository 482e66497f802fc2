/* All that a world asks of bus/ and diagnose/, which define these functions. */
#ifndef RSI_WORLD_HOOKS_H
#define RSI_WORLD_HOOKS_H

#include <ranksim/world.h>

/* With the world, once its ranks exist. False if out of memory; the frees accept what is left. */
bool rsi_create_bus(rs_world *world);
bool rsi_create_nccl_queues(rs_world *world);
void rsi_free_bus(rs_world *world);
void rsi_free_nccl_queues(rs_world *world);
void rsi_free_trace(rs_rank *rank);

/* On the rank's thread, when it attaches. */
void rsi_start_trace(rs_rank *rank);

/* On the rank's thread, when it detaches. Work that it never waited for fails it. */
void rsi_abandon_works(rs_rank *rank);
void rsi_close_spans(rs_rank *rank);

/* Locked. Whether another thread is using the buffers of this blocked rank. */
bool rsi_in_transfer(const rs_rank *rank);

/* Locked, when no rank can run: fails the world with the cause, if there is one. */
void rsi_diagnose(rs_world *world);

/* Locked, when every rank has detached. */
void rsi_warn_of_order(rs_world *world);

#endif
