/* An f32 master kept as its bf16 rounding and 16 more bits (MindSpeed's reuse_fp32_param). */
#ifndef RSI_RESIDUAL_H
#define RSI_RESIDUAL_H

#include "update.h"

/* The residual of a master that equals its bf16 value. */
enum { RSI_NO_RESIDUAL = 0x8000 };

/* Given `second`, Adam's second moment, ties in `high` go to even and not away from zero. */
void rsi_split_masters(uint16_t *high, uint16_t *low, const float *masters, float *second,
                       int64_t count);
void rsi_merge_masters(float *masters, const uint16_t *high, const uint16_t *low, float *second,
                       int64_t count);

/* An update whose `param` is the bf16 half; the masters exist only a block at a time. */
void rsi_update_with_residual(const rsi_update *update, int64_t first, int64_t count);

#endif
