/* Where a wrong tensor is wrong, and whether the error has a shape that points to its cause. */
#ifndef RSI_PATTERN_H
#define RSI_PATTERN_H

#include "judge.h"

/* The reference's value when it last recorded the name, to recognise a stale one by. */
typedef struct {
    bool seen;
    int64_t step;
    double sketch;
} rsi_earlier;

/* A fixed random projection: equal for equal tensors, and linear. */
double rsi_sketch(rsi_assembly *assembly);

/* Appends where `pair`'s variant differs by more than `allowed` in norm, and any pattern. */
void rsi_describe_error(rsi_draft *draft, const rsi_comparison *c, const rsi_distance *pair,
                        double allowed, const rsi_earlier *earlier, const rsi_judge_hooks *hooks);

#endif
