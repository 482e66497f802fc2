#include "update_survey.h"

#include <math.h>
#include <string.h>

#include "arithmetic.h"
#include "assembly.h"
#include "vectorize.h"

enum { LANES = 8, BLOCK = 1024 };
enum { FOUND, EXPECTED, BOTH, EXCESS, FOUND_LENGTH, LENGTH, MOVED, LONGER, SHORTER, SUMS };

/* The rounding is that of the reference's dtype: a variant that keeps less has lost something. */
RSI_VECTORIZED static void add_block(double totals[restrict SUMS][LANES], const double *before,
                                     const double *found, const double *expected, rs_dtype dtype,
                                     int64_t count)
{
    double epsilon = rs_dtype_epsilon(dtype), least = dtype == RS_F16 ? 0x1p-24 : 0;
    double sums[SUMS][LANES];
    memcpy(sums, totals, sizeof sums);
    for (int64_t first = 0; first < count; first += LANES) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            int64_t i = first + lane;
            double step = expected[i] - before[i], found_step = found[i] - before[i];
            double size = fabs(before[i]) > fabs(expected[i]) ? fabs(before[i]) : fabs(expected[i]);
            double excess = fabs(found[i] - expected[i]) - (epsilon * size + least);
            sums[FOUND][lane] += found_step * found_step;
            sums[EXPECTED][lane] += step * step;
            sums[BOTH][lane] += found_step * step;
            sums[EXCESS][lane] += excess > 0 ? excess * excess : 0;
            sums[FOUND_LENGTH][lane] += fabs(found_step);
            sums[LENGTH][lane] += fabs(step);
            sums[MOVED][lane] += step != 0 ? 1.0 : 0.0;
            sums[LONGER][lane] += fabs(found_step) > fabs(step) ? 1.0 : 0.0;
            sums[SHORTER][lane] += fabs(found_step) < fabs(step) ? 1.0 : 0.0;
        }
    }
    memcpy(totals, sums, sizeof sums);
}

void rsi_survey_update(rsi_update_survey *survey, const double *found, const double *expected,
                       const rsi_record *own, int64_t first, int64_t count)
{
    _Alignas(RSI_CACHE_LINE) double before[BLOCK], sums[SUMS][LANES] = {{0}};
    int64_t width = rs_dtype_size(own->dtype);
    for (int64_t at = 0; at < count; at += BLOCK) {
        int64_t length = rsi_min(BLOCK, count - at);
        rsi_widen(before, (const char *)own->before + (first + at) * width, own->dtype, length);
        memset(before + length, 0, (size_t)(rsi_round_up(length, LANES) - length) * sizeof *before);
        add_block(sums, before, found + at, expected + at, own->dtype, length);
    }
    for (int lane = 0; lane < LANES; lane++) {
        survey->products.found += sums[FOUND][lane];
        survey->products.expected += sums[EXPECTED][lane];
        survey->products.both += sums[BOTH][lane];
        survey->excess += sums[EXCESS][lane];
        survey->found_length += sums[FOUND_LENGTH][lane];
        survey->length += sums[LENGTH][lane];
        survey->moved += sums[MOVED][lane];
        survey->longer += sums[LONGER][lane];
        survey->shorter += sums[SHORTER][lane];
    }
}
