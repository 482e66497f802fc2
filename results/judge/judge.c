/* The loop: a step's records become named tensors, each is measured, and the method decides. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "method.h"

struct rsi_judge {
    rsi_judging judging;
    const rsi_method *method;
    void *method_state;
    rsi_comparison comparison;
};

rsi_judge *rsi_judge_new(const rsi_run_plan *plan, rsi_judge_hooks hooks, rsi_outcome *outcome)
{
    rsi_judge *judge = calloc(1, sizeof *judge);
    if (!judge)
        return NULL;
    judge->judging = (rsi_judging){.plan = plan, .hooks = hooks, .outcome = outcome, .step = -1};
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
    rsi_step_records_clear(&judge->judging.records);
    judge->method->free(judge->method_state);
    free(judge);
}

static rsi_comparison *begin_comparison(rsi_judge *judge, rsi_named_tensor *tensor)
{
    bool at_update = tensor->origin == RSI_AT_UPDATE;
    rsi_comparison *c = &judge->comparison;
    c->plan = judge->judging.plan;
    c->pairs = &judge->judging.pairs;
    c->step = judge->judging.step;
    c->tensor = tensor;
    snprintf(c->name, sizeof c->name, "%s",
             at_update ? rsi_name_for(tensor->name, tensor->kind).text : tensor->name);
    c->check = c->implied_update = (rsi_check){0};
    for (int v = 0; v < c->plan->variant_count; v++)
        c->of[v].wants_projection = !at_update && rsi_is_stored(&c->plan->variants[v]);
    for (int p = 0; p < c->pairs->count; p++) {
        c->between[p] = (rsi_distance){
            .variant = c->pairs->at[p].variant, .against = c->pairs->at[p].against, .wanted = true};
        c->shares[p] = NAN;
    }
    return c;
}

static void extend_digest(uint64_t *digest, const rsi_comparison *c)
{
    for (int v = 0; v < c->plan->variant_count; v++) {
        if (!rsi_readable(&c->tensor->in[v]) || !rsi_is_stored(&c->plan->variants[v]))
            continue;
        uint64_t entry[] = {(uint64_t)c->step, (uint64_t)v, c->of[v].hash,
                            XXH3_64bits(c->name, strlen(c->name))};
        *digest = XXH3_64bits_withSeed(entry, sizeof entry, *digest);
    }
}

static bool note_checks(rsi_judging *judging, const rsi_comparison *c)
{
    rsi_checks *checks = &judging->outcome->checks;
    judging->could_have_failed |= c->check.coverage >= RSI_NOT_HELD;
    return rsi_checks_add(checks, c->name, c->tensor->kind, c->check) &&
           (!c->implied_update.coverage ||
            rsi_checks_add(checks, rsi_name_for(c->name, RSI_UPDATE).text, RSI_UPDATE,
                           c->implied_update));
}

static bool judge_tensor(void *arg, rsi_named_tensor *tensor)
{
    rsi_judge *judge = arg;
    rsi_judging *judging = &judge->judging;
    rsi_comparison *c = begin_comparison(judge, tensor);
    if (judge->method->ask)
        judge->method->ask(judge->method_state, c);
    if (!rsi_measure(tensor, c->of, c->between, c->pairs->count) ||
        !judge->method->judge(judge->method_state, c) || !note_checks(judging, c))
        return false;

    if (tensor->origin != RSI_AT_UPDATE) {
        extend_digest(&judging->outcome->digest, c);
        if (judging->hooks.compared)
            judging->hooks.compared(judging->hooks.arg, c);
    }
    return !judging->outcome->out_of_memory;
}

static bool judge_step(rsi_judge *judge)
{
    rsi_judging *judging = &judge->judging;
    const rsi_method *method = judge->method;
    judging->gradient_size = -1;
    for (int64_t i = 0; i < judging->records.count; i++)
        judging->running[judging->records.at[i]->variant] = true;

    if ((method->begin_step && !method->begin_step(judge->method_state)) ||
        !rsi_visit_named_tensors(&judging->records, judging->plan->variant_count, judge_tensor,
                                 judge))
        return false;
    if (method->end_step)
        method->end_step(judge->method_state);
    rsi_checks_end_step(&judging->outcome->checks, judging->step);
    return true;
}

bool rsi_judge_logs(rsi_judge *judge, rsi_rank_log *logs, int log_count, int64_t last)
{
    rsi_judging *judging = &judge->judging;
    while (judging->step < last && !rsi_judge_is_settled(judge)) {
        judging->outcome->steps = ++judging->step;
        if (!rsi_take_step(&judging->records, logs, log_count, judging->step) || !judge_step(judge))
            return false;
    }
    return true;
}

int64_t rsi_judge_last_step(const rsi_judge *judge)
{
    return judge->judging.step;
}

rsi_step_records *rsi_judge_last_records(rsi_judge *judge)
{
    return &judge->judging.records;
}

bool rsi_judge_is_settled(const rsi_judge *judge)
{
    return judge->method->is_settled && judge->method->is_settled(judge->method_state);
}

/* A variant that runs alone has nothing to be compared with, but its records are still checked. */
static bool may_pass(const rsi_judging *judging)
{
    const rsi_run_plan *plan = judging->plan;
    bool alone = plan->variant_count == 1;
    return judging->could_have_failed || judging->outcome->assertions ||
           (alone && (plan->is_script || judging->running[0]));
}

void rsi_judge_finish(rsi_judge *judge)
{
    rsi_outcome *outcome = judge->judging.outcome;
    judge->method->finish(judge->method_state);
    if (outcome->finding_count == 0 && !may_pass(&judge->judging))
        rsi_outcome_add(outcome, &(rsi_finding){.class = "empty",
                                                .message = "nothing was compared or checked",
                                                .step = -1});
}

bool rsi_judge_next_step_overflows(rsi_judge *judge, rsi_rank_log *logs, int log_count)
{
    rsi_judging *judging = &judge->judging;
    const rsi_run_plan *plan = judging->plan;
    rsi_take_step(&judging->records, logs, log_count, judging->step + 1);
    for (int64_t i = 0; i < judging->records.count; i++) {
        const rsi_record *record = judging->records.at[i];
        if (plan->variants[record->variant].twin == 0 && isinf(rsi_largest_element(record)) &&
            record->origin != RSI_AUTOMATIC_OUTPUT &&
            !rsi_name_matches(plan->nonfinite_allowed, record->name))
            return true;
    }
    return false;
}
