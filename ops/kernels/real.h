/* A file that includes this is written once and compiled twice, with `real` as float and as double.
 * It exports one table of kernels, named by RSI_PER_TYPE. A 16-bit type is widened to float and
 * rounded once at the end. The double form is how `verify` tells a bug from rounding. */
#ifndef RSI_REAL_H
#define RSI_REAL_H

#include <math.h>
#include <string.h>

#include "arithmetic.h"
#include "array.h"
#include "vectorize.h"

#ifdef RSI_REAL_IS_F64
typedef double real;
#define RSI_PER_TYPE(for_f32, for_f64) for_f64
#else
typedef float real;
#define RSI_PER_TYPE(for_f32, for_f64) for_f32
#endif

#define REAL_DTYPE RSI_PER_TYPE(RS_F32, RS_F64)
#define real_sqrt RSI_PER_TYPE(sqrtf, sqrt)
#define real_abs RSI_PER_TYPE(fabsf, fabs)

enum { BLOCK = 1024, LANES = 32 / sizeof(real) };

typedef real vector __attribute__((vector_size(LANES * sizeof(real)), aligned(sizeof(real))));

/* Elements as `real`: where they lie if they already are, otherwise widened into `buffer`. */
RSI_INLINE real *load(real *buffer, rsi_array array, int64_t first, int64_t count)
{
    if (array.dtype == REAL_DTYPE)
        return (real *)array.data + first;
    rs_convert(buffer, REAL_DTYPE, rsi_element(array, first), array.dtype, count);
    return buffer;
}

/* Where to compute elements that `store` will then put in place. */
RSI_INLINE real *destination(real *buffer, rsi_array array, int64_t first)
{
    return array.dtype == REAL_DTYPE ? (real *)array.data + first : buffer;
}

RSI_INLINE void store(rsi_array array, int64_t first, const real *values, int64_t count)
{
    void *to = rsi_element(array, first);
    if (to != values)
        rs_convert(to, array.dtype, values, REAL_DTYPE, count);
}

/* A sum in fixed lanes, so that it vectorises and has the same bits at any vector width. */
RSI_INLINE real dot(const real *a, const real *b, int64_t count)
{
    vector lanes = {0};
    real total = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes += *(const vector *)(a + i) * *(const vector *)(b + i);
    for (; i < count; i++)
        total += a[i] * b[i];
    for (int lane = 0; lane < LANES; lane++)
        total += lanes[lane];
    return total;
}

RSI_INLINE real sum(const real *values, int64_t count)
{
    vector lanes = {0};
    real total = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes += *(const vector *)(values + i);
    for (; i < count; i++)
        total += values[i];
    for (int lane = 0; lane < LANES; lane++)
        total += lanes[lane];
    return total;
}

#ifdef RSI_REAL_IS_F64

#define real_exp exp

RSI_INLINE double normal_cdf(double x)
{
    return 0.5 * erfc(-x * M_SQRT1_2);
}

#else

/* libm's functions do not vectorise. This is 2^n * e^r with |r| <= ln(2)/2, by Taylor's series. */
RSI_INLINE float real_exp(float x)
{
    float held = x < -104.0F ? -104.0F : x > 89.0F ? 89.0F : x;
    float shifted = held * (float)M_LOG2E + 0x1.8p23F, n = shifted - 0x1.8p23F;
    float r = (held - n * 0x1.62e4p-1F) - n * 0x1.7f7d1cp-20F;
    float series = 1.0F / 720 + r * (1.0F / 5040);
    series = 1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * series));
    series = 1 + (r + r * r * (0.5F + r * series));

    /* 2^n as two factors, so that subnormal results and overflow come out right. */
    int32_t whole;
    memcpy(&whole, &shifted, sizeof whole);
    whole = (int32_t)((uint32_t)whole - 0x4B400000U);
    uint32_t low = (uint32_t)((whole >> 1) + 127) << 23;
    uint32_t high = (uint32_t)(whole - (whole >> 1) + 127) << 23;
    float low_factor, high_factor;
    memcpy(&low_factor, &low, sizeof low);
    memcpy(&high_factor, &high, sizeof high);
    return series * low_factor * high_factor;
}

/* Abramowitz and Stegun 7.1.26 for erfc, whose absolute error is below 1.5e-7. */
RSI_INLINE float normal_cdf(float x)
{
    float t = 1 / (1 + 0.3275911F * (float)M_SQRT1_2 * fabsf(x));
    float series = -1.453152027F + t * 1.061405429F;
    series = t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * series)));
    float tail = 0.5F * series * real_exp(-0.5F * x * x);
    return x < 0 ? tail : 1 - tail;
}

#endif

#endif
