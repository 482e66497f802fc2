/* Dtype traits and conversions. The small floats are branch-free so that their loops vectorise. */
#include <ranksim/dtype.h>

#include <math.h>
#include <string.h>

#include "arithmetic.h"
#include "float_bits.h"
#include "vectorize.h"

static const struct {
    const char *name;
    int size;
    double epsilon;
} traits[] = {
    [RS_F64] = {"f64", 8, 0x1p-52},  [RS_F32] = {"f32", 4, 0x1p-23},
    [RS_BF16] = {"bf16", 2, 0x1p-7}, [RS_F16] = {"f16", 2, 0x1p-10},
    [RS_E4M3] = {"e4m3", 1, 0x1p-3}, [RS_E5M2] = {"e5m2", 1, 0x1p-2},
    [RS_I64] = {"i64", 8, 0},        [RS_I32] = {"i32", 4, 0},
    [RS_I16] = {"i16", 2, 0},        [RS_I8] = {"i8", 1, 0},
    [RS_U8] = {"u8", 1, 0},
};

static bool is_dtype(rs_dtype dtype)
{
    return (unsigned)dtype <= RS_U8;
}

int64_t rs_dtype_size(rs_dtype dtype)
{
    return is_dtype(dtype) ? traits[dtype].size : 0;
}

const char *rs_dtype_name(rs_dtype dtype)
{
    return is_dtype(dtype) ? traits[dtype].name : "?";
}

double rs_dtype_epsilon(rs_dtype dtype)
{
    return is_dtype(dtype) ? traits[dtype].epsilon : 0;
}

bool rs_dtype_is_float(rs_dtype dtype)
{
    return (unsigned)dtype <= RS_E5M2;
}

rs_dtype rs_dtype_wide(rs_dtype dtype)
{
    return dtype == RS_F64 ? RS_F64 : RS_F32;
}

/* A float with fewer exponent bits than f32. The codes are magnitudes, without the sign. */
typedef struct {
    int width, mantissa, bias;
    int32_t largest, overflow, nan;
} small_float;

static const small_float F16 = {16, 10, 15, 0x7BFF, 0x7C00, 0x7E00};
static const small_float E4M3 = {8, 3, 7, 0x7E, 0x7E, 0x7F};
static const small_float E5M2 = {8, 2, 15, 0x7B, 0x7C, 0x7F};

RSI_INLINE uint32_t encode(float value, small_float f)
{
    int shift = 23 - f.mantissa;
    uint32_t sign = rsi_bits_of(value) >> 31 << (f.width - 1);
    int32_t magnitude = (int32_t)(rsi_bits_of(value) & RSI_F32_MAGNITUDE);

    /* Adding a number whose last place is the subnormal step makes the hardware round for us. */
    uint32_t anchor = (uint32_t)(128 - f.bias + shift) << 23;
    int32_t subnormal = (int32_t)(rsi_bits_of(fabsf(value) + rsi_float_of(anchor)) - anchor);

    int32_t rebased = magnitude - ((127 - f.bias) << 23);
    int32_t normal = (rebased + (1 << (shift - 1)) - 1 + ((rebased >> shift) & 1)) >> shift;
    normal = normal > f.largest ? f.overflow : normal;

    int32_t code = rebased < 1 << 23 ? subnormal : normal;
    return sign | (uint32_t)(magnitude > RSI_F32_INFINITY ? f.nan : code);
}

RSI_INLINE float decode(uint32_t code, small_float f)
{
    uint32_t sign = code >> (f.width - 1) << 31;
    int32_t magnitude = (int32_t)(code & ((1U << (f.width - 1)) - 1));
    float subnormal_step = rsi_float_of((uint32_t)(128 - f.bias - f.mantissa) << 23);

    uint32_t subnormal = rsi_bits_of((float)magnitude * subnormal_step);
    uint32_t normal = (uint32_t)(magnitude << (23 - f.mantissa)) + ((127U - f.bias) << 23);
    uint32_t special = magnitude == f.overflow ? RSI_F32_INFINITY : RSI_F32_NAN;
    uint32_t finite = magnitude < 1 << f.mantissa ? subnormal : normal;
    return rsi_float_of(sign | (magnitude > f.largest ? special : finite));
}

#define EACH(assignment)                                                                           \
    for (int64_t i = 0; i < count; i++)                                                            \
        (assignment);                                                                              \
    break

RSI_VECTORIZED static void to_f32(float *restrict out, const void *restrict in, rs_dtype from,
                                  int64_t count)
{
    switch (from) {
    case RS_F64: EACH(out[i] = (float)((const double *)in)[i]);
    case RS_BF16: EACH(out[i] = rsi_from_bf16(((const uint16_t *)in)[i]));
    case RS_F16: EACH(out[i] = decode(((const uint16_t *)in)[i], F16));
    case RS_E4M3: EACH(out[i] = decode(((const uint8_t *)in)[i], E4M3));
    default: EACH(out[i] = decode(((const uint8_t *)in)[i], E5M2));
    }
}

