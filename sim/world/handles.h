/* The world's side of base/handle.h. */
#ifndef RSI_HANDLES_H
#define RSI_HANDLES_H

#include <ranksim/world.h>

/* Frees the memory of all handles, live or not. */
void rsi_free_handles(rs_world *world);

#endif
