#include "totals.h"

#define RSI_REAL_IS_F64
#include "real.h"

RSI_VECTORIZED static double block_dot(const real *a, const real *b, int64_t count)
{
    enum { WIDE = 4 * LANES }; /* independent chains hide the adder's latency */
    real lanes[WIDE] = {0}, total = 0;
    int64_t whole = count - count % WIDE;
    for (int64_t i = 0; i < whole; i += WIDE)
        for (int lane = 0; lane < WIDE; lane++)
            lanes[lane] += a[i + lane] * b[i + lane];
    for (int lane = 0; lane < WIDE; lane++)
        total += lanes[lane];
    return total + dot(a + whole, b + whole, count - whole);
}

double rsi_sum_of_products(rsi_array a, rsi_array b, int64_t count, bool of_difference)
{
    real a_buffer[BLOCK], b_buffer[BLOCK], total = 0;
    for (int64_t at = 0; at < count; at += BLOCK) {
        int64_t length = rsi_min(BLOCK, count - at);
        const real *left = load(a_buffer, a, at, length);
        const real *right = a.data == b.data ? left : load(b_buffer, b, at, length);
        if (of_difference) {
            for (int64_t i = 0; i < length; i++)
                a_buffer[i] = left[i] - right[i];
            left = right = a_buffer;
        }
        total += block_dot(left, right, length);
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
