/* The loop: a step's records become named tensors, each is measured, and the method decides.
 * Measuring takes the time, so it goes on side by side. The decisions keep their order. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "arithmetic.h"
#include "method.h"
#include "vectorize.h"

enum { MOST_AT_ONCE = 128, WORTH_SHARING = 1 << 18 /* elements */ };

typedef struct {
    rsi_named_tensor tensor;
    rsi_comparison comparison;
} slot;

struct rsi_judge {
    rsi_judging judging;
    const rsi_method *method;
    void *method_state;
    void *room; /* to measure in, on this thread */
    slot slots[MOST_AT_ONCE];
};

rsi_judge *rsi_judge_new(const rsi_run_plan *plan, rsi_judge_hooks hooks, rsi_outcome *outcome)
{
    rsi_judge *judge = calloc(1, sizeof *judge);
    if (!judge)
        return NULL;
    judge->judging = (rsi_judging){.plan = plan, .hooks = hooks, .outcome = outcome, .step = -1};
    judge->method = plan->verifying ? &rsi_noise_judge : &rsi_tolerance_judge;
    judge->room = aligned_alloc(RSI_CACHE_LINE, (size_t)rsi_measuring_bytes(plan->variant_count));
    judge->method_state = judge->room ? judge->method->begin(&judge->judging) : NULL;
    if (judge->method_state)
        return judge;
    free(judge->room);
    free(judge);
    return NULL;
}

void rsi_judge_free(rsi_judge *judge)
{
    if (!judge)
        return;
    rsi_step_records_clear(&judge->judging.records);
    judge->method->free(judge->method_state);
    free(judge->room);
    free(judge);
}

static void begin_comparison(rsi_judge *judge, rsi_comparison *c, rsi_named_tensor *tensor)
{
    bool at_update = tensor->origin == RSI_AT_UPDATE;
    c->plan = judge->judging.plan;
    c->pairs = &judge->judging.pairs;
    c->step = judge->judging.step;
    c->tensor = tensor;
    snprintf(c->name, sizeof c->name, "%s",
             at_update ? rsi_name_for(tensor->name, tensor->kind).text : tensor->name);
    c->check = c->implied_update = (rsi_check){0};
    for (int v = 0; v < c->plan->variant_count; v++) {
        c->of[v].wants_hash = !at_update && c->plan->variants[v].role != RSI_FOLLOWER;
        c->of[v].wants_projection = !at_update && rsi_is_stored(&c->plan->variants[v]);
    }
    for (int p = 0; p < c->pairs->count; p++) {
        int variant = c->pairs->at[p].variant, against = c->pairs->at[p].against;
        c->between[p] =
            (rsi_distance){.variant = variant,
                           .against = against,
                           .wanted = true,
                           .wants_survey = tensor->kind == RSI_UPDATE &&
                                           c->plan->variants[against].leader == variant};
        c->shares[p] = NAN;
    }
    if (judge->method->ask)
        judge->method->ask(judge->method_state, c);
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

static bool decide(rsi_judge *judge, rsi_comparison *c)
{
    rsi_judging *judging = &judge->judging;
    if (!judge->method->judge(judge->method_state, c) || !note_checks(judging, c))
        return false;

    if (c->tensor->origin != RSI_AT_UPDATE) {
        extend_digest(&judging->outcome->digest, c);
        if (judging->hooks.compared)
            judging->hooks.compared(judging->hooks.arg, c);
    }
    return !judging->outcome->out_of_memory;
}

static void measure_slot(void *slots, int64_t index, void *room)
{
    rsi_comparison *c = &((slot *)slots)[index].comparison;
    rsi_measure(c->tensor, c->of, c->between, c->pairs->count, room);
}

static bool judge_together(rsi_judge *judge, const rsi_names *names, int64_t first, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        slot *s = &judge->slots[i];
        rsi_tensor_named(names, first + i, &s->tensor);
        begin_comparison(judge, &s->comparison, &s->tensor);
    }
    const rsi_judge_hooks *hooks = &judge->judging.hooks;
    if (count == 1)
        measure_slot(judge->slots, 0, judge->room);
    else if (!hooks->share(hooks->arg, count, rsi_measuring_bytes(names->variant_count),
                           measure_slot, judge->slots))
        return false;
    for (int64_t i = 0; i < count; i++)
        if (!decide(judge, &judge->slots[i].comparison))
            return false;
    return true;
}

static bool is_worth_sharing(const rsi_step_records *records)
{
    int64_t elements = 0;
    for (int64_t i = 0; i < records->count && elements < WORTH_SHARING; i++)
        elements += records->at[i]->region.count;
    return elements >= WORTH_SHARING;
}

static bool judge_tensors(rsi_judge *judge)
{
    rsi_judging *judging = &judge->judging;
    int64_t at_once =
        judging->hooks.share && is_worth_sharing(&judging->records) ? MOST_AT_ONCE : 1;
    rsi_names names;
    bool fine = rsi_list_names(&names, &judging->records, judging->plan->variant_count);
    for (int64_t first = 0; fine && first < names.count; first += at_once)
        fine = judge_together(judge, &names, first, rsi_min(at_once, names.count - first));
    rsi_names_free(&names);
    return fine;
}

static bool judge_step(rsi_judge *judge)
{
    rsi_judging *judging = &judge->judging;
    const rsi_method *method = judge->method;
    judging->gradient_size = -1;
    for (int64_t i = 0; i < judging->records.count; i++)
        judging->running[judging->records.at[i]->variant] = true;

    if ((method->begin_step && !method->begin_step(judge->method_state)) || !judge_tensors(judge))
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
