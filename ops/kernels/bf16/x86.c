#include "x86.h"

#ifdef RSI_HAVE_AVX512_BF16

#include <immintrin.h>

/* Of the first `count` elements of a vector. */
RSI_INLINE __mmask32 first_few(int64_t count)
{
    return count >= 32 ? UINT32_MAX : count > 0 ? (1U << count) - 1 : 0;
}

/* Four perfect shuffles of 16 vectors exchange their rows and columns of pairs. */
FOR_AVX512_BF16 RSI_INLINE void transpose(__m512i *square)
{
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(STRIP / 2));
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        __m512i mixed[STRIP];
        for (int i = 0; i < STRIP / 2; i++) {
            mixed[2 * i] = _mm512_permutex2var_epi32(square[i], low, square[i + STRIP / 2]);
            mixed[2 * i + 1] = _mm512_permutex2var_epi32(square[i], high, square[i + STRIP / 2]);
        }
        for (int i = 0; i < STRIP; i++)
            square[i] = mixed[i];
    }
}

FOR_AVX512_BF16 RSI_INLINE void pack_stored_lines(uint16_t *strip, rsi_bf16_operand x,
                                                  bool by_pairs)
{
    for (int64_t first = 0; first < rsi_strips_for(x.lines) * STRIP; first += STRIP) {
        for (int64_t step = 0; step < x.depth; step += SQUARE) {
            __m512i square[STRIP];
            for (int i = 0; i < STRIP; i++)
                square[i] = first + i < x.lines
                                ? _mm512_maskz_loadu_epi16(first_few(x.depth - step),
                                                           x.data + (first + i) * x.stride + step)
                                : _mm512_setzero_si512();
            if (by_pairs)
                transpose(square);
            for (int i = 0; i < STRIP; i++)
                ((__m512i *)strip)[step / 2 + i] = square[i];
        }
        strip += rsi_strip_length(x.depth);
    }
}

FOR_AVX512_BF16 RSI_INLINE __m512i across_lines(rsi_bf16_operand x, int64_t first, int64_t step)
{
    if (first >= x.lines || step >= x.depth)
        return _mm512_setzero_si512();
    return _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((__mmask16)first_few(x.lines - first),
                                                          x.data + step * x.stride + first));
}

FOR_AVX512_BF16 static void pack_stored_steps(uint16_t *strips, rsi_bf16_operand x)
{
    int64_t length = rsi_strip_length(x.depth), count = rsi_strips_for(x.lines);
    for (int64_t step = 0; step < rsi_round_up(x.depth, SQUARE); step += 2)
        for (int64_t s = 0; s < count; s++)
            ((__m512i *)(strips + s * length))[step / 2] =
                _mm512_or_si512(across_lines(x, s * STRIP, step),
                                _mm512_slli_epi32(across_lines(x, s * STRIP, step + 1), 16));
}

FOR_AVX512_BF16 void rsi_pack_by_pairs(uint16_t *strips, rsi_bf16_operand x)
{
    if (x.lines_are_stored)
        pack_stored_lines(strips, x, true);
    else
        pack_stored_steps(strips, x);
}

FOR_AVX512_BF16 void rsi_pack_by_lines(uint16_t *strips, rsi_bf16_operand x)
{
    if (x.lines_are_stored) {
        pack_stored_lines(strips, x, false);
        return;
    }
    pack_stored_steps(strips, x);
    for (int64_t s = 0; s < rsi_strips_for(x.lines); s++)
        for (int64_t step = 0; step < x.depth; step += SQUARE)
            transpose((__m512i *)(strips + s * rsi_strip_length(x.depth)) + step / 2);
}

FOR_AVX512_BF16 RSI_INLINE __m512 widened(__m256i values)
{
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(values), 16));
}

FOR_AVX512_BF16 void rsi_round_rows(const float *sums, const rsi_bf16_result *result)
{
    rsi_bf16_result to = *result;
    __mmask32 columns = first_few(to.columns);
    __m512i bias = to.bias ? _mm512_maskz_loadu_epi16(columns, to.bias) : _mm512_setzero_si512();
    __m512 left_bias = widened(_mm512_castsi512_si256(bias)),
           right_bias = widened(_mm512_extracti64x4_epi64(bias, 1));
    for (int64_t row = 0; row < to.rows; row++) {
        const __m512 *halves = (const __m512 *)(sums + row * BLOCK_COLUMNS);
        __m512bh rounded = _mm512_cvtne2ps_pbh(halves[1] + right_bias, halves[0] + left_bias);
        _mm512_mask_storeu_epi16(to.c + row * to.stride, columns, (__m512i)rounded);
    }
}

#endif
