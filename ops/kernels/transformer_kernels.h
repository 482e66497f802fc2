/* LayerNorm, RMSNorm and Megatron's causal attention. */
#ifndef RSI_TRANSFORMER_KERNELS_H
#define RSI_TRANSFORMER_KERNELS_H

#include <stdbool.h>

#include "array.h"
#include "random.h"

/* `weight`, `bias` and `sums` are of the compute type. Backward reads dy in `y`, and adds the
 * weight's gradient and then the bias's into `sums`. RMSNorm is not centred, and has no bias. */
typedef struct {
    bool centred;
    double eps;
    int64_t rows, width;
    rsi_array x, y, dx;
    const void *weight, *bias;
    void *sums;
} rsi_norm_job;

/* Backward reads dy in `y`. The dropout mask is that of [samples, all_heads, seq, seq]. */
typedef struct {
    int64_t seq, batch, heads, head_size;
    rsi_array qkv, y, dqkv; /* dqkv.data is NULL in forward */
    double dropout;
    rsi_random_key key;
    int64_t first_sample, first_head, all_heads;
} rsi_attention_job;

typedef struct {
    /* Scratch: three rows. */
    void (*layer_norm)(const rsi_norm_job *job, void *scratch);
    int64_t (*attention_scratch_bytes)(const rsi_attention_job *job);
    void (*attention)(void *job, int64_t sample_and_head, void *scratch);
} rsi_transformer_kernels;

extern const rsi_transformer_kernels rsi_transformer_f32, rsi_transformer_f64;

#endif
