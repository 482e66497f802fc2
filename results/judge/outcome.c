#include "outcome.h"

#include <stdlib.h>
#include <string.h>

static const char *copy_of(rsi_outcome *outcome, const char *text)
{
    char *copy = text ? strdup(text) : NULL;
    outcome->out_of_memory |= text && !copy;
    return copy;
}

void rsi_outcome_add(rsi_outcome *outcome, const rsi_finding *finding)
{
    /* One place is kept for whatever ends the run. */
    int most = finding->severity ? RSI_MOST_WARNINGS : RSI_MOST_ERRORS - (finding->tensor != NULL);
    if (outcome->count_of[finding->severity] >= most)
        return;
    outcome->count_of[finding->severity]++;
    rsi_finding *kept = &outcome->findings[outcome->finding_count++];
    *kept = *finding;
    kept->message = copy_of(outcome, finding->message);
    kept->variant = copy_of(outcome, finding->variant);
    kept->tensor = copy_of(outcome, finding->tensor);
}

const rsi_finding *rsi_main_finding(const rsi_outcome *outcome)
{
    rsi_severity gravest = outcome->count_of[RSI_CERTAIN] ? RSI_CERTAIN : RSI_WARNING;
    for (int i = 0; i < outcome->finding_count; i++)
        if (outcome->findings[i].severity == gravest)
            return &outcome->findings[i];
    return NULL;
}

void rsi_outcome_decide(rsi_outcome *outcome, bool strict)
{
    const rsi_finding *finding = rsi_main_finding(outcome);
    outcome->verdict =
        finding && (strict || finding->severity == RSI_CERTAIN) ? RSI_FAIL : RSI_PASS;
}

void rsi_outcome_drop_findings(rsi_outcome *outcome)
{
    for (int i = 0; i < outcome->finding_count; i++) {
        free((char *)outcome->findings[i].message);
        free((char *)outcome->findings[i].variant);
        free((char *)outcome->findings[i].tensor);
    }
    outcome->finding_count = 0;
    memset(outcome->count_of, 0, sizeof outcome->count_of);
}

void rsi_outcome_clear(rsi_outcome *outcome)
{
    rsi_outcome_drop_findings(outcome);
    rsi_checks_clear(&outcome->checks);
    *outcome = (rsi_outcome){0};
}

const char *rsi_verdict_name(rsi_verdict verdict)
{
    static const char *const names[] = {[RSI_INCOMPLETE] = "incomplete",
                                        [RSI_PASS] = "pass",
                                        [RSI_FAIL] = "fail",
                                        [RSI_ERROR] = "error",
                                        [RSI_INTERRUPTED] = "interrupted"};
    return names[verdict];
}

const char *rsi_severity_name(rsi_severity severity)
{
    static const char *const names[] = {"error", "warning", "note"};
    return names[severity];
}
