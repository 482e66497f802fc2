#include "unsure.h"

#include <math.h>
#include <stdlib.h>

bool rsi_note_unsure(rsi_unsure *unsure, rsi_assembly *found, rsi_assembly *expected, double share)
{
    if (unsure->count != found->whole.count) {
        free(unsure->at);
        unsure->at = calloc((size_t)found->whole.count + 1, sizeof *unsure->at);
        if (!unsure->at)
            return false;
        unsure->count = found->whole.count;
    }
    for (rsi_reading_pair two = {found, expected}; rsi_read_both(&two);)
        for (int64_t i = 0; i < two.count; i++)
            unsure->at[two.first + i] |= fabs(two.a[i] - two.b[i]) > share * fabs(two.b[i]);
    return true;
}

double rsi_sure_error(const rsi_unsure *unsure, rsi_assembly *found, rsi_assembly *expected)
{
    double squares = 0;
    for (rsi_reading_pair two = {found, expected}; rsi_read_both(&two);)
        for (int64_t i = 0; i < two.count; i++)
            if (!unsure->at[two.first + i])
                squares += (two.a[i] - two.b[i]) * (two.a[i] - two.b[i]);
    return sqrt(squares);
}
