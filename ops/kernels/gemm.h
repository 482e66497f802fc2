/* Matrix products. Cutting one changes OpenBLAS's bits, so the tiles depend on the shape alone and
 * never on how many threads work on them. */
#ifndef RSI_GEMM_H
#define RSI_GEMM_H

#include "array.h"

enum { RSI_GEMM_TILE = 1024 };

/* c [m, n] = a [m, k] * b [k, n] + bias [n]. A transposed operand is stored the other way round. */
typedef struct {
    int64_t m, n, k;
    rsi_array a, b, c, bias; /* bias.data may be NULL */
    bool a_transposed, b_transposed;
} rsi_gemm_job;

typedef struct {
    int64_t (*scratch_bytes)(const rsi_gemm_job *job);
    int64_t (*tiles)(const rsi_gemm_job *job);
    void (*tile)(void *job, int64_t index, void *scratch); /* tiles of c, row by row */
} rsi_gemm_kernels;

/* On OpenBLAS. */
extern const rsi_gemm_kernels rsi_gemm_f32, rsi_gemm_f64;

/* Such as "AMX". NULL unless this CPU has fast instructions for products in bf16. */
const char *rsi_bf16_instructions_name(void);

/* On those instructions, for a job that is all in bf16. */
extern const rsi_gemm_kernels rsi_gemm_bf16;

#endif
