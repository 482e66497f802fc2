/* What the tests of the bus share. */
#ifndef TEST_BUS_SUPPORT_H
#define TEST_BUS_SUPPORT_H

#include "arithmetic.h"
#include "driver.h"
#include "layer.h"
#include "support.h"

/* In a rank, where Criterion cannot assert. */
#define REQUIRE(r, condition)                                                                      \
    ((condition) ? RS_OK : rsi_fail(r, RS_ERR_CHECK, "line %d: %s", __LINE__, #condition))

/* Runs a world that has been set up, asserts that it succeeds, and frees it. */
static inline void run_and_free(rs_world *world, rank_body *body, void *arg)
{
    cr_assert_eq(rs_world_run(world, body, arg), RS_OK, "%s", rs_world_error(world));
    rs_world_free(world);
}

static inline rs_world *world_in_order(int size, rs_order order, rs_rounding rounding)
{
    rs_world *world = rs_world_new(size);
    rs_world_set_reduction(world, order, rounding);
    return world;
}

static inline double rounded_to(rs_dtype dtype, double value)
{
    int64_t element;
    rs_convert(&element, dtype, &value, RS_F64, 1);
    rs_convert(&value, RS_F64, &element, dtype, 1);
    return value;
}

#endif
