/* The distance that projections give, against the true one. docs/results.md quotes the figures that
 * `test-results --verbose` logs. */
#include "projection.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "assembly.h"
#include "support.h"

SUITE(projection);

enum { LONGEST = 3 * RSI_WINDOW };

typedef struct {
    int64_t count;
    double values[LONGEST + 16];
} tensor;

static tensor a, b;

static rsi_projection projection_of(const tensor *t)
{
    static rsi_projection_buckets buckets;
    rsi_projection projection = {0};
    rsi_region whole = rsi_whole_region(&t->count, 1);
    for (int64_t first = 0; first < t->count; first += RSI_WINDOW)
        rsi_projection_add(&projection, &buckets, &whole, t->values + first, first, false);
    return projection;
}

static double norm_of(const tensor *t)
{
    double squares = 0;
    for (int64_t i = 0; i < t->count; i++)
        squares += isfinite(t->values[i]) ? t->values[i] * t->values[i] : 0;
    return sqrt(squares);
}

static rsi_projection_gap estimated_gap(void)
{
    rsi_projection of_a = projection_of(&a), of_b = projection_of(&b);
    return rsi_projection_distance(&of_a, norm_of(&a), &of_b, norm_of(&b));
}

static double true_gap(void)
{
    double squares = 0;
    for (int64_t i = 0; i < a.count; i++)
        squares += (a.values[i] - b.values[i]) * (a.values[i] - b.values[i]);
    return sqrt(squares) / fmax(norm_of(&a), norm_of(&b));
}

static double uniform(dice *d)
{
    return (double)roll(d, -(1 << 29), 1 << 29) / 536870909;
}

static void make_twins(dice *d, int64_t count)
{
    a = (tensor){.count = count};
    for (int64_t i = 0; i < count; i++)
        a.values[i] = uniform(d);
    b = a;
}

typedef enum { ROUNDING, ELEMENT, TWO_SWAPPED, ROW, COLUMN, FACTOR, OFFSET, SHARDS, FLAWS } flaw;

static void swap_in_b(int64_t i, int64_t k)
{
    b.values[i] = a.values[k];
    b.values[k] = a.values[i];
}

static void plant(dice *d, flaw kind, double size)
{
    int64_t count = a.count, width = INT64_C(1) << roll(d, 1, 9), half = count / 2;
    int64_t at = roll(d, 0, count - 1);
    if (kind == TWO_SWAPPED)
        swap_in_b(at, (at + roll(d, 1, count - 1)) % count);
    for (int64_t i = 0; kind == SHARDS && i < half; i++)
        swap_in_b(i, half + i);
    for (int64_t i = 0; i < count; i++) {
        bool shifted = kind == OFFSET || (kind == ELEMENT && i == at) ||
                       (kind == ROW && i / width == at / width) ||
                       (kind == COLUMN && i % width == at % width);
        b.values[i] += size * (kind == ROUNDING ? uniform(d)
                               : kind == FACTOR ? a.values[i]
                                                : shifted);
    }
}

static int ascending(const void *x, const void *y)
{
    return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

Test(projection, estimates_every_kind_of_error_and_its_bound_is_never_too_low)
{
    enum { TRIALS = 4000 };
    static double ratios[TRIALS];
    dice d = {14};
    for (int i = 0; i < TRIALS; i++) {
        int64_t longest = i % 5 == 0 ? LONGEST : i % 5 == 1 ? 1024 : 4096;
        make_twins(&d, i % 3 ? roll(&d, 33, longest) : 512 * roll(&d, 1, longest / 512));
        plant(&d, i % FLAWS, pow(10, (double)roll(&d, -12, 0)));
        rsi_projection_gap gap = estimated_gap();
        double truth = true_gap();
        cr_assert_geq(gap.at_most, truth, "trial %d", i);
        ratios[i] = gap.estimate / truth;
    }
    qsort(ratios, TRIALS, sizeof *ratios, ascending);
    double low = ratios[TRIALS / 40], high = ratios[TRIALS - TRIALS / 40];
    cr_log_info("estimate / truth: least %.2f, 95%% from %.2f to %.2f, most %.2f", ratios[0], low,
                high, ratios[TRIALS - 1]);
    cr_assert(low > 0.72 && high < 1.28, "%g to %g", low, high);
    cr_assert(ratios[0] > 0.5 && ratios[TRIALS - 1] < 1.6);
}

Test(projection, tells_distances_near_the_rounding_of_f64)
{
    dice d = {2};
    for (int i = 0; i < 100; i++) {
        make_twins(&d, roll(&d, 33, LONGEST));
        plant(&d, i % 2 ? ROUNDING : ELEMENT, 1e-15);
        rsi_projection_gap gap = estimated_gap();
        cr_assert(gap.at_most >= true_gap() && gap.at_most < 1e-14, "%g", gap.at_most);
    }
}

Test(projection, is_exact_and_short_for_a_tiny_tensor)
{
    dice d = {3};
    for (int64_t count = 1; count <= RSI_PROJECTION_SUMS; count++) {
        make_twins(&d, count);
        plant(&d, ROUNDING, 1e-3);
        cr_assert_float_eq(estimated_gap().at_most / true_gap(), 1, 1e-12);
        rsi_projection projection = projection_of(&a), loaded;
        size_t size = rsi_projection_bytes(&projection);
        cr_assert_eq(size, 16 + 8 * (size_t)count);
        cr_assert(rsi_projection_load(&loaded, &projection, size));
        cr_assert_not(rsi_projection_load(&loaded, &projection, size - 8));
    }
}

Test(projection, nans_and_infinities_must_be_of_one_kind_in_one_place)
{
    dice d = {4};
    for (int64_t count = 20; count < LONGEST; count *= 10) {
        make_twins(&d, count);
        a.values[count - 1] = b.values[count - 1] = -INFINITY;
        b.values[0] += 1e-6;
        cr_assert(estimated_gap().estimate > 0 && estimated_gap().at_most < 1e-5);
        b.values[count - 1] = INFINITY;
        cr_assert(isinf(estimated_gap().estimate));
        b.values[count - 1] = NAN;
        cr_assert(isinf(estimated_gap().estimate));
        a.values[0] = 0;
        b = a;
        swap_in_b(0, count - 1);
        cr_assert(isinf(estimated_gap().estimate));
    }
}

Test(projection, a_norm_that_overflows_or_vanishes_hides_no_difference)
{
    dice d = {5};
    for (int sign = -1; sign <= 1; sign += 2) {
        make_twins(&d, 100);
        a.values[0] = b.values[1] = 0;
        for (int i = 0; i < 100; i++) {
            a.values[i] *= pow(1e200, sign);
            b.values[i] *= pow(1e200, sign);
        }
        cr_assert_gt(estimated_gap().at_most, 0.01);
    }
}

/* Runs that users have stored can be compared only with projections made in the same way. */
Test(projection, is_the_one_that_format_2_stores)
{
    static const int64_t counts[] = {7, 1000, 20000};
    uint64_t hash = 0;
    for (int c = 0; c < 3; c++) {
        a = (tensor){.count = counts[c]};
        for (int64_t i = 0; i < a.count; i++)
            a.values[i] = 1 / (double)(i + 1);
        rsi_projection projection = projection_of(&a);
        hash = XXH3_64bits_withSeed(&projection, rsi_projection_bytes(&projection), hash);
    }
    cr_assert_eq(hash, UINT64_C(0x0a20186679e67312), "%#llx", (unsigned long long)hash);
}
