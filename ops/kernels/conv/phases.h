/* For a strided convolution, a row of the input is dealt into phases, so that the inputs under one
 * tap lie side by side. With a stride of 3, the row 0 1 2 3 4 5 6 7 becomes 0 3 6, 1 4 7, 2 5 -. */
#ifndef RSI_PHASES_H
#define RSI_PHASES_H

#include "float_bits.h"
#include "strip.h"

typedef struct {
    int64_t width;         /* of the row */
    int64_t count, length; /* of the phases, whose last elements may lie past the row's end */
} phases;

static inline phases phases_of(int64_t width, int64_t stride)
{
    return (phases){width, rsi_min(stride, width), rsi_ceil_div(width, stride)};
}

static inline int64_t dealt_size(phases p)
{
    return p.count * p.length;
}

/* ---- Any row, by way of a buffer ---- */

RSI_INLINE void deal(real *restrict dealt, const real *restrict row, int64_t count, int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        for (int64_t phase = 0; phase < count; phase++)
            dealt[phase * length + i] = row[i * count + phase];
}

RSI_INLINE void collect(real *restrict row, const real *restrict dealt, int64_t count,
                        int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        for (int64_t phase = 0; phase < count; phase++)
            row[i * count + phase] = dealt[phase * length + i];
}

/* A constant number of phases lets the compiler use shuffles. */
#define BY_COUNT(move, to, from, p)                                                                \
    switch ((p).count) {                                                                           \
    case 1: move(to, from, 1, (p).length); break;                                                  \
    case 2: move(to, from, 2, (p).length); break;                                                  \
    case 4: move(to, from, 4, (p).length); break;                                                  \
    default: move(to, from, (p).count, (p).length); break;                                         \
    }

/* The row of x that begins at `first`, in phases. Both buffers have the dealt size. */
RSI_INLINE const real *load_dealt(real *dealt, real *spare, rsi_array x, int64_t first, phases p)
{
    if (p.count == 1)
        return load(dealt, x, first, p.width);
    rs_convert(spare, REAL_DTYPE, rsi_element(x, first), x.dtype, p.width);
    BY_COUNT(deal, dealt, spare, p)
    return dealt;
}

RSI_INLINE void store_dealt(rsi_array x, int64_t first, const real *dealt, real *spare, phases p)
{
    BY_COUNT(collect, spare, dealt, p)
    store(x, first, spare, p.width);
}

/* ---- A row of bf16 in 2 or 4 phases, where a word holds an element of each ---- */

typedef uint32_t __attribute__((may_alias, aligned(2))) two_phases;
typedef uint64_t __attribute__((may_alias, aligned(2))) four_phases;

RSI_INLINE bool lies_in_words(rsi_array x, phases p)
{
    return RSI_PER_TYPE(true, false) && x.dtype == RS_BF16 && dealt_size(p) == p.width &&
           (p.count == 2 || p.count == 4);
}

RSI_INLINE real from_word(const uint16_t *row, int count, int shift, int64_t i)
{
    uint32_t low = count == 2 ? ((const two_phases *)row)[i] >> shift
                              : (uint32_t)(((const four_phases *)row)[i] >> shift);
    return rsi_float_of(low << 16);
}

/* The first `length` elements of a phase. The last strip may overlap the one before. */
RSI_INLINE void load_phase(real *restrict to, const uint16_t *restrict row, int count, int phase,
                           int64_t length)
{
    for (int64_t i = 0; length < STRIP && i < length; i++)
        to[i] = from_word(row, count, 16 * phase, i);
    for (int64_t at = 0; length >= STRIP && at < length; at += STRIP) {
        int64_t i = rsi_min(at, length - STRIP);
        EACH_LANE(to[i + lane] = from_word(row, count, 16 * phase, i + lane));
    }
}

RSI_INLINE void store_words(uint16_t *restrict row, const real *restrict dealt, int count,
                            int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        for (int phase = 0; phase < count; phase += 2)
            ((two_phases *)row)[i * (count / 2) + phase / 2] =
                rsi_rounded_to_bf16((float)dealt[phase * length + i]) >> 16 |
                (rsi_rounded_to_bf16((float)dealt[(phase + 1) * length + i]) & 0xFFFF0000);
}

#endif
