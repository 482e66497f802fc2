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
    int errors = outcome->finding_count - outcome->warning_count;
    /* One place is kept for whatever ends the run. */
    int room = finding->warning ? RSI_MOST_WARNINGS - outcome->warning_count
                                : RSI_MOST_ERRORS - errors - (finding->tensor != NULL);
    if (room <= 0)
        return;
    outcome->warning_count += finding->warning;
    rsi_finding *kept = &outcome->findings[outcome->finding_count++];
    *kept = *finding;
    kept->message = copy_of(outcome, finding->message);
    kept->variant = copy_of(outcome, finding->variant);
    kept->tensor = copy_of(outcome, finding->tensor);
}

const rsi_finding *rsi_main_finding(const rsi_outcome *outcome)
{
    for (int i = 0; i < outcome->finding_count; i++)
        if (!outcome->findings[i].warning)
            return &outcome->findings[i];
    return outcome->finding_count ? &outcome->findings[0] : NULL;
}

void rsi_outcome_decide(rsi_outcome *outcome, bool strict)
{
    const rsi_finding *finding = rsi_main_finding(outcome);
    outcome->verdict = finding && (strict || !finding->warning) ? RSI_FAIL : RSI_PASS;
}

void rsi_outcome_clear(rsi_outcome *outcome)
{
    for (int i = 0; i < outcome->finding_count; i++) {
        free((char *)outcome->findings[i].message);
        free((char *)outcome->findings[i].variant);
        free((char *)outcome->findings[i].tensor);
    }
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
