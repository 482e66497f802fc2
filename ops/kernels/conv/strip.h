#ifndef RSI_STRIP_H
#define RSI_STRIP_H

#include "real.h"

/* A loop over a strip, which the compiler turns into as few vectors as the CPU needs. */
enum { STRIP = 2 * LANES };
#define EACH_LANE(step) _Pragma("GCC unroll 1") for (int lane = 0; lane < STRIP; lane++)(step)

#endif
