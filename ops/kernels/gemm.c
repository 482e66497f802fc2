#include "gemm.h"

#include <cblas.h>

#include "real.h"

enum { TILE = RSI_GEMM_TILE };

typedef struct {
    real *data;
    int stride;
} panel;

/* Part of a stored matrix with `columns` columns, as BLAS can read it. */
static panel widen(real *buffer, rsi_array matrix, int64_t columns, int64_t first_row,
                   int64_t first_column, int64_t height, int64_t width)
{
    int64_t first = first_row * columns + first_column;
    if (matrix.dtype == REAL_DTYPE && columns <= INT32_MAX)
        return (panel){(real *)matrix.data + first, (int)columns};
    for (int64_t row = 0; row < height; row++) {
        if (row + 2 < height)
            rsi_prefetch(rsi_element(matrix, first + (row + 2) * columns),
                         width * rs_dtype_size(matrix.dtype));
        rs_convert(buffer + row * width, REAL_DTYPE, rsi_element(matrix, first + row * columns),
                   matrix.dtype, width);
    }
    return (panel){buffer, (int)width};
}

static int64_t scratch_bytes(const rsi_gemm_job *job)
{
    int64_t m = rsi_min(job->m, TILE), n = rsi_min(job->n, TILE), k = rsi_min(job->k, TILE);
    return (m * k + k * n + m * n) * (int64_t)sizeof(real);
}

static int64_t tiles(const rsi_gemm_job *job)
{
    return rsi_ceil_div(job->m, TILE) * rsi_ceil_div(job->n, TILE);
}

RSI_VECTORIZED static void add_row(real *restrict row, const real *restrict bias, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        row[i] += bias[i];
}

static void tile(void *arg, int64_t index, void *scratch)
{
    const rsi_gemm_job *job = arg;
    int64_t across = rsi_ceil_div(job->n, TILE), i = index / across * TILE,
            j = index % across * TILE;
    int64_t m = rsi_min(TILE, job->m - i), n = rsi_min(TILE, job->n - j);
    real *c = scratch, *a_buffer = c + m * n, *b_buffer = a_buffer + m * rsi_min(job->k, TILE);

    if (job->k == 0)
        memset(c, 0, (size_t)(m * n) * sizeof(real));
    for (int64_t p = 0; p < job->k; p += TILE) {
        int64_t k = rsi_min(TILE, job->k - p);
        panel a = job->a_transposed ? widen(a_buffer, job->a, job->m, p, i, k, m)
                                    : widen(a_buffer, job->a, job->k, i, p, m, k);
        panel b = job->b_transposed ? widen(b_buffer, job->b, job->k, j, p, n, k)
                                    : widen(b_buffer, job->b, job->n, p, j, k, n);
        RSI_PER_TYPE(cblas_sgemm, cblas_dgemm)
        (CblasRowMajor, job->a_transposed ? CblasTrans : CblasNoTrans,
         job->b_transposed ? CblasTrans : CblasNoTrans, (int)m, (int)n, (int)k, 1, a.data, a.stride,
         b.data, b.stride, p == 0 ? 0 : 1, c, (int)n);
    }

    real bias_buffer[TILE];
    const real *bias = job->bias.data ? load(bias_buffer, job->bias, j, n) : NULL;
    for (int64_t row = 0; row < m; row++) {
        if (bias)
            add_row(c + row * n, bias, n);
        store(job->c, (i + row) * job->n + j, c + row * n, n);
    }
}

const rsi_gemm_kernels RSI_PER_TYPE(rsi_gemm_f32, rsi_gemm_f64) = {scratch_bytes, tiles, tile};
