#include "measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "arithmetic.h"
#include "vectorize.h"

/* Loops run over whole groups of lanes, so that they vectorise; windows are padded with zeros. */
enum { LANES = 16 };

typedef struct {
    double squares, largest, excess;
} totals;

RSI_INLINE double larger(double a, double b)
{
    return b > a ? b : a;
}

/* Of a - b, or of a alone. */
RSI_INLINE totals add_up(const double *a, const double *b, double rtol, int64_t count)
{
    double squares[LANES] = {0}, largest[LANES] = {0}, excess[LANES] = {0};
    for (int64_t i = 0; i < count; i += LANES) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            double size = fabs(b ? a[i + lane] - b[i + lane] : a[i + lane]);
            squares[lane] += size * size;
            largest[lane] = larger(largest[lane], size);
            if (b)
                excess[lane] = larger(excess[lane], size - rtol * fabs(b[i + lane]));
        }
    }
    totals all = {0};
    for (int lane = 0; lane < LANES; lane++)
        all = (totals){all.squares + squares[lane], larger(all.largest, largest[lane]),
                       larger(all.excess, excess[lane])};
    return all;
}

RSI_VECTORIZED static totals size_of(const double *values, int64_t count)
{
    return add_up(values, NULL, 0, count);
}

__attribute__((nonnull)) RSI_VECTORIZED static totals gap_between(const double *a, const double *b,
                                                                  double rtol, int64_t count)
{
    return add_up(a, b, rtol, count);
}

/* The same where there are NaNs or infinities, which are equal to their like and infinitely far
 * from all else. */
static totals careful_gap(const double *a, const double *b, double rtol, int64_t count)
{
    totals all = {0};
    for (int64_t i = 0; i < count; i++) {
        if (a[i] == b[i] || (isnan(a[i]) && isnan(b[i])))
            continue;
        bool finite = isfinite(a[i]) && isfinite(b[i]);
        double size = finite ? fabs(a[i] - b[i]) : INFINITY;
        all = (totals){all.squares + size * size, larger(all.largest, size),
                       larger(all.excess, finite ? size - rtol * fabs(b[i]) : INFINITY)};
    }
    return all;
}

static void summarize(rsi_summary *summary, const double *values, int64_t count)
{
    totals window = size_of(values, count);
    if (!isfinite(window.squares)) {
        window = (totals){0};
        for (int64_t i = 0; i < count; i++) {
            double size = isfinite(values[i]) ? fabs(values[i]) : 0;
            summary->nonfinite += !isfinite(values[i]);
            window = (totals){window.squares + size * size, larger(window.largest, size)};
        }
    }
    summary->l2 += window.squares;
    summary->max_abs = larger(summary->max_abs, window.largest);
}

static void add_accuracy(rsi_accuracy *accuracy, rs_dtype dtype, const double *values,
                         const double *golden, int64_t count)
{
    bool half = dtype == RS_BF16 || dtype == RS_F16;
    double big_from = half ? 1e-3 : dtype == RS_F32 ? 1e-6 : 2.5e-5, allowed = half ? 1e-5 : 1e-9;
    rsi_accuracy sum = *accuracy;
    for (int64_t i = 0; i < count; i++) {
        double error = fabs(values[i] - golden[i]);
        bool big = fabs(golden[i]) >= big_from;
        sum.big += big;
        sum.big_sum += big ? error : 0;
        sum.big_max = larger(sum.big_max, big ? error : 0);
        sum.small_errors += !big && error > allowed;
    }
    *accuracy = sum;
}

static void compare(rsi_distance *distance, rs_dtype dtype, const double *a, const double *b,
                    int64_t count)
{
    totals window = gap_between(a, b, distance->element_rtol, count);
    if (!isfinite(window.squares))
        window = careful_gap(a, b, distance->element_rtol, count);
    distance->l2 += window.squares;
    distance->max_abs = larger(distance->max_abs, window.largest);
    distance->max_excess = larger(distance->max_excess, window.excess);
    if (distance->wants_accuracy)
        add_accuracy(&distance->accuracy, dtype, a, b, count);
}

static void read_window(rsi_assembly *assembly, rsi_summary *summary,
                        rsi_projection_buckets *buckets, double *values, int64_t first)
{
    int64_t count = rsi_min(RSI_WINDOW, assembly->whole.count - first);
    const void *stored = rsi_assembly_read(assembly, first, count);
    summary->hash = XXH3_64bits_withSeed(stored, (size_t)(count * rs_dtype_size(assembly->dtype)),
                                         summary->hash);
    rs_convert(values, RS_F64, stored, assembly->dtype, count);
    memset(values + count, 0, (size_t)(rsi_round_up(count, LANES) - count) * sizeof *values);
    summary->value = first == 0 ? values[0] : summary->value;
    summarize(summary, values, count);
    if (summary->wants_projection)
        rsi_projection_add(&summary->projection, buckets, &assembly->whole, values, first,
                           summary->nonfinite == 0);
}

bool rsi_measure(rsi_named_tensor *tensor, rsi_summary *summaries, rsi_distance *pairs,
                 int pair_count)
{
    rsi_assembly *in = tensor->in;
    int64_t sizes[RSI_MAX_VARIANTS] = {0}, longest = 0;
    for (int v = 0; v < tensor->variant_count; v++) {
        summaries[v] = (rsi_summary){.wants_projection = summaries[v].wants_projection};
        sizes[v] = rsi_readable(&in[v]) ? in[v].whole.count : 0;
        longest = rsi_max(longest, sizes[v]);
    }
    int64_t stride = rsi_round_up(rsi_min(longest, RSI_WINDOW) + 1, LANES);
    size_t variants = (size_t)rsi_max(tensor->variant_count, 1);
    rsi_projection_buckets *buckets =
        malloc(variants * (sizeof *buckets + (size_t)stride * sizeof(double)));
    if (!buckets)
        return false;
    double *values = (double *)(buckets + variants);
    rsi_distance *end = pairs + pair_count;
    for (rsi_distance *pair = pairs; pair < end; pair++)
        pair->measured = pair->wanted && rsi_readable(&in[pair->variant]) &&
                         rsi_readable(&in[pair->against]) &&
                         rsi_same_whole(&in[pair->variant].whole, &in[pair->against].whole);

    for (int64_t first = 0; first < longest; first += RSI_WINDOW) {
        for (int v = 0; v < tensor->variant_count; v++)
            if (first < sizes[v])
                read_window(&in[v], &summaries[v], &buckets[v], values + v * stride, first);
        for (rsi_distance *pair = pairs; pair < end; pair++) {
            int64_t count = rsi_min(RSI_WINDOW, in[pair->variant].whole.count - first);
            if (pair->measured && count > 0)
                compare(pair, in[pair->variant].recorded, values + pair->variant * stride,
                        values + pair->against * stride, count);
        }
    }
    free(buckets);

    for (int v = 0; v < tensor->variant_count; v++)
        summaries[v].l2 = sqrt(summaries[v].l2);
    for (rsi_distance *pair = pairs; pair < end; pair++) {
        pair->l2 = sqrt(pair->l2);
        pair->rel_l2 =
            pair->l2 == 0 || isinf(pair->l2) ? pair->l2 : pair->l2 / summaries[pair->against].l2;
    }
    return true;
}
