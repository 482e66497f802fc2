/* Two stages, so that a large tensor costs two additions an element:
 *
 *   1. A count sketch. Each block of the tensor gets random signs and a random rotation, and is
 *      added to a row of buckets. Two equal errors cancel in a row once in 1,024 times, which is
 *      why there are two independent rows.
 *   2. Each of the sums takes all the buckets, with random signs.
 *
 * A tensor that is no larger than the buckets takes their place. */
#include "projection.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "arithmetic.h"
#include "assembly.h"
#include "vectorize.h"

enum {
    LANES = 16,
    BLOCK = RSI_PROJECTION_BLOCK,
    BUCKETS = RSI_PROJECTION_ROWS * BLOCK,
    WORD_BITS = 64
};
_Static_assert(RSI_WINDOW % BLOCK == 0, "a window holds whole blocks");

/* What a random word is for. */
typedef enum { BUCKET_SIGNS, ROTATION, PROJECTION_SIGNS, FORM, USES } use;

/* SplitMix64's output function. */
RSI_INLINE uint64_t random_word(use purpose, uint64_t index)
{
    uint64_t x = (index * USES + purpose + 1) * 0x9E3779B97F4A7C15;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
}

/* Negated if the word's top bit is set. */
RSI_INLINE double signed_by(double value, uint64_t word)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits ^= word & (UINT64_C(1) << 63);
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A row is twice as long as a block, so that a rotation is a shift until the row is folded. */
RSI_VECTORIZED static void add_block(double *restrict row, const double *restrict values,
                                     int64_t count, uint64_t key)
{
    uint64_t signs[LANES];
    for (int lane = 0; lane < LANES; lane++)
        signs[lane] = random_word(BUCKET_SIGNS, key * LANES + (uint64_t)lane);
    row += random_word(ROTATION, key) % BLOCK;
    for (int64_t i = 0; i < count; i += LANES) {
#pragma GCC unroll 4
        for (int lane = 0; lane < LANES; lane++) {
            row[i + lane] += signed_by(values[i + lane], signs[lane]);
            signs[lane] <<= 1;
        }
    }
}

/* `first` is the place of `values` among all that are projected. Short sums round less. */
RSI_VECTORIZED static void project(double *restrict sums, const double *restrict values,
                                   int64_t first, int64_t count)
{
    for (int64_t begin = 0; begin < count; begin += WORD_BITS) {
        uint64_t signs[RSI_PROJECTION_SUMS];
        double partial[RSI_PROJECTION_SUMS] = {0};
        for (int p = 0; p < RSI_PROJECTION_SUMS; p++)
            signs[p] = random_word(PROJECTION_SIGNS, (uint64_t)(first + begin + p));
        for (int64_t i = begin; i < rsi_min(begin + WORD_BITS, count); i++) {
#pragma GCC unroll 8
            for (int p = 0; p < RSI_PROJECTION_SUMS; p++) {
                partial[p] += signed_by(values[i], signs[p]);
                signs[p] <<= 1;
            }
        }
        for (int p = 0; p < RSI_PROJECTION_SUMS; p++)
            sums[p] += partial[p];
    }
}

static void extend_form(rsi_projection *projection, int64_t fact)
{
    projection->form = random_word(FORM, projection->form) + (uint64_t)fact;
}

/* Copies a block with zeros for its NaNs and infinities, which go into the form. */
static const double *finite_part(rsi_projection *projection, double *copy, const double *values,
                                 int64_t first, int64_t count)
{
    for (int64_t i = 0; i < rsi_round_up(count, LANES); i++) {
        copy[i] = isfinite(values[i]) ? values[i] : 0;
        if (!isfinite(values[i]))
            extend_form(projection, 3 * (first + i) + (isnan(values[i]) ? 2 : values[i] > 0));
    }
    return copy;
}

