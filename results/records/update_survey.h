/* How one update stands to another that began from the same weights. */
#ifndef RSI_UPDATE_SURVEY_H
#define RSI_UPDATE_SURVEY_H

#include "record.h"

typedef struct {
    double found, expected, both; /* the sums of found^2, expected^2 and found * expected */
} rsi_update_products;

typedef struct {
    rsi_update_products products;
    double excess;               /* the squares of the errors beyond one rounding */
    double found_length, length; /* sums of magnitudes: of the update found, and of the expected */
    double moved, longer, shorter; /* elements: that should move; that move more than that; less */
} rsi_update_survey;

/* Adds a window of new weights, which begins at element `first` and is padded with zeros to a
 * multiple of 16. `own` is the record of `expected`, and has the weights from before. */
void rsi_survey_update(rsi_update_survey *survey, const double *found, const double *expected,
                       const rsi_record *own, int64_t first, int64_t count);

#endif
