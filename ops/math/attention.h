/* rs_attention's two directions without autograd, for those who take keys a block at a time. */
#ifndef RSI_ATTENTION_H
#define RSI_ATTENTION_H

#include "math_internal.h"

typedef struct {
    rs_tensor *q, *k, *v;
} rsi_qkv;

/* Whether they fit rs_attention; otherwise an error that names `op`. */
bool rsi_check_qkv(const char *op, rsi_qkv in);

typedef struct {
    rs_tensor *y, *lse;
} rsi_attended;

/* y is of `dtype`. */
rsi_attended rsi_attend(rsi_qkv in, bool causal, rs_dtype dtype);

/* What backward needs of each query. If it has seen more keys than the block's, `lse` is over all
 * of them, and `mean_slope` is the product of its y and dy. Either of the last two may be NULL. */
typedef struct {
    rs_tensor *dy, *lse, *mean_slope, *dlse;
} rsi_attention_slopes;

/* The gradients, in `dtype`. */
rsi_qkv rsi_attend_backward(rsi_qkv in, bool causal, rsi_attention_slopes slopes, rs_dtype dtype);

#endif
