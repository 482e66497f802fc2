/* Products of bf16 matrices by AVX512-BF16, whose one instruction adds two products to each of 16
 * sums in f32. Both operands are first packed for it, into strips of 16 lines. A line is a row of a
 * or a column of b, and a strip has one vector for each pair of steps along k:
 *
 *     | line 0: k0 k1 | line 1: k0 k1 | ... | line 15: k0 k1 |
 *     | line 0: k2 k3 | line 1: k2 k3 | ... | line 15: k2 k3 |
 *
 * Each element of c is one chain of additions in the order of k, so its bits depend neither on the
 * tiles nor on the other rows and columns. The instruction takes subnormal numbers for zero. */
#include "gemm.h"

#ifndef RSI_HAVE_AVX512_BF16

const rsi_gemm_kernels *rsi_gemm_bf16(void)
{
    return NULL;
}

#else

#include <immintrin.h>

#include "arithmetic.h"
#include "vectorize.h"

#define FOR_BF16 __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16")))

/* A block of c lives in registers, and a tile's packed part of b in the second-level cache. */
enum { STRIP = 16, BLOCK_ROWS = 8, BLOCK_COLUMNS = 2 * STRIP };
enum { TILE_ROWS = 1024, TILE_COLUMNS = 512, DEPTH = 512, PACKED_ROWS = 4 * STRIP };

typedef struct {
    int64_t first, count;
} range;

static range range_from(int64_t first, int64_t most, int64_t end)
{
    return (range){first, rsi_min(most, end - first)};
}

/* Part of an operand: `lines` lines of `depth` elements. */
typedef struct {
    const uint16_t *data;
    int64_t stride, lines, depth;
    bool lines_are_stored; /* each lies in one piece, and `stride` leads to the next */
} operand;

static operand part_of(rsi_array matrix, bool lines_are_stored, int64_t all_lines, int64_t k,
                       range lines, range steps)
{
    int64_t first =
        lines_are_stored ? lines.first * k + steps.first : steps.first * all_lines + lines.first;
    return (operand){(uint16_t *)matrix.data + first, lines_are_stored ? k : all_lines, lines.count,
                     steps.count, lines_are_stored};
}

static operand part_of_a(const rsi_gemm_job *job, range rows, range steps)
{
    return part_of(job->a, !job->a_transposed, job->m, job->k, rows, steps);
}

static operand part_of_b(const rsi_gemm_job *job, range columns, range steps)
{
    return part_of(job->b, job->b_transposed, job->n, job->k, columns, steps);
}

/* ---- Packing ---- */

/* Of the first `count` elements of a vector. */
RSI_INLINE __mmask32 first_few(int64_t count)
{
    return count >= 32 ? UINT32_MAX : count > 0 ? (1U << count) - 1 : 0;
}

/* Four perfect shuffles of 16 vectors exchange their rows and columns. */
FOR_BF16 RSI_INLINE void transpose(__m512i *square)
{
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(STRIP / 2));
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        __m512i mixed[STRIP];
        for (int i = 0; i < STRIP / 2; i++) {
            mixed[2 * i] = _mm512_permutex2var_epi32(square[i], low, square[i + STRIP / 2]);
            mixed[2 * i + 1] = _mm512_permutex2var_epi32(square[i], high, square[i + STRIP / 2]);
        }
        for (int i = 0; i < STRIP; i++)
            square[i] = mixed[i];
    }
}

/* The vectors from one strip to the next: an odd number, which spreads them over the cache. */
static int64_t strip_length(int64_t depth)
{
    return rsi_round_up(rsi_ceil_div(depth, 2), STRIP) + 1;
}

FOR_BF16 static void pack_stored_lines(__m512i *strip, operand x, int64_t strips)
{
    for (int64_t first = 0; first < strips * STRIP; first += STRIP) {
        for (int64_t step = 0; step < x.depth; step += 2 * STRIP) {
            __m512i square[STRIP];
            for (int i = 0; i < STRIP; i++)
                square[i] = first + i < x.lines
                                ? _mm512_maskz_loadu_epi16(first_few(x.depth - step),
                                                           x.data + (first + i) * x.stride + step)
                                : _mm512_setzero_si512();
            transpose(square);
            for (int i = 0; i < STRIP; i++)
                strip[step / 2 + i] = square[i];
        }
        strip += strip_length(x.depth);
    }
}

