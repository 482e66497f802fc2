/* A way of judging comparisons. judge.c runs the loop, and calls one of these for the decisions. */
#ifndef RSI_METHOD_H
#define RSI_METHOD_H

#include "judging.h"

/* Those that return a bool are false when out of memory. */
typedef struct {
    /* Lists the pairs, and returns the method's own state; NULL when out of memory. */
    void *(*begin)(rsi_judging *judging);

    bool (*begin_step)(void *self); /* may be NULL, as may the next three */
    void (*end_step)(void *self);
    bool (*is_settled)(const void *self);

    /* Before measuring: says what it wants of each pair. Without it, every distance is measured.
     * The step's earlier comparisons may not have been judged yet. */
    void (*ask)(void *self, rsi_comparison *c);

    /* After measuring: sets the shares and the check, and reports. */
    bool (*judge)(void *self, rsi_comparison *c);

    void (*finish)(void *self);
    void (*free)(void *self);
} rsi_method;

/* For `run`, by the tolerances that the author gave; and for `verify`, by the measured noise. */
extern const rsi_method rsi_tolerance_judge, rsi_noise_judge;

#endif
