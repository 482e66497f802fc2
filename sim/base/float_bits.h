/* An f32 and its bits. They are inlined, so that loops over them vectorise. */
#ifndef RSI_FLOAT_BITS_H
#define RSI_FLOAT_BITS_H

#include <stdint.h>

#include "vectorize.h"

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

#endif
