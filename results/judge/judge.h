/* The judge: it takes the ranks' records, step by step, and gives an outcome. It knows neither
 * threads nor the store, so the logs may come from a live run or from a finished one. */
#ifndef RSI_JUDGE_H
#define RSI_JUDGE_H

#include "comparison.h"

/* The judge's way to its caller. Any function may be NULL. */
typedef struct {
    /* Each comparison, once it has been judged. */
    void (*compared)(void *arg, const rsi_comparison *comparison);

    /* The bound on a pair's mean error over all steps, known only at the end. */
    void (*mean_bound)(void *arg, const char *name, int pair, double bound);

    /* The name of a group of this many ranks in the variant, or NULL. */
    const char *(*group_of_size)(void *arg, int variant, int size);

    /* Runs tasks side by side, as rs_parallel_for does. False when out of memory. */
    bool (*share)(void *arg, int64_t count, int64_t scratch_bytes,
                  void (*task)(void *task_arg, int64_t index, void *scratch), void *task_arg);

    void *arg;
} rsi_judge_hooks;

typedef struct rsi_judge rsi_judge;

/* It writes to `outcome`, which must outlive it, as must `plan`. NULL when out of memory. */
rsi_judge *rsi_judge_new(const rsi_run_plan *plan, rsi_judge_hooks hooks, rsi_outcome *outcome);
void rsi_judge_free(rsi_judge *judge);

/* Takes the steps up to `last` out of all variants' logs, and judges them. Step 0 is the set-up. It
 * stops early once it is settled. False when out of memory. */
bool rsi_judge_logs(rsi_judge *judge, rsi_rank_log *logs, int log_count, int64_t last);

/* The step judged last, or -1; and its records, which the caller may release early. */
int64_t rsi_judge_last_step(const rsi_judge *judge);
rsi_step_records *rsi_judge_last_records(rsi_judge *judge);

/* Whether more steps could not change the verdict or its explanation. */
bool rsi_judge_is_settled(const rsi_judge *judge);

/* The judgements that need all steps, once the outcome has its count of assertions. */
void rsi_judge_finish(rsi_judge *judge);

/* Whether a reference has recorded an overflow in the step after the last that was judged. It takes
 * that step out of the logs, so nothing can be judged afterwards. */
bool rsi_judge_next_step_overflows(rsi_judge *judge, rsi_rank_log *logs, int log_count);

#endif