FOR_BF16 RSI_INLINE __m512i across_lines(operand x, int64_t first, int64_t step)
{
    if (first >= x.lines || step >= x.depth)
        return _mm512_setzero_si512();
    return _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((__mmask16)first_few(x.lines - first),
                                                          x.data + step * x.stride + first));
}

FOR_BF16 static void pack_stored_steps(__m512i *packed, operand x, int64_t strips)
{
    int64_t length = strip_length(x.depth);
    for (int64_t step = 0; step < x.depth; step += 2)
        for (int64_t s = 0; s < strips; s++)
            packed[s * length + step / 2] =
                _mm512_or_si512(across_lines(x, s * STRIP, step),
                                _mm512_slli_epi32(across_lines(x, s * STRIP, step + 1), 16));
}

/* An even number of strips, with zeros past the operand's edges. */
static void pack(__m512i *packed, operand x)
{
    int64_t strips = rsi_round_up(x.lines, BLOCK_COLUMNS) / STRIP;
    (x.lines_are_stored ? pack_stored_lines : pack_stored_steps)(packed, x, strips);
}

/* ---- A block ---- */

typedef struct {
    __m512 left[BLOCK_ROWS], right[BLOCK_ROWS];
} block;

/* `a` points to the block's first line in a strip, and `b` to two strips. */
FOR_BF16 RSI_INLINE void add_products(block *sums, const int32_t *a, const __m512i *b,
                                      int64_t depth)
{
    const __m512i *next_b = b + strip_length(depth);
    for (int64_t pair = 0; 2 * pair < depth; pair++) {
        __m512bh left = (__m512bh)b[pair], right = (__m512bh)next_b[pair];
        for (int row = 0; row < BLOCK_ROWS; row++) {
            __m512bh factor = (__m512bh)_mm512_set1_epi32(a[pair * STRIP + row]);
            sums->left[row] = _mm512_dpbf16_ps(sums->left[row], factor, left);
            sums->right[row] = _mm512_dpbf16_ps(sums->right[row], factor, right);
        }
    }
}

FOR_BF16 RSI_INLINE __m512 widened(__m256i values)
{
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(values), 16));
}

/* Adds the bias, and rounds the block into c at [i, j]. */
FOR_BF16 RSI_INLINE void finish(const rsi_gemm_job *job, const block *sums, int64_t i, int64_t j)
{
    __mmask32 columns = first_few(job->n - j);
    __m512i bias = job->bias.data
                       ? _mm512_maskz_loadu_epi16(columns, (const uint16_t *)job->bias.data + j)
                       : _mm512_setzero_si512();
    __m512 left_bias = widened(_mm512_castsi512_si256(bias)),
           right_bias = widened(_mm512_extracti64x4_epi64(bias, 1));
#pragma GCC unroll 8
    for (int row = 0; row < BLOCK_ROWS; row++) {
        __m512bh rounded =
            _mm512_cvtne2ps_pbh(sums->right[row] + right_bias, sums->left[row] + left_bias);
        if (i + row < job->m)
            _mm512_mask_storeu_epi16((uint16_t *)job->c.data + (i + row) * job->n + j, columns,
                                     (__m512i)rounded);
    }
}

/* ---- A tile ---- */

/* Walks over an operand's cache lines, whose pieces are too short for the processor to foresee. */
typedef struct {
    const char *piece;
    int64_t pieces, piece_bytes, stride_bytes, at;
} cursor;

static cursor cursor_over(operand x)
{
    return (cursor){.piece = (const char *)x.data,
                    .pieces = x.lines_are_stored ? x.lines : x.depth,
                    .piece_bytes = 2 * (x.lines_are_stored ? x.depth : x.lines),
                    .stride_bytes = 2 * x.stride};
}

RSI_INLINE void fetch_some(cursor *c)
{
    for (int i = 0; i < 16 && c->pieces > 0; i++) {
        __builtin_prefetch(c->piece + c->at, 0, 2);
        c->at += RSI_CACHE_LINE;
        if (c->at >= c->piece_bytes) {
            c->piece += --c->pieces ? c->stride_bytes : 0;
            c->at = 0;
        }
    }
}

/* One pass over a tile, for some steps of k. */
typedef struct {
    const rsi_gemm_job *job;
    range steps, columns;
    __m512i *a, *b; /* packed */
    block *kept;    /* the next block's sums, between passes */
    cursor next_a;
} pass;

