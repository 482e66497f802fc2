/* Ranks that fail by themselves. */
#include "diagnosis_support.h"

SUITE(rank_errors);

static void fail_alone(rs_rank *r, rs_group *world, int fails)
{
    if (fails && rs_rank_index(r) % 4 == 1)
        rs_rank_fail(r, RS_ERR_CHECK, "the loss is NaN");
    rs_bus_barrier(world, NULL);
}

Test(rank_errors, a_ranks_own_error_is_reported_and_not_the_hang_that_follows)
{
    assert_diagnosis(16, (variant){fail_alone, true}, RS_ERR_CHECK,
                     "ranks 1-13 by 4: the loss is NaN");
}

static void fail_differently(rs_rank *r, void *arg)
{
    rsi_fail(r, RS_ERR_CHECK, "fault %d", rs_rank_index(r));
}

Test(rank_errors, unlike_ranks_take_at_most_nine_lines)
{
    run_ranks_expecting(50, fail_differently, NULL, RS_ERR_CHECK,
                        "rank 7: fault 7\nranks 8-49: (other lines, not shown)");
}
