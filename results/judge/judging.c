#include "judging.h"

#include <math.h>

#include "arithmetic.h"

int rsi_follower_or(const rsi_judging *judging, int leader, int otherwise)
{
    int follower = rsi_follower_of(judging->plan, leader);
    return follower && judging->running[follower] ? follower : otherwise;
}

double rsi_largest_element(const rsi_record *record)
{
    enum { BLOCK = 1024 };
    double values[BLOCK], largest = 0;
    for (int64_t first = 0; first < record->region.count; first += BLOCK) {
        int64_t count = rsi_min(BLOCK, record->region.count - first);
        const char *data = (const char *)record->data + first * rs_dtype_size(record->dtype);
        rs_convert(values, RS_F64, data, record->dtype, count);
        for (int64_t i = 0; i < count; i++)
            largest = isnan(values[i]) ? INFINITY : fmax(largest, fabs(values[i]));
    }
    return largest;
}

double rsi_gradient_size(rsi_judging *judging)
{
    if (judging->gradient_size >= 0)
        return judging->gradient_size;
    judging->gradient_size = 0;
    for (int64_t i = 0; i < judging->records.count; i++) {
        const rsi_record *record = judging->records.at[i];
        const rsi_variant *variant = &judging->plan->variants[record->variant];
        if (record->kind == RSI_GRADIENT && variant->twin == 0 && variant->nudge == 0)
            judging->gradient_size = fmax(judging->gradient_size, rsi_largest_element(record));
    }
    return judging->gradient_size;
}

/* Attention's key bias has a gradient of zero, and the other gradients show the size of its terms.
 * A tensor that ranks record as the terms of a sum shows them itself. */
double rsi_cancelled_size(rsi_judging *judging, const rsi_comparison *c, const rsi_distance *pair)
{
    const rsi_assembly *found = &c->tensor->in[pair->variant];
    double size = c->tensor->kind == RSI_GRADIENT ? rsi_gradient_size(judging) : 0;
    for (int i = 0; i < found->count && found->spans[i].record->region.terms > 1; i++)
        size = fmax(size, rsi_largest_element(found->spans[i].record));
    double residue = 16 * rs_dtype_epsilon(rs_dtype_wide(c->tensor->in[pair->against].recorded));
    return isfinite(size) && c->of[pair->against].max_abs <= residue * size ? size : 0;
}
