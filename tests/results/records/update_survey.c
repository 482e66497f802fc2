#include "update_survey.h"

#include "support.h"

SUITE(update_survey);

/* Weight i should go from i to i + 2. Every third goes to i + 3, and the next to i + 1. */
Test(update_survey, sums_a_later_window_against_its_own_weights_from_before)
{
    enum { FIRST = 50, THIRD = 701, COUNT = 3 * THIRD };
    static float before[FIRST + COUNT];
    static double found[COUNT + 16], expected[COUNT + 16];
    for (int i = 0; i < COUNT; i++) {
        before[FIRST + i] = (float)i;
        expected[i] = i + 2;
        found[i] = i + (const int[]){3, 1, 2}[i % 3];
    }
    rsi_update_survey s = {0};
    rsi_survey_update(&s, found, expected, &(rsi_record){.dtype = RS_F32, .before = before}, FIRST,
                      COUNT);
    cr_assert(s.moved == COUNT && s.longer == THIRD && s.shorter == THIRD);
    cr_assert(s.length == 2 * COUNT && s.found_length == 6 * THIRD);
    cr_assert(s.products.expected == 4 * COUNT && s.products.found == 14 * THIRD &&
              s.products.both == 12 * THIRD);
    cr_assert(s.excess < 2 * THIRD && s.excess > 0.999 * 2 * THIRD);
}
