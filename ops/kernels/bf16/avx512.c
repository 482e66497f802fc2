/* AVX512-BF16: one instruction adds two products to each of 16 sums. */
#include <stddef.h>

#include "x86.h"

#ifdef RSI_HAVE_AVX512_BF16

#include <immintrin.h>

enum { ROWS = 8 };

FOR_AVX512_BF16 static void add_products(const rsi_bf16_block *block)
{
    const int32_t *pairs_of_a = (const int32_t *)block->a + block->first_line;
    const __m512bh *left = (const __m512bh *)block->b,
                   *right = (const __m512bh *)(block->b + rsi_strip_length(block->depth));
    __m512 sums[2 * ROWS], *stored = (__m512 *)block->sums;
    for (int i = 0; i < 2 * ROWS; i++)
        sums[i] = block->from_zero ? _mm512_setzero_ps() : stored[i];
    for (int64_t pair = 0; 2 * pair < block->depth; pair++) {
        for (int row = 0; row < ROWS; row++) {
            __m512bh factor = (__m512bh)_mm512_set1_epi32(pairs_of_a[pair * STRIP + row]);
            sums[2 * row] = _mm512_dpbf16_ps(sums[2 * row], factor, left[pair]);
            sums[2 * row + 1] = _mm512_dpbf16_ps(sums[2 * row + 1], factor, right[pair]);
        }
    }
#pragma GCC unroll 16
    for (int i = 0; i < 2 * ROWS; i++)
        stored[i] = sums[i];
}

/* Intel's CPUs have the instruction too, but take longer over it than over the same work in f32. */
const rsi_bf16_instructions *rsi_find_avx512_bf16(void)
{
    static const rsi_bf16_instructions avx512 = {.name = "AVX512-BF16",
                                                 .block_rows = ROWS,
                                                 .pack_a = rsi_pack_by_pairs,
                                                 .pack_b = rsi_pack_by_pairs,
                                                 .add_products = add_products,
                                                 .round = rsi_round_rows};
    return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd") ? &avx512 : NULL;
}

#else

const rsi_bf16_instructions *rsi_find_avx512_bf16(void)
{
    return NULL;
}

#endif
