/* The products within a convolution's tile, whose lines are a whole number of strips wide. They are
 * too small for BLAS, and each sum keeps one order at any vector width. */
#ifndef RSI_LINE_PRODUCTS_H
#define RSI_LINE_PRODUCTS_H

#include "strip.h"

enum { GROUP = 4 }; /* rows that share each load of a line */

/* A matrix of weights, with any strides. */
typedef struct {
    const real *data;
    int64_t row_stride, column_stride;
} weights;

typedef struct {
    int64_t rows, depth, width;
    bool adds; /* to what is there */
} product;

/* A block of `rows` by `strips` sums, which stay in registers. */
RSI_INLINE void multiply_block(real *restrict out, weights a, const real *restrict lines, int rows,
                               int strips, product p)
{
    real sums[GROUP * 2][STRIP];
#pragma GCC unroll 8
    for (int i = 0; i < rows * strips; i++)
        EACH_LANE(sums[i][lane] =
                      p.adds ? out[i / strips * p.width + i % strips * STRIP + lane] : 0);
    for (int64_t k = 0; k < p.depth; k++) {
#pragma GCC unroll 8
        for (int i = 0; i < rows * strips; i++) {
            real weight = a.data[i / strips * a.row_stride + k * a.column_stride];
            EACH_LANE(sums[i][lane] += weight * lines[k * p.width + i % strips * STRIP + lane]);
        }
    }
#pragma GCC unroll 8
    for (int i = 0; i < rows * strips; i++)
        EACH_LANE(out[i / strips * p.width + i % strips * STRIP + lane] = sums[i][lane]);
}

RSI_INLINE void multiply_rows(real *out, weights a, const real *lines, int rows, product p)
{
    int64_t at = 0;
    for (; at + 2 * STRIP <= p.width; at += 2 * STRIP)
        multiply_block(out + at, a, lines + at, rows, 2, p);
    if (at < p.width)
        multiply_block(out + at, a, lines + at, rows, 1, p);
}

RSI_INLINE void multiply(real *out, weights a, const real *lines, product p)
{
    int64_t row = 0;
    for (; row + GROUP <= p.rows; row += GROUP, a.data += GROUP * a.row_stride)
        multiply_rows(out + row * p.width, a, lines, GROUP, p);
    for (; row < p.rows; row++, a.data += a.row_stride)
        multiply_rows(out + row * p.width, a, lines, 1, p);
}

/* out [rows, width] += a [rows, depth] * lines [depth, width] */
RSI_VECTORIZED static void add_product(real *out, weights a, const real *lines, int64_t rows,
                                       int64_t depth, int64_t width)
{
    multiply(out, a, lines, (product){rows, depth, width, .adds = true});
}

RSI_VECTORIZED static void set_product(real *out, weights a, const real *lines, int64_t rows,
                                       int64_t depth, int64_t width)
{
    multiply(out, a, lines, (product){rows, depth, width, .adds = false});
}

RSI_INLINE void correlate_group(real *restrict sums, const real *dy, const real *patch,
                                int channels, int64_t lines, int64_t width)
{
    for (int64_t tap = 0; tap < lines; tap++) {
        const real *line = patch + tap * width;
        real strips[GROUP][STRIP];
#pragma GCC unroll 4
        for (int i = 0; i < channels; i++)
            EACH_LANE(strips[i][lane] = dy[i * width + lane] * line[lane]);
        for (int64_t at = STRIP; at < width; at += STRIP) {
#pragma GCC unroll 4
            for (int i = 0; i < channels; i++)
                EACH_LANE(strips[i][lane] += dy[i * width + at + lane] * line[at + lane]);
        }
#pragma GCC unroll 4
        for (int i = 0; i < channels; i++)
            ((vector *)sums)[i * lines + tap] +=
                *(vector *)strips[i] + *(vector *)(strips[i] + LANES);
    }
}

/* sums [channels, taps] += outputs [channels, width] * patch [taps, width], lane by lane. */
RSI_VECTORIZED static void correlate(real *restrict sums, const real *outputs, const real *patch,
                                     int64_t channels, int64_t lines, int64_t width)
{
    int64_t out = 0;
    for (; out + GROUP <= channels; out += GROUP)
        correlate_group(sums + out * lines * LANES, outputs + out * width, patch, GROUP, lines,
                        width);
    for (; out < channels; out++)
        correlate_group(sums + out * lines * LANES, outputs + out * width, patch, 1, lines, width);
}

#endif
