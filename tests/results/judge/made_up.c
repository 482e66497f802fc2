#include "made_up.h"

#include <stdlib.h>

#include "arithmetic.h"

made_up *new_run(rs_dtype dtype)
{
    made_up *run = calloc(1, sizeof *run);
    cr_assert_not_null(run);
    rsi_plan_add(&run->plan, "single", 1, dtype);
    rsi_plan_add(&run->plan, "parallel", RANKS, dtype);
    for (int i = 0; i < RSI_COUNT(run->logs); i++)
        rsi_log_begin(&run->logs[i], i / RANKS, i % RANKS);
    return run;
}

void free_run(made_up *run)
{
    rsi_judge_free(run->judge);
    for (int i = 0; i < RSI_COUNT(run->logs); i++)
        rsi_log_clear(&run->logs[i]);
    rsi_outcome_clear(&run->outcome);
    free(run);
}

static const void *itself(const void *handle)
{
    return handle;
}

static const rsi_record_source on_the_heap = {itself, free};

static void put_part(made_up *run, int log, int64_t step, rsi_record what, const double *values,
                     int64_t first, int64_t count)
{
    what.dtype = run->plan.variants[log / RANKS].dtype;
    what.region = rsi_whole_region((int64_t[]){ELEMENTS}, 1);
    what.region.first = first;
    what.region.count = count;
    void *data = malloc(ELEMENTS * sizeof *values);
    rs_convert(data, what.dtype, values + first, RS_F64, count);
    cr_assert(rsi_log_add(&run->logs[log], step, &what, &on_the_heap, data));
}

void put(made_up *run, int variant, int64_t step, rsi_record what, const double *values)
{
    int ranks = run->plan.variants[variant].ranks, each = ELEMENTS / ranks;
    for (int rank = 0; rank < ranks; rank++)
        put_part(run, variant * RANKS + rank, step, what, values, (int64_t)rank * each, each);
}

void put_copy(made_up *run, int variant, int rank, int64_t step, rsi_record what,
              const double *values)
{
    put_part(run, variant * RANKS + rank, step, what, values, 0, ELEMENTS);
}

void put_integer(made_up *run, int variant, int64_t step, const char *name, int64_t value)
{
    rsi_record what = {name, .dtype = RS_I64, .region = rsi_whole_region((int64_t[]){1}, 1)};
    int64_t *data = malloc(sizeof *data);
    cr_assert_not_null(data);
    *data = value;
    cr_assert(rsi_log_add(&run->logs[variant * RANKS], step, &what, &on_the_heap, data));
}

const double *ramp(double factor)
{
    static double values[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++)
        values[i] = factor * (i + 1);
    return values;
}

void judge_through(made_up *run, int64_t step)
{
    if (!run->judge)
        run->judge = rsi_judge_new(&run->plan, (rsi_judge_hooks){0}, &run->outcome);
    cr_assert(run->judge && rsi_judge_logs(run->judge, run->logs, RSI_COUNT(run->logs), step));
}

const char *finish_at(made_up *run, int64_t step)
{
    judge_through(run, step);
    rsi_judge_finish(run->judge);
    rsi_outcome_decide(&run->outcome, false);
    const rsi_finding *finding = rsi_main_finding(&run->outcome);
    return finding ? finding->class : "";
}
