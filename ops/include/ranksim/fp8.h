/* FP8 products. Both operands of each product are divided by a scale, rounded to FP8 and multiplied
 * back; the sum is in f32, and the result has the input's dtype. */
#ifndef RANKSIM_FP8_H
#define RANKSIM_FP8_H

#include <ranksim/math.h>

/* One layer's recipe and scales; it belongs to the current scope. */
typedef struct rs_fp8 rs_fp8;

typedef enum rs_fp8_format {
    RS_FP8_HYBRID = 0, /* e5m2 for gradients, e4m3 for the rest */
    RS_FP8_E4M3 = 1,
    RS_FP8_E5M2 = 2,
} rs_fp8_format;

typedef enum rs_fp8_recipe {
    RS_FP8_DELAYED = 0,   /* a scale for the tensor, from the largest magnitudes of earlier calls */
    RS_FP8_CURRENT = 1,   /* a scale for the tensor, from its own largest magnitude */
    RS_FP8_BLOCKWISE = 2, /* for 128 values of the summed axis; 128x128 for W, and x in dW */
    RS_FP8_MX = 3,        /* a power of two for 32 values along the summed axis */
    RS_FP8_MX_SQUARE = 4, /* the same, with 32x32 blocks for weights */
    /* Transformer Engine's, which differ from the above. */
    RS_FP8_TE_DELAYED = 5,   /* the first scale is 1, and the history 1024 by default */
    RS_FP8_TE_BLOCKWISE = 6, /* scales round up to a power of two; 128x128 only for W */
    RS_FP8_TE_MX = 7,        /* the power of two rounds up, so that nothing saturates */
} rs_fp8_recipe;

typedef enum rs_fp8_slot { RS_FP8_INPUT = 0, RS_FP8_WEIGHT = 1, RS_FP8_GRAD = 2 } rs_fp8_slot;

/* With a scale for the tensor, its largest magnitude is taken over `amax_group`, unless NULL. */
RS_API rs_fp8 *rs_fp8_new(rs_rank *rank, rs_fp8_format format, rs_fp8_recipe recipe,
                          rs_group *amax_group);

/* Delayed scaling renews its scale every `interval` calls, from the largest of the last `history`
 * (at most 1024) magnitudes it noted, times 2^margin. The defaults are 0, 1 and 1. */
RS_API void rs_fp8_set_delay(rs_fp8 *fp8, int margin, int interval, int history);

/* The scale of the slot's latest tensor; 1 under a recipe of blocks. */
RS_API double rs_fp8_scale(const rs_fp8 *fp8, rs_fp8_slot slot);

/* rs_linear in FP8, forward and backward. The bias and its gradient are not quantised. */
RS_API rs_tensor *rs_fp8_linear(rs_tensor *x, rs_tensor *weight, rs_tensor *bias, rs_fp8 *fp8);

#endif
