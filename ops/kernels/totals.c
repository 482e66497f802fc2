#include "totals.h"

#define RSI_REAL_IS_F64
#include "real.h"

/* Shorter types are read as f32 and widened in registers, which saves a pass. */
RSI_INLINE double element_at(const void *values, bool is_f32, int64_t i)
{
    return is_f32 ? ((const float *)values)[i] : ((const double *)values)[i];
}

#define VECTOR_AT(values, i)                                                                       \
    (is_f32 ? (vector){element_at(values, true, i), element_at(values, true, (i) + 1),             \
                       element_at(values, true, (i) + 2), element_at(values, true, (i) + 3)}       \
            : *(const vector *)((const double *)(values) + (i)))

RSI_INLINE double products(const void *a, const void *b, bool is_f32, int64_t count,
                           bool of_difference)
{
    enum { CHAINS = 4 }; /* independent ones hide the adder's latency */
    vector chains[CHAINS] = {{0}};
    double total = 0;
    int64_t i = 0;
    for (; i + CHAINS * LANES <= count; i += CHAINS * LANES) {
        for (int chain = 0; chain < CHAINS; chain++) {
            int64_t at = i + chain * LANES;
            vector left = VECTOR_AT(a, at), right = VECTOR_AT(b, at);
            chains[chain] += of_difference ? (left - right) * (left - right) : left * right;
        }
    }
    for (; i < count; i++) {
        double left = element_at(a, is_f32, i), right = element_at(b, is_f32, i);
        total += of_difference ? (left - right) * (left - right) : left * right;
    }
    for (int lane = 0; lane < LANES; lane++)
        total += (chains[0][lane] + chains[1][lane]) + (chains[2][lane] + chains[3][lane]);
    return total;
}

RSI_VECTORIZED static double block_products(const void *a, const void *b, bool is_f32,
                                            int64_t count, bool of_difference)
{
    if (is_f32 && !of_difference) /* the hot case gets a loop without branches */
        return products(a, b, true, count, false);
    return products(a, b, is_f32, count, of_difference);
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
    union {
        float f32[BLOCK];
        double f64[BLOCK];
    } buffers[2];
    rs_dtype dtype = fits_f32(a.dtype) && fits_f32(b.dtype) ? RS_F32 : RS_F64;
    double total = 0;
    for (int64_t at = 0; at < count; at += BLOCK) {
        int64_t length = rsi_min(BLOCK, count - at);
        const void *left = block_as(dtype, &buffers[0], a, at, length);
        const void *right = a.data == b.data ? left : block_as(dtype, &buffers[1], b, at, length);
        total += block_products(left, right, dtype == RS_F32, length, of_difference);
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
