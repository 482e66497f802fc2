/* A comparison: one named tensor at one step, measured in each variant and between pairs. */
#ifndef RSI_COMPARISON_H
#define RSI_COMPARISON_H

#include "measure.h"
#include "outcome.h"
#include "plan.h"

enum { RSI_MAX_PAIRS = 64, RSI_NAME_SIZE = 288, RSI_MESSAGE_SIZE = 2048 };

/* The pairs of variants that a run compares. */
typedef struct {
    int count;
    struct {
        int variant, against;
        bool stored;
    } at[RSI_MAX_PAIRS];
} rsi_pairs;

/* Adds it if it is new and there is room. */
void rsi_pair_add(rsi_pairs *pairs, int variant, int against, bool stored);

/* -1 if there is no such pair. */
int rsi_pair_index(const rsi_pairs *pairs, int variant, int against);

typedef struct {
    const rsi_run_plan *plan;
    const rsi_pairs *pairs;
    int64_t step;
    rsi_named_tensor *tensor;
    char name[RSI_NAME_SIZE];        /* the tensor's; at an update, with ".grad" or ".update" */
    bool governed_by[RSI_MAX_RULES]; /* the tolerance judge's */
    rsi_summary of[RSI_MAX_VARIANTS];
    rsi_distance between[RSI_MAX_PAIRS];

    /* What the judge made of it */
    double shares[RSI_MAX_PAIRS]; /* the part of its bound that each pair used, or NaN */
    rsi_check check;
    rsi_check implied_update; /* of weights that no optimizer showed, if it was judged from them */
} rsi_comparison;

/* The pair must be one of the comparison's. */
rsi_distance *rsi_between(rsi_comparison *c, int variant, int against);

/* Whether the variant has a NaN or an infinity that the plan does not allow. */
bool rsi_overflows(const rsi_comparison *c, int variant);

/* The name under which a parameter's gradient or update is known. */
typedef struct {
    char text[RSI_NAME_SIZE];
} rsi_name;
rsi_name rsi_name_for(const char *parameter, rsi_record_kind kind);

/* A finding while it is being written, or held back. */
typedef struct {
    const char *class; /* NULL for none */
    int variant;       /* negative for none, as is the step */
    int64_t step;
    char tensor[RSI_NAME_SIZE];
    char message[RSI_MESSAGE_SIZE];
} rsi_draft;

/* Begins a draft on the comparison's tensor; rsi_draft_append adds to its message. */
void rsi_draft_begin(rsi_draft *draft, const char *class, const rsi_comparison *c, int variant);
#define rsi_draft_append(draft, ...) rsi_append((draft)->message, RSI_MESSAGE_SIZE, __VA_ARGS__)

/* Makes it a finding. */
void rsi_draft_file(const rsi_draft *draft, const rsi_run_plan *plan, rsi_outcome *outcome);

/* A fault that needs no second variant: records that do not fit, drift, NaN. False if none. */
bool rsi_draft_fault(rsi_draft *draft, const rsi_comparison *c, int variant);

/* Why a pair has no distance: one side lacks the name, or the shapes differ. */
void rsi_draft_unmatched(rsi_draft *draft, const rsi_comparison *c, const rsi_distance *pair);

#endif
