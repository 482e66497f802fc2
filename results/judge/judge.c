/* The loop: a step's records become named tensors, each is measured, and the method decides. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "arithmetic.h"
#include "method.h"

struct rsi_judge {
    rsi_judging judging;
    const rsi_method *method;
    void *method_state;
    int64_t step;
    rsi_step_records records;
    rsi_comparison comparison;
};

rsi_judge *rsi_judge_new(const rsi_run_plan *plan, rsi_judge_hooks hooks, rsi_outcome *outcome)
{
    rsi_judge *judge = calloc(1, sizeof *judge);
    if (!judge)
        return NULL;
    judge->judging = (rsi_judging){.plan = plan, .hooks = hooks, .outcome = outcome};
    judge->step = -1;
    judge->method = plan->verifying ? &rsi_noise_judge : &rsi_tolerance_judge;
    judge->method_state = judge->method->begin(&judge->judging);
    if (judge->method_state)
        return judge;
    free(judge);
    return NULL;
}

void rsi_judge_free(rsi_judge *judge)
{
    if (!judge)
        return;
    rsi_step_records_clear(&judge->records);
    judge->method->free(judge->method_state);
    free(judge);
}

static rsi_comparison *begin_comparison(rsi_judge *judge, rsi_named_tensor *tensor)
{
    rsi_comparison *c = &judge->comparison;
    c->plan = judge->judging.plan;
    c->pairs = &judge->judging.pairs;
    c->step = judge->step;
    c->tensor = tensor;
    c->compared = false;
    for (int v = 0; v < c->plan->variant_count; v++)
        c->of[v].wants_projection = rsi_is_stored(&c->plan->variants[v]);
    for (int p = 0; p < c->pairs->count; p++) {
        c->between[p] = (rsi_distance){
            .variant = c->pairs->at[p].variant, .against = c->pairs->at[p].against, .wanted = true};
        c->shares[p] = NAN;
    }
    return c;
}

static void extend_digest(uint64_t *digest, const rsi_comparison *c)
{
    const char *name = c->tensor->name;
    for (int v = 0; v < c->plan->variant_count; v++) {
        if (!rsi_readable(&c->tensor->in[v]) || !rsi_is_stored(&c->plan->variants[v]))
            continue;
        uint64_t entry[] = {(uint64_t)c->step, (uint64_t)v, c->of[v].hash,
                            XXH3_64bits(name, strlen(name))};
        *digest = XXH3_64bits_withSeed(entry, sizeof entry, *digest);
    }
}

static bool judge_tensor(void *arg, rsi_named_tensor *tensor)
{
    rsi_judge *judge = arg;
    rsi_comparison *c = begin_comparison(judge, tensor);
    if (judge->method->ask)
        judge->method->ask(judge->method_state, c);
    if (!rsi_measure(tensor, c->of, c->between, c->pairs->count) ||
        !judge->method->judge(judge->method_state, c))
        return false;

    rsi_outcome *outcome = judge->judging.outcome;
    rsi_tally *tally = &outcome->tallies[tensor->kind];
    *(c->compared ? &tally->compared : &tally->skipped) += 1;
    extend_digest(&outcome->digest, c);
    if (judge->judging.hooks.compared)
        judge->judging.hooks.compared(judge->judging.hooks.arg, c);
    return !outcome->out_of_memory;
}

bool rsi_judge_logs(rsi_judge *judge, rsi_rank_log *logs, int log_count, int64_t last)
{
    while (judge->step < last && !rsi_judge_is_settled(judge)) {
        judge->judging.outcome->steps = ++judge->step;
        if (!rsi_take_step(&judge->records, logs, log_count, judge->step) ||
            !rsi_visit_named_tensors(&judge->records, judge->judging.plan->variant_count,
                                     judge_tensor, judge))
            return false;
    }
    return true;
}

int64_t rsi_judge_last_step(const rsi_judge *judge)
{
    return judge->step;
}

rsi_step_records *rsi_judge_last_records(rsi_judge *judge)
{
    return &judge->records;
}

bool rsi_judge_is_settled(const rsi_judge *judge)
{
    return judge->method->is_settled && judge->method->is_settled(judge->method_state);
}

/* A variant that runs alone has nothing to be compared with, but its records are still checked. */
static bool looked_at_anything(const rsi_judging *judging)
{
    bool alone = judging->plan->variant_count == 1;
    for (int kind = 0; kind < RSI_RECORD_KINDS; kind++) {
        const rsi_tally *tally = &judging->outcome->tallies[kind];
        if (tally->compared || (alone && tally->skipped))
            return true;
    }
    return false;
}

void rsi_judge_finish(rsi_judge *judge, int64_t assertions)
{
    rsi_outcome *outcome = judge->judging.outcome;
    judge->method->finish(judge->method_state);
    if (outcome->finding_count == 0 && !assertions && !looked_at_anything(&judge->judging))
        rsi_outcome_add(outcome, &(rsi_finding){.class = "empty",
                                                .message = "nothing was compared or checked",
                                                .step = -1});
}
