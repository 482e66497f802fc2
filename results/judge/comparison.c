#include "comparison.h"

#include <inttypes.h>
#include <stdio.h>

int rsi_pair_index(const rsi_pairs *pairs, int variant, int against)
{
    for (int i = 0; i < pairs->count; i++)
        if (pairs->at[i].variant == variant && pairs->at[i].against == against)
            return i;
    return -1;
}

void rsi_pair_add(rsi_pairs *pairs, int variant, int against, bool stored)
{
    if (rsi_pair_index(pairs, variant, against) >= 0 || pairs->count == RSI_MAX_PAIRS)
        return;
    pairs->at[pairs->count].variant = variant;
    pairs->at[pairs->count].against = against;
    pairs->at[pairs->count++].stored = stored;
}

rsi_distance *rsi_between(rsi_comparison *c, int variant, int against)
{
    return &c->between[rsi_pair_index(c->pairs, variant, against)];
}

bool rsi_overflows(const rsi_comparison *c, int variant)
{
    return c->of[variant].nonfinite && !rsi_name_matches(c->plan->nonfinite_allowed, c->name);
}

rsi_name rsi_name_for(const char *parameter, rsi_record_kind kind)
{
    rsi_name name;
    snprintf(name.text, sizeof name.text, "%s.%s", parameter,
             kind == RSI_GRADIENT ? "grad" : "update");
    return name;
}

void rsi_draft_begin(rsi_draft *draft, const char *class, const rsi_comparison *c, int variant)
{
    *draft = (rsi_draft){.class = class, .variant = variant, .step = c->step};
    snprintf(draft->tensor, sizeof draft->tensor, "%s", c->name);
}

void rsi_draft_file(const rsi_draft *draft, const rsi_run_plan *plan, rsi_outcome *outcome)
{
    rsi_finding finding = {
        .class = draft->class,
        .message = draft->message,
        .variant = draft->variant < 0 ? NULL : plan->variants[draft->variant].name,
        .tensor = *draft->tensor ? draft->tensor : NULL,
        .step = draft->step,
    };
    rsi_outcome_add(outcome, &finding);
}

bool rsi_draft_fault(rsi_draft *draft, const rsi_comparison *c, int variant)
{
    const char *name = c->name;
    const rsi_assembly *assembly = &c->tensor->in[variant];
    int64_t nonfinite = c->of[variant].nonfinite;
    if (assembly->fault == RSI_DRIFT) {
        rsi_draft_begin(draft, "drift", c, variant);
        rsi_draft_append(draft, "replica drift in %s: %s", name, assembly->complaint);
    } else if (assembly->fault) {
        rsi_draft_begin(draft, "gap", c, variant);
        rsi_draft_append(draft, "the pieces of %s do not make a whole: %s", name,
                         assembly->complaint);
    } else if (rsi_overflows(c, variant)) {
        rsi_draft_begin(draft, "nan", c, variant);
        rsi_draft_append(draft, "%s is NaN or infinite in %" PRId64 " of %" PRId64 " elements",
                         name, nonfinite, assembly->whole.count);
    } else {
        return false;
    }
    return true;
}

void rsi_draft_unmatched(rsi_draft *draft, const rsi_comparison *c, const rsi_distance *pair)
{
    const rsi_assembly *a = &c->tensor->in[pair->variant], *b = &c->tensor->in[pair->against];
    const char *a_name = c->plan->variants[pair->variant].name;
    const char *b_name = c->plan->variants[c->plan->variants[pair->against].twin].name;
    rsi_draft_begin(draft, "unmatched", c, pair->variant);
    if (!a->count || !b->count)
        rsi_draft_append(draft, "%s is recorded by %s but not by %s", c->name,
                         a->count ? a_name : b_name, a->count ? b_name : a_name);
    else
        rsi_draft_append(draft, "%s is %s in %s but %s in %s; does it need a placement?", c->name,
                         rsi_dims_text(a->whole.global, a->whole.ndim).text, a_name,
                         rsi_dims_text(b->whole.global, b->whole.ndim).text, b_name);
}
