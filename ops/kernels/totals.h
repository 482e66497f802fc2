/* Sums and maxima. They accumulate in f64 whatever the dtype, so one version serves all. */
#ifndef RSI_TOTALS_H
#define RSI_TOTALS_H

#include "array.h"

/* The sum of a[i] * b[i], or with `of_difference` that of (a[i] - b[i])^2. */
double rsi_sum_of_products(rsi_array a, rsi_array b, int64_t count, bool of_difference);

/* out [outer, inner] is the sum times `scale`, or the maximum, of x [outer, size, inner]. */
void rsi_reduce_middle(rsi_array out, rsi_array x, int64_t outer, int64_t size, int64_t inner,
                       bool maximum, double scale);

#endif
