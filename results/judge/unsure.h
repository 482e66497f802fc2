/* Adam moves a weight by about lr whatever the size of its gradient. Where a gradient is within
 * rounding of zero, two correct runs therefore move the weight opposite ways. That is too rare for
 * a few nudged runs to show, so such elements are noted, and left out of the weight's error. */
#ifndef RSI_UNSURE_H
#define RSI_UNSURE_H

#include "assembly.h"

/* The elements of a gradient that rounding has swayed. Begin with zeros, and free() `at`. */
typedef struct {
    bool *at;
    int64_t count;
} rsi_unsure;

/* Notes the elements whose error is above `share` of their value. False when out of memory. */
bool rsi_note_unsure(rsi_unsure *unsure, rsi_assembly *found, rsi_assembly *expected, double share);

/* The norm of a parameter's error, without those elements. */
double rsi_sure_error(const rsi_unsure *unsure, rsi_assembly *found, rsi_assembly *expected);

#endif
