/* What the judge's loop lends its method, and what both methods ask of it. */
#ifndef RSI_JUDGING_H
#define RSI_JUDGING_H

#include "judge.h"

typedef struct {
    const rsi_run_plan *plan;
    rsi_judge_hooks hooks;
    rsi_outcome *outcome;
    rsi_pairs pairs;
    bool running[RSI_MAX_VARIANTS]; /* it has made a record */
    bool could_have_failed;         /* some comparison */

    int64_t step;
    rsi_step_records records;
    double gradient_size; /* of this step; negative until it is needed */
} rsi_judging;

/* The leader's follower once that runs. Until then the reference is the same, and `otherwise`. */
int rsi_follower_or(const rsi_judging *judging, int leader, int otherwise);

/* The largest element of any gradient of the reference's in this step. */
double rsi_gradient_size(rsi_judging *judging);

/* A reference that is zero gives no scale for an error. This is the size of the terms that have
 * cancelled in it, for one element; 0 if it is not zero, or if they are not known. */
double rsi_cancelled_size(rsi_judging *judging, const rsi_comparison *c, const rsi_distance *pair);

/* The largest magnitude among the record's own elements, or infinity if one is not finite. */
double rsi_largest_element(const rsi_record *record);

#endif
