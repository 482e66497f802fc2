/* For a strided convolution, a row of the input is dealt into phases, so that the inputs under one
 * tap lie side by side. With a stride of 3, the row 0 1 2 3 4 5 6 7 becomes 0 3 6, 1 4 7, 2 5 -. */
#ifndef RSI_PHASES_H
#define RSI_PHASES_H

#include "float_bits.h"
#include "real.h"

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

/* In these two, the row is of `real` or of bf16. */
RSI_INLINE void deal(real *restrict dealt, const void *restrict row, bool is_bf16, int64_t count,
                     int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        for (int64_t phase = 0; phase < count; phase++)
            if (is_bf16)
                dealt[phase * length + i] =
                    rsi_from_bf16(((const uint16_t *)row)[i * count + phase]);
            else
                dealt[phase * length + i] = ((const real *)row)[i * count + phase];
}

RSI_INLINE void collect(void *restrict row, const real *restrict dealt, bool is_bf16, int64_t count,
                        int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        for (int64_t phase = 0; phase < count; phase++)
            if (is_bf16)
                ((uint16_t *)row)[i * count + phase] =
                    rsi_to_bf16((float)dealt[phase * length + i]);
            else
                ((real *)row)[i * count + phase] = dealt[phase * length + i];
}

/* A constant number of phases lets the compiler use shuffles. */
#define BY_COUNT(move, to, from, is_bf16, p)                                                       \
    switch ((p).count) {                                                                           \
    case 1: move(to, from, is_bf16, 1, (p).length); break;                                         \
    case 2: move(to, from, is_bf16, 2, (p).length); break;                                         \
    case 4: move(to, from, is_bf16, 4, (p).length); break;                                         \
    default: move(to, from, is_bf16, (p).count, (p).length); break;                                \
    }

RSI_INLINE bool converts_in_passing(rsi_array x, phases p)
{
    return RSI_PER_TYPE(true, false) && x.dtype == RS_BF16 && dealt_size(p) == p.width;
}

/* The row of x that begins at `first`, in phases. Both buffers have the dealt size. */
RSI_INLINE const real *load_dealt(real *dealt, real *spare, rsi_array x, int64_t first, phases p)
{
    if (p.count == 1)
        return load(dealt, x, first, p.width);
    if (converts_in_passing(x, p)) {
        BY_COUNT(deal, dealt, (uint16_t *)x.data + first, true, p)
    } else {
        rs_convert(spare, REAL_DTYPE, rsi_element(x, first), x.dtype, p.width);
        BY_COUNT(deal, dealt, spare, false, p)
    }
    return dealt;
}

RSI_INLINE void store_dealt(rsi_array x, int64_t first, const real *dealt, real *spare, phases p)
{
    if (converts_in_passing(x, p)) {
        BY_COUNT(collect, (uint16_t *)x.data + first, dealt, true, p)
    } else {
        BY_COUNT(collect, spare, dealt, false, p)
        store(x, first, spare, p.width);
    }
}

#endif
