/* A way of judging comparisons. judge.c runs the loop, and calls one of these for the decisions. */
#ifndef RSI_METHOD_H
#define RSI_METHOD_H

#include "judge.h"

/* What the loop lends its method. */
typedef struct {
    const rsi_run_plan *plan;
    rsi_judge_hooks hooks;
    rsi_outcome *outcome;
    rsi_pairs pairs;
} rsi_judging;

typedef struct {
    /* Lists the pairs, and returns the method's own state; NULL when out of memory. */
    void *(*begin)(rsi_judging *judging);

    /* Before measuring: says what it wants of each pair. If NULL, every distance is measured. */
    void (*ask)(void *self, rsi_comparison *c);

    /* After measuring: sets the shares and `compared`, and reports. False when out of memory. */
    bool (*judge)(void *self, rsi_comparison *c);

    bool (*is_settled)(const void *self); /* may be NULL, for never */
    void (*finish)(void *self);
    void (*free)(void *self);
} rsi_method;

/* For `run`, by the tolerances that the author gave; and for `verify`, by the measured noise. */
extern const rsi_method rsi_tolerance_judge, rsi_noise_judge;

#endif
