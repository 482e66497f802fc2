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

void rsi_draft_begin(rsi_draft *report, const char *class, const rsi_comparison *c, int variant)
{
    *report = (rsi_draft){.class = class, .variant = variant, .step = c->step};
    snprintf(report->tensor, sizeof report->tensor, "%s", c->tensor->name);
}

void rsi_draft_file(const rsi_draft *report, const rsi_run_plan *plan, rsi_outcome *outcome)
{
    rsi_finding finding = {
        .class = report->class,
        .message = report->message,
        .variant = report->variant < 0 ? NULL : plan->variants[report->variant].name,
        .tensor = *report->tensor ? report->tensor : NULL,
        .step = report->step,
    };
    rsi_outcome_add(outcome, &finding);
}

bool rsi_draft_fault(rsi_draft *report, const rsi_comparison *c, int variant)
{
    const char *name = c->tensor->name;
    const rsi_assembly *assembly = &c->tensor->in[variant];
    int64_t nonfinite = c->of[variant].nonfinite;
    if (assembly->fault == RSI_DRIFT) {
        rsi_draft_begin(report, "drift", c, variant);
        rsi_draft_append(report, "replica drift in %s: %s", name, assembly->complaint);
    } else if (assembly->fault) {
        rsi_draft_begin(report, "gap", c, variant);
        rsi_draft_append(report, "the pieces of %s do not make a whole: %s", name,
                         assembly->complaint);
    } else if (nonfinite && !rsi_name_matches(c->plan->nonfinite_allowed, name)) {
        rsi_draft_begin(report, "nan", c, variant);
        rsi_draft_append(report, "%s is NaN or infinite in %" PRId64 " of %" PRId64 " elements",
                         name, nonfinite, assembly->whole.count);
    } else {
        return false;
    }
    return true;
}

void rsi_draft_unmatched(rsi_draft *report, const rsi_comparison *c, const rsi_distance *pair)
{
    const rsi_assembly *a = &c->tensor->in[pair->variant], *b = &c->tensor->in[pair->against];
    const char *a_name = c->plan->variants[pair->variant].name;
    const char *b_name = c->plan->variants[pair->against].name;
    rsi_draft_begin(report, "unmatched", c, pair->variant);
    if (!a->count || !b->count)
        rsi_draft_append(report, "%s is recorded by %s but not by %s", c->tensor->name,
                         a->count ? a_name : b_name, a->count ? b_name : a_name);
    else
        rsi_draft_append(report, "%s is %s in %s but %s in %s; does it need a placement?",
                         c->tensor->name, rsi_dims_text(a->whole.global, a->whole.ndim).text,
                         a_name, rsi_dims_text(b->whole.global, b->whole.ndim).text, b_name);
}