FOR_BF16 RSI_INLINE void copy_block(block *to, const block *from)
{
    for (int row = 0; row < BLOCK_ROWS; row++) {
        to->left[row] = from ? from->left[row] : _mm512_setzero_ps();
        to->right[row] = from ? from->right[row] : _mm512_setzero_ps();
    }
}

RSI_INLINE void fetch_block_of_c(const rsi_gemm_job *job, int64_t i, int64_t j)
{
    for (int64_t row = i; row < rsi_min(i + BLOCK_ROWS, job->m); row++)
        __builtin_prefetch((uint16_t *)job->c.data + row * job->n + j, 1);
}

FOR_BF16 static void multiply_rows(pass *p, range rows)
{
    int64_t length = strip_length(p->steps.count);
    bool is_first = p->steps.first == 0, is_last = p->steps.first + p->steps.count == p->job->k;
    for (int64_t j = 0; j < p->columns.count; j += BLOCK_COLUMNS) {
        for (int64_t i = 0; i < rows.count; i += BLOCK_ROWS) {
            fetch_some(&p->next_a);
            if (is_last)
                fetch_block_of_c(p->job, rows.first + i, p->columns.first + j);
            block sums;
            copy_block(&sums, is_first ? NULL : p->kept);
            add_products(&sums, (const int32_t *)(p->a + i / STRIP * length) + i % STRIP,
                         p->b + j / STRIP * length, p->steps.count);
            if (is_last)
                finish(p->job, &sums, rows.first + i, p->columns.first + j);
            else
                copy_block(p->kept, &sums);
            p->kept += !(is_first && is_last);
        }
    }
}

static int64_t packed_vectors(const rsi_gemm_job *job, int64_t lines)
{
    return rsi_round_up(lines, BLOCK_COLUMNS) / STRIP * strip_length(rsi_min(job->k, DEPTH));
}

static int64_t scratch_bytes(const rsi_gemm_job *job)
{
    int64_t m = rsi_min(job->m, TILE_ROWS), n = rsi_min(job->n, TILE_COLUMNS);
    int64_t vectors = packed_vectors(job, PACKED_ROWS) + packed_vectors(job, n);
    int64_t kept =
        job->k > DEPTH ? rsi_ceil_div(m, BLOCK_ROWS) * rsi_ceil_div(n, BLOCK_COLUMNS) : 0;
    return vectors * (int64_t)sizeof(__m512i) + kept * (int64_t)sizeof(block);
}

static int64_t tiles(const rsi_gemm_job *job)
{
    return rsi_ceil_div(job->m, TILE_ROWS) * rsi_ceil_div(job->n, TILE_COLUMNS);
}

static void tile(void *arg, int64_t index, void *scratch)
{
    const rsi_gemm_job *job = arg;
    int64_t across = rsi_ceil_div(job->n, TILE_COLUMNS);
    int64_t first_row = index / across * TILE_ROWS, end = rsi_min(first_row + TILE_ROWS, job->m);
    pass p = {.job = job,
              .columns = range_from(index % across * TILE_COLUMNS, TILE_COLUMNS, job->n),
              .a = scratch,
              .b = (__m512i *)scratch + packed_vectors(job, PACKED_ROWS)};
    do {
        p.steps = range_from(p.steps.first + p.steps.count, DEPTH, job->k);
        p.kept = (block *)(p.b + packed_vectors(job, p.columns.count));
        pack(p.b, part_of_b(job, p.columns, p.steps));
        for (range rows = range_from(first_row, PACKED_ROWS, end), next; rows.count; rows = next) {
            next = range_from(rows.first + rows.count, PACKED_ROWS, end);
            pack(p.a, part_of_a(job, rows, p.steps));
            p.next_a = next.count ? cursor_over(part_of_a(job, next, p.steps)) : (cursor){0};
            multiply_rows(&p, rows);
        }
    } while (p.steps.first + p.steps.count < job->k);
}

/* Intel's CPUs have the instruction too, but take longer over it than over the same work in f32. */
const rsi_gemm_kernels *rsi_gemm_bf16(void)
{
    static const rsi_gemm_kernels kernels = {scratch_bytes, tiles, tile};
    bool is_fast = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
    return is_fast ? &kernels : NULL;
}

#endif
