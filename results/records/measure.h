/* One pass over a tensor in all variants: a summary of each, and the distances between pairs. */
#ifndef RSI_MEASURE_H
#define RSI_MEASURE_H

#include "named_tensor.h"
#include "projection.h"
#include "update_survey.h"

typedef struct {
    /* Asked */
    bool wants_hash, wants_projection;

    /* Found */
    uint64_t hash;      /* of the global tensor, so the same under any layout */
    double l2, max_abs; /* of the finite elements */
    int64_t nonfinite;
    double value; /* the first element */
    rsi_projection projection;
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
    bool wants_survey; /* it is taken if `against` has the weights from before its update */
    double element_rtol;

    /* Found */
    bool measured; /* both have it, in one shape */
    double max_abs, l2, rel_l2;
    double max_excess; /* of |difference| - element_rtol * |against| */
    rsi_accuracy accuracy;
    rsi_update_survey survey;
} rsi_distance;

/* The room that rsi_measure needs to work in. */
int64_t rsi_measuring_bytes(int variant_count);

/* Fills in a summary for each variant, and what each pair asks for. It writes to nothing but its
 * arguments, so threads can measure different tensors at once. */
void rsi_measure(rsi_named_tensor *tensor, rsi_summary *summaries, rsi_distance *pairs,
                 int pair_count, void *room);

#endif
