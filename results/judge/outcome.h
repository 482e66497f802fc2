/* What has come of a run: its findings, what was compared, and the verdict. */
#ifndef RSI_OUTCOME_H
#define RSI_OUTCOME_H

#include "checks.h"

enum { RSI_MOST_ERRORS = 24, RSI_MOST_WARNINGS = 8 };

typedef enum { RSI_INCOMPLETE, RSI_PASS, RSI_FAIL, RSI_ERROR, RSI_INTERRUPTED } rsi_verdict;

/* A warning fails only a strict run, and a note none. */
typedef enum { RSI_CERTAIN, RSI_WARNING, RSI_NOTE, RSI_SEVERITIES } rsi_severity;

typedef struct {
    const char *class; /* it outlives the run */
    const char *message;
    const char *variant, *tensor; /* either may be NULL */
    int64_t step;                 /* negative for none */
    rsi_severity severity;
    const char
        *sources; /* JSON: [place, line] for each of the message's; outlives the run; or NULL */
} rsi_finding;

/* Begin with zeros. */
typedef struct {
    rsi_verdict verdict;
    int64_t steps; /* that have been judged */
    uint64_t digest;
    rsi_checks checks;
    int64_t assertions; /* that the ranks have made */
    char note[512];     /* worth knowing, and no finding; each line begins with a line break */
    int finding_count, count_of[RSI_SEVERITIES];
    rsi_finding findings[RSI_MOST_ERRORS + 2 * RSI_MOST_WARNINGS];
    bool out_of_memory; /* a finding was lost */
} rsi_outcome;

/* Keeps a copy of the first few, which are the causes. */
void rsi_outcome_add(rsi_outcome *outcome, const rsi_finding *finding);

/* The first finding that is certain, or else the first warning, or else NULL. */
const rsi_finding *rsi_main_finding(const rsi_outcome *outcome);

/* Sets the verdict from the findings; with `strict`, a warning fails too. */
void rsi_outcome_decide(rsi_outcome *outcome, bool strict);

void rsi_outcome_drop_findings(rsi_outcome *outcome);
void rsi_outcome_clear(rsi_outcome *outcome);

/* As it is stored. */
const char *rsi_verdict_name(rsi_verdict verdict);
const char *rsi_severity_name(rsi_severity severity);

#endif
