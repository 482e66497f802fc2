/* The run API, under a front end of the test's own. */
#include "run.h"

#include <stdlib.h>

#include "support.h"

SUITE(run);

static const void *itself(const void *handle)
{
    return handle;
}

/* Each step records the sum over the ranks of `*arg` times the step, shared out. */
static void sum_shares(rsi_run_rank *self)
{
    static const rsi_record_source on_the_heap = {itself, free};
    rs_group *world = rs_world_group(self->rank);
    while (self->step < self->config->steps && !rs_rank_status(self->rank)) {
        rsi_run_next_step(self);
        double *sum = malloc(sizeof *sum);
        *sum = *(const double *)self->config->arg * (double)self->step / rs_group_size(world);
        rs_bus_all_reduce(world, sum, sum, 1, RS_F64, RS_SUM, NULL);
        rsi_record record = {"sum", .dtype = RS_F64, .region = rsi_whole_region((int64_t[]){0}, 0)};
        rsi_run_record(self, &record, &on_the_heap, sum);
    }
}

static rsi_run_result run_with(double value, rsi_monitor monitor)
{
    rsi_run_config config = {
        .settings = {.check_every = 1},
        .header = {"sums", "run", NULL, "{}", "", "", "", NULL, ""},
        .monitor = monitor,
        .steps = 6,
        .arg = &value,
        .body = sum_shares,
    };
    rsi_plan_add(&config.plan, "single", 1, RS_F64);
    rsi_plan_add(&config.plan, "parallel", 4, RS_F64);
    config.plan.rules[config.plan.rule_count++] = (rsi_rule){.variant = 1, .pattern = "sum"};

    enter_scratch();
    rsi_problem problem = {0};
    rsi_db db;
    cr_assert(rsi_db_open_to_write(&db, "ranksim.db", &problem));
    rsi_run_result got = rsi_run(&config, &db);
    rsi_db_close(&db);
    cr_assert_eq(problem.status, RS_OK, "%s", problem.text);
    return got;
}

Test(run, two_runs_in_one_process_give_equal_digests)
{
    rsi_run_result first = run_with(8, (rsi_monitor){0}), other = run_with(12, (rsi_monitor){0}),
                   again = run_with(8, (rsi_monitor){0});
    cr_assert(first.verdict == RSI_PASS && again.verdict == RSI_PASS);
    cr_assert_eq(first.digest, again.digest);
    cr_assert_neq(first.digest, other.digest);
    cr_assert_eq(again.run, 3);
    cr_assert_eq(again.tallies[RSI_OTHER].compared, 6);
    cr_assert_str_eq(sql("SELECT value FROM scalars WHERE run = 3 AND step = 6"), "48.0\n48.0");
}

static bool at_once(void *arg)
{
    return true;
}

Test(run, an_interrupted_run_leaves_the_next_one_alone)
{
    cr_assert_eq(run_with(8, (rsi_monitor){.interrupted = at_once}).verdict, RSI_INTERRUPTED);
    cr_assert_eq(run_with(8, (rsi_monitor){0}).verdict, RSI_PASS);
    cr_assert_str_eq(sql("SELECT verdict, steps FROM runs"), "interrupted|1\npass|6");
}