RSI_VECTORIZED static void from_f32(void *restrict out, rs_dtype to, const float *restrict in,
                                    int64_t count)
{
    switch (to) {
    case RS_F64: EACH(((double *)out)[i] = in[i]);
    case RS_BF16: EACH(((uint16_t *)out)[i] = rsi_to_bf16(in[i]));
    case RS_F16: EACH(((uint16_t *)out)[i] = (uint16_t)encode(in[i], F16));
    case RS_E4M3: EACH(((uint8_t *)out)[i] = (uint8_t)encode(in[i], E4M3));
    default: EACH(((uint8_t *)out)[i] = (uint8_t)encode(in[i], E5M2));
    }
}

RSI_VECTORIZED static void bf16_to_f64(double *restrict out, const uint16_t *restrict in,
                                       int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        out[i] = rsi_from_bf16(in[i]);
}

static void to_i64(int64_t *out, const void *in, rs_dtype from, int64_t count)
{
    switch (from) {
    case RS_I64: EACH(out[i] = ((const int64_t *)in)[i]);
    case RS_I32: EACH(out[i] = ((const int32_t *)in)[i]);
    case RS_I16: EACH(out[i] = ((const int16_t *)in)[i]);
    case RS_I8: EACH(out[i] = (int64_t)((const int8_t *)in)[i]);
    default: EACH(out[i] = ((const uint8_t *)in)[i]);
    }
}

static void from_i64(void *out, rs_dtype to, const int64_t *in, int64_t count)
{
    switch (rs_dtype_size(to)) {
    case 8: EACH(((int64_t *)out)[i] = in[i]);
    case 4: EACH(((uint32_t *)out)[i] = (uint32_t)in[i]);
    case 2: EACH(((uint16_t *)out)[i] = (uint16_t)in[i]);
    default: EACH(((uint8_t *)out)[i] = (uint8_t)in[i]);
    }
}

/* Truncates and marks an inexact result in the last bit, so that a second, shorter rounding gives
 * what one rounding from f64 would. */
static float round_to_odd(double value)
{
    float near = (float)value;
    if ((double)near == value || isnan(value))
        return near;
    return rsi_float_of((rsi_bits_of(near) - (fabs((double)near) > fabs(value))) | 1);
}

static int64_t saturate(double value, rs_dtype to)
{
    int64_t most = to == RS_U8 ? UINT8_MAX : INT64_MAX >> (64 - 8 * traits[to].size);
    int64_t least = to == RS_U8 ? 0 : -most - 1;
    if (isnan(value))
        return 0;
    return value >= (double)most ? most : value <= (double)least ? least : (int64_t)value;
}

enum { BLOCK = 512 };

/* The pairs that have no direct loop, by way of a wider type. */
static void convert_block(void *out, rs_dtype to, const void *in, rs_dtype from, int64_t count)
{
    _Alignas(RSI_CACHE_LINE) float floats[BLOCK];
    double doubles[BLOCK];
    int64_t integers[BLOCK];

    if (!rs_dtype_is_float(from)) {
        to_i64(integers, in, from, count);
        if (!rs_dtype_is_float(to)) {
            from_i64(out, to, integers, count);
            return;
        }
        for (int64_t i = 0; i < count; i++)
            doubles[i] = (double)integers[i];
        rs_convert(out, to, doubles, RS_F64, count);
    } else if (!rs_dtype_is_float(to)) {
        rs_convert(doubles, RS_F64, in, from, count);
        for (int64_t i = 0; i < count; i++)
            integers[i] = saturate(doubles[i], to);
        from_i64(out, to, integers, count);
    } else {
        if (from == RS_F64)
            for (int64_t i = 0; i < count; i++)
                floats[i] = round_to_odd(((const double *)in)[i]);
        else
            to_f32(floats, in, from, count);
        from_f32(out, to, floats, count);
    }
}

void rs_convert(void *out, rs_dtype to, const void *in, rs_dtype from, int64_t count)
{
    if (count <= 0 || !is_dtype(to) || !is_dtype(from))
        return;
    if (to == from)
        memcpy(out, in, (size_t)(count * traits[to].size));
    else if (to == RS_F32 && rs_dtype_is_float(from))
        to_f32(out, in, from, count);
    else if (from == RS_BF16 && to == RS_F64)
        bf16_to_f64(out, in, count);
    else if (from == RS_F32 && rs_dtype_is_float(to))
        from_f32(out, to, in, count);
    else
        for (int64_t at = 0; at < count; at += BLOCK)
            convert_block((char *)out + at * traits[to].size, to,
                          (const char *)in + at * traits[from].size, from,
                          rsi_min(BLOCK, count - at));
}
