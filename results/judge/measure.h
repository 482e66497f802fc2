/* One pass over a tensor in all variants: a summary of each, and the distances between pairs. */
#ifndef RSI_MEASURE_H
#define RSI_MEASURE_H

#include "assembly.h"

enum { RSI_MAX_VARIANTS = 32, RSI_MAX_PAIRS = 64 };

typedef struct {
    rsi_assembly assembly; /* its count is 0 if the variant did not record the tensor */
    uint64_t hash;         /* of the global tensor, so the same under any layout */
    double l2, max_abs;    /* of the finite elements */
    int64_t nonfinite;
    double value; /* the first element */
} rsi_summary;

/* What MindSpeed's multi_compare looks at, with `against` as the golden result. */
typedef struct {
    double big_max, big_sum;
    int64_t big, small_errors;
} rsi_accuracy;

typedef struct {
    /* Asked */
    int variant, against;
    bool wanted, wants_accuracy;
    double element_rtol;

    /* Found */
    bool measured; /* both have it, in one shape */
    double max_abs, l2, rel_l2;
    double max_excess; /* of |difference| - element_rtol * |against| */
    rsi_accuracy accuracy;
} rsi_distance;

/* A tensor at a step. */
typedef struct {
    const char *name;
    int64_t step;
    rsi_origin origin;
    int variant_count, pair_count;
    rsi_summary in[RSI_MAX_VARIANTS];
    rsi_distance between[RSI_MAX_PAIRS];
} rsi_sighting;

static inline bool rsi_readable(const rsi_summary *summary)
{
    return summary->assembly.count > 0 && summary->assembly.fault != RSI_INCONSISTENT;
}

/* Fills in the summaries and distances, given the assemblies. False when out of memory. */
bool rsi_measure(rsi_sighting *sighting);

#endif
