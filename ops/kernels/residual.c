/* Adding half a bf16 step to a master's bits makes their upper half its rounding, and the lower
 * half then says how to get back. Ties, one master in 131,072, go away from zero, which is one
 * bf16 step from the plain optimizer's value.
 *
 * Rounding ties to even needs one more bit, since an even bf16 value then stands for 65,537
 * masters. The second moment is never negative, so its sign bit is free: it is set for a tie that
 * was rounded down. As a bit and not a comparison, that also holds for a moment of zero, and a
 * fresh moment means no tie. MindSpeed tests v > 0, and gets both cases wrong.
 *
 * The residuals have an array of their own, so the buckets keep their layout. MindSpeed doubles the
 * alignments, which can move the shards' boundaries. */
#include "residual.h"

#include "arithmetic.h"
#include "float_bits.h"

typedef uint32_t __attribute__((may_alias)) bits;

enum { HALF_STEP = 0x8000 };

RSI_VECTORIZED static void split(uint16_t *restrict high, uint16_t *restrict low,
                                 const bits *restrict masters, bits *restrict second, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        uint32_t master = (masters[i] & RSI_F32_MAGNITUDE) > RSI_F32_INFINITY
                              ? RSI_F32_NAN
                              : masters[i]; /* or a NaN could wrap to 0, as in MindSpeed */
        uint32_t tie = second && (master & 0x1FFFF) == HALF_STEP,
                 shifted = master + HALF_STEP - tie;
        high[i] = (uint16_t)(shifted >> 16);
        low[i] = (uint16_t)shifted;
        if (second)
            second[i] = (second[i] & RSI_F32_MAGNITUDE) | tie << 31;
    }
}

RSI_VECTORIZED static void merge(bits *restrict masters, const uint16_t *restrict high,
                                 const uint16_t *restrict low, bits *restrict second, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        masters[i] =
            ((uint32_t)high[i] << 16 | low[i]) - HALF_STEP + (second ? second[i] >> 31 : 0);
        if (second)
            second[i] &= RSI_F32_MAGNITUDE;
    }
}

void rsi_split_masters(uint16_t *high, uint16_t *low, const float *masters, float *second,
                       int64_t count)
{
    split(high, low, (const bits *)masters, (bits *)second, count);
}

void rsi_merge_masters(float *masters, const uint16_t *high, const uint16_t *low, float *second,
                       int64_t count)
{
    merge((bits *)masters, high, low, (bits *)second, count);
}

void rsi_update_with_residual(const rsi_update *update, int64_t first, int64_t count)
{
    enum { BLOCK = 2048 };
    _Alignas(RSI_CACHE_LINE) float masters[BLOCK];
    for (int64_t at = first; at < first + count; at += BLOCK) {
        int64_t length = rsi_min(BLOCK, first + count - at);
        rsi_update block = *update;
        block.param = (rsi_array){masters, RS_F32};
        block.grad = rsi_from(update->grad, at);
        block.first = rsi_from(update->first, at);
        block.second = rsi_from(update->second, at);
        uint16_t *high = rsi_element(update->param, at), *low = update->residual + at;
        float *tie_flags = update->ties_to_even ? block.second.data : NULL;

        rsi_merge_masters(masters, high, low, tie_flags, length);
        rsi_update_f32.apply(&block, 0, length);
        rsi_split_masters(high, low, masters, tie_flags, length);
    }
}
