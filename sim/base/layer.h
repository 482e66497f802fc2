/* What a library built on the bus needs beyond the public calls: a place on the rank for its own
 * state, formatted errors, and notice that a work has ended. */
#ifndef RSI_LAYER_H
#define RSI_LAYER_H

#include <ranksim/bus.h>

#include "text.h"

/* `release` runs when the world is freed. */
void rsi_rank_set_state(rs_rank *rank, void *state, void (*release)(void *state));
void *rsi_rank_state(const rs_rank *rank);

rs_status rsi_fail(rs_rank *rank, rs_status status, const char *format, ...) RSI_PRINTF(3, 4);

/* Puts `place` before the message of the rank's RS_ERR_INVALID, unless it begins so already. */
void rsi_place_error(rs_rank *rank, const char *place);

/* Zeroed memory for bookkeeping, to be given to free(). NULL fails the rank. */
void *rsi_calloc(rs_rank *rank, size_t count, size_t size);

/* The name of a dimension that the mesh has. */
const char *rsi_mesh_axis_name(const rs_mesh *mesh, int dim);

bool rsi_in_batch(const rs_rank *rank);

/* `ended` runs on the rank's thread when the work has been waited for, or abandoned. */
void rsi_work_on_end(rs_work *work, void (*ended)(void *arg), void *arg);

/* Such as: all_reduce #3 "fc.bias" (16 f32, sum) of group dp */
rsi_phrase rsi_work_text(const rs_work *work);

#endif