static void begin_projection(rsi_projection *projection, rsi_projection_buckets *buckets,
                             const rsi_region *whole)
{
    *projection = (rsi_projection){.elements = whole->count, .form = (uint64_t)whole->ndim};
    for (int dim = 0; dim < whole->ndim; dim++)
        extend_form(projection, whole->global[dim]);
    if (projection->elements > BUCKETS)
        memset(buckets, 0, sizeof *buckets);
}

static void take_block(rsi_projection *projection, rsi_projection_buckets *buckets,
                       const double *values, int64_t first, int64_t count)
{
    if (projection->elements <= RSI_PROJECTION_SUMS)
        memcpy(projection->sums, values, (size_t)count * sizeof *values);
    else if (projection->elements <= BUCKETS)
        project(projection->sums, values, first, count);
    else
        for (int r = 0; r < RSI_PROJECTION_ROWS; r++)
            add_block(buckets->rows[r], values, count, (uint64_t)(first + r));
}

static void project_buckets(rsi_projection *projection, rsi_projection_buckets *buckets)
{
    for (int64_t r = 0; r < RSI_PROJECTION_ROWS; r++) {
        double *row = buckets->rows[r];
        for (int i = 0; i < BLOCK; i++)
            row[i] += row[BLOCK + i];
        project(projection->sums, row, r * BLOCK, BLOCK);
    }
}

void rsi_projection_add(rsi_projection *projection, rsi_projection_buckets *buckets,
                        const rsi_region *whole, const double *values, int64_t first,
                        bool all_finite)
{
    if (first == 0)
        begin_projection(projection, buckets, whole);
    int64_t end = rsi_min(first + RSI_WINDOW, whole->count);
    for (int64_t at = first; at < end; at += BLOCK) {
        double copy[BLOCK];
        int64_t count = rsi_min(BLOCK, end - at);
        const double *block = values + (at - first);
        if (!all_finite)
            block = finite_part(projection, copy, block, at, count);
        take_block(projection, buckets, block, at, count);
    }
    if (end == whole->count && end > BUCKETS)
        project_buckets(projection, buckets);
}

size_t rsi_projection_bytes(const rsi_projection *projection)
{
    size_t kept = (size_t)rsi_min(projection->elements, RSI_PROJECTION_SUMS);
    return offsetof(rsi_projection, sums) + kept * sizeof(double);
}

bool rsi_projection_load(rsi_projection *projection, const void *bytes, size_t size)
{
    *projection = (rsi_projection){0};
    if (!bytes || size > sizeof *projection)
        return false;
    memcpy(projection, bytes, size);
    return projection->elements >= 0 && rsi_projection_bytes(projection) == size;
}

rsi_projection_gap rsi_projection_distance(const rsi_projection *a, double a_norm,
                                           const rsi_projection *b, double b_norm)
{
    double gap = 0, norm = fmax(a_norm, b_norm);
    for (int p = 0; p < RSI_PROJECTION_SUMS; p++)
        gap = hypot(gap, a->sums[p] - b->sums[p]);
    if (a->elements != b->elements || a->form != b->form || !isfinite(gap) || !isfinite(norm))
        return (rsi_projection_gap){INFINITY, INFINITY};
    double relative = gap == 0 ? 0 : gap / norm;
    if (a->elements <= RSI_PROJECTION_SUMS)
        return (rsi_projection_gap){relative, relative};

    /* The squared estimate is close to a chi-square with 32 degrees of freedom, which is under a
     * quarter of its mean 5 times in a million. The sums' own rounding could hide a little more. */
    int rows = a->elements > BUCKETS ? RSI_PROJECTION_ROWS : 1;
    double estimate = relative / sqrt(rows * RSI_PROJECTION_SUMS);
    double rounding = DBL_EPSILON * sqrt(WORD_BITS + (double)a->elements / BLOCK);
    double least = a_norm == b_norm ? 0 : fabs(a_norm - b_norm) / norm;
    return (rsi_projection_gap){fmax(estimate, least), fmax(2 * estimate + rounding, least)};
}
