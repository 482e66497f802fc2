/* Attention on separate queries, keys and values; and rotary positions. */
#ifndef RSI_ATTENTION_KERNELS_H
#define RSI_ATTENTION_KERNELS_H

#include <stdbool.h>

#include "array.h"

/* Arrays may differ in dtype. q, y and dq are [queries, batch, heads, size]; k, v, dk and dv are
 * [keys, batch, kv_heads, size]; the rest are [queries, batch, heads]. */
typedef struct {
    int64_t queries, keys, batch, heads, kv_heads, size;
    bool causal;
    rsi_array q, k, v;
    rsi_array y, lse; /* forward writes them; backward reads dy and the log-sum-exp there */

    rsi_array dq, dk, dv; /* dq.data is NULL in forward */
    rsi_array dlse;       /* may be NULL */
    /* dy . y for each query. NULL if these keys are all, since it then follows from them. */
    rsi_array mean_slope;
} rsi_qkv_job;

/* x and y are [positions, rows, size]. A direction of -1 turns them back. */
typedef struct {
    const int64_t *positions;
    int64_t rows, size;
    double base, direction;
    rsi_array x, y;
} rsi_rotary_job;

typedef struct {
    int64_t (*scratch_bytes)(const rsi_qkv_job *job);
    void (*attend)(void *job, int64_t sample_and_kv_head, void *scratch); /* calls BLAS */
    /* Scratch: three rows. */
    void (*turn)(void *job, int64_t position, void *scratch);
} rsi_attention_kernels;

extern const rsi_attention_kernels rsi_attention_f32, rsi_attention_f64;

#endif
