#include "totals.h"

#define RSI_REAL_IS_F64
#include "float_bits.h"
#include "real.h"

/* f32 and bf16 are widened in registers, which saves a pass. */
RSI_INLINE double element_at(const void *values, rs_dtype dtype, int64_t i)
{
    if (dtype == RS_BF16)
        return rsi_from_bf16(((const uint16_t *)values)[i]);
    return dtype == RS_F32 ? ((const float *)values)[i] : ((const double *)values)[i];
}

RSI_INLINE double product_at(const void *a, const void *b, rs_dtype dtype, bool of_difference,
                             int64_t i)
{
    double left = element_at(a, dtype, i), right = element_at(b, dtype, i);
    return of_difference ? (left - right) * (left - right) : left * right;
}

RSI_INLINE double products(const void *a, const void *b, rs_dtype dtype, int64_t count,
                           bool of_difference)
{
    enum { WIDTH = 4 * LANES }; /* independent sums hide the adder's latency */
    double sums[WIDTH] = {0}, total = 0;
    int64_t i = 0, size = dtype == RS_BF16 ? 2 : dtype == RS_F32 ? 4 : 8;
    for (; i + 2 * WIDTH <= count; i += 2 * WIDTH) { /* a whole AVX-512 vector of bf16 */
        double terms[2 * WIDTH];
        rsi_prefetch((const char *)a + i * size + RSI_AHEAD_BYTES, 2 * WIDTH * size);
        rsi_prefetch((const char *)b + i * size + RSI_AHEAD_BYTES, 2 * WIDTH * size);
#pragma GCC unroll 1
        for (int lane = 0; lane < 2 * WIDTH; lane++)
            terms[lane] = product_at(a, b, dtype, of_difference, i + lane);
#pragma GCC unroll 1
        for (int lane = 0; lane < WIDTH; lane++)
            sums[lane] = sums[lane] + terms[lane] + terms[WIDTH + lane];
    }
    for (; i + WIDTH <= count; i += WIDTH) {
        for (int lane = 0; lane < WIDTH; lane++)
            sums[lane] += product_at(a, b, dtype, of_difference, i + lane);
    }
    for (; i < count; i++)
        total += product_at(a, b, dtype, of_difference, i);
    for (const double *sum = sums; sum < sums + LANES; sum++)
        total += (sum[0] + sum[LANES]) + (sum[2 * LANES] + sum[3 * LANES]);
    return total;
}

/* Each case gets a loop without branches. */
RSI_VECTORIZED static double block_products(const void *a, const void *b, rs_dtype dtype,
                                            int64_t count, bool of_difference)
{
    if (of_difference)
        return dtype == RS_F32 ? products(a, b, RS_F32, count, true)
                               : products(a, b, RS_F64, count, true);
    if (dtype == RS_BF16)
        return products(a, b, RS_BF16, count, false);
    return dtype == RS_F32 ? products(a, b, RS_F32, count, false)
                           : products(a, b, RS_F64, count, false);
}

static const void *block_as(rs_dtype dtype, void *buffer, rsi_array array, int64_t first,
                            int64_t count)
{
    if (array.dtype == dtype)
        return rsi_element(array, first);
    rs_convert(buffer, dtype, rsi_element(array, first), array.dtype, count);
    return buffer;
}

static bool fits_f32(rs_dtype dtype)
{
    return rs_dtype_is_float(dtype) && dtype != RS_F64;
}

double rsi_sum_of_products(rsi_array a, rsi_array b, int64_t count, bool of_difference)
{
    _Alignas(RSI_CACHE_LINE) union {
        float f32[BLOCK];
        double f64[BLOCK];
    } buffers[2];
    rs_dtype dtype = fits_f32(a.dtype) && fits_f32(b.dtype) ? RS_F32 : RS_F64;
    if (a.dtype == RS_BF16 && b.dtype == RS_BF16 && !of_difference)
        dtype = RS_BF16;
    double total = 0;
    for (int64_t at = 0; at < count; at += BLOCK) {
        int64_t length = rsi_min(BLOCK, count - at);
        const void *left = block_as(dtype, &buffers[0], a, at, length);
        const void *right = a.data == b.data ? left : block_as(dtype, &buffers[1], b, at, length);
        total += block_products(left, right, dtype, length, of_difference);
    }
    return total;
}

RSI_INLINE real larger(real a, real b)
{
    return b > a || isnan(b) ? b : a;
}

RSI_VECTORIZED static void fold(real *restrict totals, const real *restrict terms, int64_t count,
                                bool maximum)
{
    if (maximum)
        for (int64_t i = 0; i < count; i++)
            totals[i] = larger(totals[i], terms[i]);
    else
        for (int64_t i = 0; i < count; i++)
            totals[i] += terms[i];
}

/* Folds `count` elements into `width` totals, element i of each `stride` into total i. */
static void fold_strided(real *totals, int64_t width, rsi_array x, int64_t count, int64_t stride,
                         bool maximum)
{
    real buffer[BLOCK];
    for (int64_t i = 0; i < width; i++)
        totals[i] = maximum ? -INFINITY : 0;
    for (int64_t at = 0; at < count; at += stride) {
        int64_t length = rsi_min(width, count - at);
        fold(totals, load(buffer, x, at, length), length, maximum);
    }
}

void rsi_reduce_middle(rsi_array out, rsi_array x, int64_t outer, int64_t size, int64_t inner,
                       bool maximum, double scale)
{
    enum { ROW_LANES = 128 };
    real totals[BLOCK];
    for (int64_t row = 0; row < outer; row++) {
        for (int64_t column = 0; column < inner; column += BLOCK) {
            int64_t width = rsi_min(BLOCK, inner - column);
            rsi_array from = rsi_from(x, row * size * inner + column);
            if (inner > 1) {
                fold_strided(totals, width, from, size * inner, inner, maximum);
            } else {
                int64_t lanes = rsi_max(rsi_min(size, ROW_LANES), 1);
                fold_strided(totals, lanes, from, size, lanes, maximum);
                for (int64_t i = 1; i < lanes; i++)
                    totals[0] = maximum ? larger(totals[0], totals[i]) : totals[0] + totals[i];
            }
            for (int64_t i = 0; i < width; i++)
                totals[i] *= scale;
            store(out, row * inner + column, totals, width);
        }
    }
}
