/* Adam moves a weight by about lr whatever the size of its gradient. Where a gradient is within
 * rounding of zero, two correct runs therefore move the weight opposite ways. That is too rare for
 * a few nudged runs to show, so such elements are noted, and left out of the weight's error. */
#include <math.h>
#include <stdlib.h>

#include "arithmetic.h"
#include "judges.h"

bool rsi_note_unsure(rsi_track *gradient, rsi_assembly *found, rsi_assembly *expected, double share)
{
    if (gradient->unsure_count != found->whole.count) {
        free(gradient->unsure);
        gradient->unsure = calloc((size_t)found->whole.count + 1, sizeof *gradient->unsure);
        if (!gradient->unsure)
            return false;
        gradient->unsure_count = found->whole.count;
    }
    for (rsi_reading_pair two = {found, expected}; rsi_read_both(&two);)
        for (int64_t i = 0; i < two.count; i++)
            gradient->unsure[two.first + i] |= fabs(two.a[i] - two.b[i]) > share * fabs(two.b[i]);
    return true;
}

double rsi_sure_error(const rsi_track *gradient, rsi_assembly *found, rsi_assembly *expected)
{
    double squares = 0;
    for (rsi_reading_pair two = {found, expected}; rsi_read_both(&two);)
        for (int64_t i = 0; i < two.count; i++)
            if (!gradient->unsure[two.first + i])
                squares += (two.a[i] - two.b[i]) * (two.a[i] - two.b[i]);
    return sqrt(squares);
}
