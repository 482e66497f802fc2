/* Packing and rounding, with AVX-512, for both of x86's sets of bf16 instructions. */
#ifndef RSI_BF16_X86_H
#define RSI_BF16_X86_H

#include "instructions.h"

#define FOR_AVX512_BF16 __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16")))

/* A strip gets a vector for each pair of steps:
 *
 *     | line 0: k0 k1 | line 1: k0 k1 | ... | line 15: k0 k1 |
 *     | line 0: k2 k3 | line 1: k2 k3 | ... | line 15: k2 k3 | */
void rsi_pack_by_pairs(uint16_t *strips, rsi_bf16_operand x);

/* A strip gets a vector for each line, 32 steps at a time:
 *
 *     | line 0: k0 k1 ... k31 |
 *     | line 1: k0 k1 ... k31 | */
void rsi_pack_by_lines(uint16_t *strips, rsi_bf16_operand x);

/* For sums that lie row by row. */
void rsi_round_rows(const float *sums, const rsi_bf16_result *result);

#endif
