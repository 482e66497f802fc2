/* An f32 and its bits. They are inlined, so that loops over them vectorise. */
#ifndef RSI_FLOAT_BITS_H
#define RSI_FLOAT_BITS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "vectorize.h"

enum { RSI_F32_INFINITY = 0x7F800000, RSI_F32_NAN = 0x7FC00000, RSI_F32_MAGNITUDE = 0x7FFFFFFF };

typedef union {
    float value;
    uint32_t bits;
} rsi_float_bits;

RSI_INLINE uint32_t rsi_bits_of(float value)
{
    return (rsi_float_bits){.value = value}.bits;
}

RSI_INLINE float rsi_float_of(uint32_t bits)
{
    return (rsi_float_bits){.bits = bits}.value;
}

RSI_INLINE float rsi_from_bf16(uint16_t code)
{
    return rsi_float_of((uint32_t)code << 16);
}

/* To nearest, and ties to even. The code is the upper half, and the lower one means nothing. */
RSI_INLINE uint32_t rsi_rounded_to_bf16(float value)
{
    uint32_t bits = rsi_bits_of(value);
    return isnan(value) ? RSI_F32_NAN : bits + 0x7FFF + ((bits >> 16) & 1);
}

RSI_INLINE uint16_t rsi_to_bf16(float value)
{
    return (uint16_t)(rsi_rounded_to_bf16(value) >> 16);
}

#endif
