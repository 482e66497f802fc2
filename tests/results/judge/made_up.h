/* A judge on records that a test makes up, with no world behind them. */
#ifndef TEST_MADE_UP_H
#define TEST_MADE_UP_H

#include <criterion/criterion.h>
#include <string.h>

#include "judge.h"

enum { SINGLE, PARALLEL, RANKS = 2, ELEMENTS = 8 };

typedef struct {
    rsi_run_plan plan;
    rsi_rank_log logs[RSI_MAX_VARIANTS * RANKS];
    rsi_outcome outcome;
    rsi_judge *judge;
} made_up;

/* A run of "single" and of "parallel" on RANKS ranks. Complete its plan before judging. */
made_up *new_run(rs_dtype dtype);
void free_run(made_up *run);

/* Records ELEMENTS values in the variant's dtype, cut evenly over its ranks. */
void put(made_up *run, int variant, int64_t step, rsi_record what, const double *values);

/* Records all the values on one rank. */
void put_copy(made_up *run, int variant, int rank, int64_t step, rsi_record what,
              const double *values);

/* Records one i64 on the first rank. */
void put_integer(made_up *run, int variant, int64_t step, const char *name, int64_t value);

/* 1, 2, 3 and so on, times `factor`; valid until the next call. */
const double *ramp(double factor);

void judge_through(made_up *run, int64_t step);

/* Judges through `step` and finishes. Returns the class of the main finding, or "". */
const char *finish_at(made_up *run, int64_t step);

#define assert_says(run, part)                                                                     \
    cr_assert_not_null(strstr(rsi_main_finding(&(run)->outcome)->message, part), "%s",             \
                       rsi_main_finding(&(run)->outcome)->message)

#endif
