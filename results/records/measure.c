#include "measure.h"

#include <math.h>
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

/* Above 2^53, neighbouring integers are one number in f64. */
static totals integer_gap(const int64_t *a, const int64_t *b, double rtol, int64_t count)
{
    totals all = {0};
    for (int64_t i = 0; i < count; i++) {
        double size = (double)((uint64_t)rsi_max(a[i], b[i]) - (uint64_t)rsi_min(a[i], b[i]));
        all = (totals){all.squares + size * size, larger(all.largest, size),
                       larger(all.excess, size - rtol * fabs((double)b[i]))};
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

/* The padding is small, and right. */
RSI_VECTORIZED static void add_accuracy(rsi_accuracy *accuracy, rs_dtype dtype,
                                        const double *values, const double *golden, int64_t count)
{
    bool half = dtype == RS_BF16 || dtype == RS_F16;
    double big_from = half ? 1e-3 : dtype == RS_F32 ? 1e-6 : 2.5e-5, allowed = half ? 1e-5 : 1e-9;
    double big[LANES] = {0}, big_sum[LANES] = {0}, big_max[LANES] = {0}, small_errors[LANES] = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        /* In one loop, the compiler would make a branch of the choices. */
        double is_big[LANES];
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++)
            is_big[lane] = fabs(golden[i + lane]) >= big_from ? 1.0 : 0.0;
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            double error = fabs(values[i + lane] - golden[i + lane]);
            double big_error = is_big[lane] != 0 ? error : 0;
            big[lane] += is_big[lane];
            big_sum[lane] += big_error;
            big_max[lane] = larger(big_max[lane], big_error);
            small_errors[lane] += error > allowed ? 1 - is_big[lane] : 0;
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        accuracy->big += (int64_t)big[lane];
        accuracy->big_sum += big_sum[lane];
        accuracy->big_max = larger(accuracy->big_max, big_max[lane]);
        accuracy->small_errors += (int64_t)small_errors[lane];
    }
}

/* One variant's part of the room. */
typedef struct {
    _Alignas(RSI_CACHE_LINE) double values[RSI_WINDOW];
    rsi_projection_buckets buckets;
    rsi_window window;
    const void *stored; /* the values before they were widened */
} reading;

int64_t rsi_measuring_bytes(int variant_count)
{
    return variant_count * (int64_t)sizeof(reading);
}

static void compare(rsi_distance *pair, const rsi_assembly *in, const reading *of, int64_t first)
{
    const double *a = of[pair->variant].values, *b = of[pair->against].values;
    int64_t count = rsi_min(RSI_WINDOW, in[pair->variant].whole.count - first);
    totals window = in[pair->variant].dtype == RS_I64 && in[pair->against].dtype == RS_I64
                        ? integer_gap(of[pair->variant].stored, of[pair->against].stored,
                                      pair->element_rtol, count)
                        : gap_between(a, b, pair->element_rtol, count);
    if (!isfinite(window.squares))
        window = careful_gap(a, b, pair->element_rtol, count);
    pair->l2 += window.squares;
    pair->max_abs = larger(pair->max_abs, window.largest);
    pair->max_excess = larger(pair->max_excess, window.excess);
    if (pair->wants_accuracy)
        add_accuracy(&pair->accuracy, in[pair->variant].recorded, a, b, count);
    const rsi_record *own = in[pair->against].spans[0].record;
    if (pair->wants_survey && own->before && own->region.count == in[pair->against].whole.count)
        rsi_survey_update(&pair->survey, a, b, own, first, count);
}

static void read_window(rsi_assembly *assembly, rsi_summary *summary, reading *r, int64_t first)
{
    int64_t count = rsi_min(RSI_WINDOW, assembly->whole.count - first);
    r->stored = rsi_assembly_read_into(assembly, &r->window, first, count);
    size_t bytes = (size_t)(count * rs_dtype_size(assembly->dtype));
    if (summary->wants_hash)
        summary->hash = XXH3_64bits_withSeed(r->stored, bytes, summary->hash);
    rsi_widen(r->values, r->stored, assembly->dtype, count);
    memset(r->values + count, 0, (size_t)(rsi_round_up(count, LANES) - count) * sizeof(double));
    summary->value = first == 0 ? r->values[0] : summary->value;
    summarize(summary, r->values, count);
    if (summary->wants_projection)
        rsi_projection_add(&summary->projection, &r->buckets, &assembly->whole, r->values, first,
                           summary->nonfinite == 0);
}

void rsi_measure(rsi_named_tensor *tensor, rsi_summary *summaries, rsi_distance *pairs,
                 int pair_count, void *room)
{
    reading *of = room;
    rsi_assembly *in = tensor->in;
    int64_t sizes[RSI_MAX_VARIANTS] = {0}, longest = 0;
    for (int v = 0; v < tensor->variant_count; v++) {
        summaries[v] = (rsi_summary){summaries[v].wants_hash, summaries[v].wants_projection};
        sizes[v] = rsi_readable(&in[v]) ? in[v].whole.count : 0;
        longest = rsi_max(longest, sizes[v]);
    }
    rsi_distance *end = pairs + pair_count;
    for (rsi_distance *pair = pairs; pair < end; pair++)
        pair->measured = pair->wanted && rsi_readable(&in[pair->variant]) &&
                         rsi_readable(&in[pair->against]) &&
                         rsi_same_whole(&in[pair->variant].whole, &in[pair->against].whole);

    for (int64_t first = 0; first < longest; first += RSI_WINDOW) {
        for (int v = 0; v < tensor->variant_count; v++)
            if (first < sizes[v])
                read_window(&in[v], &summaries[v], &of[v], first);
        for (rsi_distance *pair = pairs; pair < end; pair++)
            if (pair->measured && first < sizes[pair->variant])
                compare(pair, in, of, first);
    }

    for (int v = 0; v < tensor->variant_count; v++)
        summaries[v].l2 = sqrt(summaries[v].l2);
    for (rsi_distance *pair = pairs; pair < end; pair++) {
        pair->l2 = sqrt(pair->l2);
        pair->rel_l2 =
            pair->l2 == 0 || isinf(pair->l2) ? pair->l2 : pair->l2 / summaries[pair->against].l2;
    }
}
