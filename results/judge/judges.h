/* What the ledger shares with its two judges: rules.c for `run` and referee.c for `verify`. */
#ifndef RSI_JUDGES_H
#define RSI_JUDGES_H

#include "ledger.h"

/* What is remembered of one name from step to step. */
typedef struct rsi_track {
    const char *name;
    struct rsi_track *next;
    bool reported;
    int64_t steps_seen, last_step;
    double noise, exact_noise, largest_l2; /* the referee's, each the most so far */
    double sketch;                         /* of the last exact reference, for rsi_describe_error */
    bool *unsure; /* of a gradient: the elements that rounding has ever swayed; or NULL */
    int64_t unsure_count;
    int series[RSI_MAX_VARIANTS];   /* 0 until first stored */
    double scale[RSI_MAX_VARIANTS]; /* the largest magnitude so far */
    struct {
        int series;
        int64_t steps;
        double error_sum;
    } pairs[];
} rsi_track;

typedef struct {
    int variant, against;
    bool stored;
} rsi_pair;

typedef struct {
    const char *class; /* NULL if there is none */
    char message[2048];
    int variant;
    int64_t step;
    const char *tensor;
} rsi_verdict;

struct rsi_ledger {
    const rsi_terms *terms;
    rsi_writer *writer;
    int pair_count;
    rsi_pair pairs[RSI_MAX_PAIRS];
    void *track_tree;
    rsi_track *tracks, **last_track;
    bool rule_used[RSI_MAX_RULES], rule_governs[RSI_MAX_RULES]; /* ever; for this sighting */
    int64_t compared;
    uint64_t digest;
    rsi_window *windows;
    rsi_sighting sighting;

    /* The referee's */
    rsi_verdict wrong, lead, imprecise; /* a lead is a module output that differs in this step */
    double slack, next_slack; /* by how many bounds Adam has parted the weights; see unsure.c */
};

/* The pair's number, added if new; -1 if there is no room. */
int rsi_pair_of(rsi_ledger *ledger, int variant, int against, bool stored);

/* NULL if the name has not been seen. */
rsi_track *rsi_find_track(const rsi_ledger *ledger, const char *name);

/* A fault that needs no comparison: pieces that do not fit, drift, NaN. False if there is none. */
bool rsi_find_fault(const rsi_ledger *ledger, const rsi_sighting *sighting, int variant,
                    rsi_verdict *verdict);

/* Why a pair has no distance: one side lacks the name, or the shapes differ. */
void rsi_explain_unmatched(const rsi_ledger *ledger, const rsi_sighting *sighting,
                           const rsi_distance *pair, rsi_verdict *verdict);

void rsi_report_verdict(rsi_ledger *ledger, const rsi_verdict *verdict);

/* Each judge lists its pairs, says which it wants for a name, and judges what was measured, giving
 * the share of each pair's bound that was used. */
void rsi_rules_plan(rsi_ledger *ledger);
void rsi_rules_ask(rsi_ledger *ledger, rsi_sighting *sighting);
void rsi_rules_judge(rsi_ledger *ledger, rsi_track *track, const rsi_sighting *sighting,
                     double *shares);
void rsi_rules_close(rsi_ledger *ledger);

void rsi_referee_plan(rsi_ledger *ledger);
void rsi_referee_begin_step(rsi_ledger *ledger);
/* False when out of memory. */
bool rsi_referee_judge(rsi_ledger *ledger, rsi_track *track, rsi_sighting *sighting,
                       double *shares);
void rsi_referee_close(rsi_ledger *ledger);

/* unsure.c */

/* Notes the elements whose error is above `share` of their value. False when out of memory. */
bool rsi_note_unsure(rsi_track *gradient, rsi_assembly *found, rsi_assembly *expected,
                     double share);

/* The norm of a parameter's error, without the elements noted in its gradient. */
double rsi_sure_error(const rsi_track *gradient, rsi_assembly *found, rsi_assembly *expected);

/* pattern.c */

/* A fixed random projection: equal for equal tensors, and linear. */
double rsi_sketch(rsi_assembly *assembly);

/* Appends where `pair`'s variant differs by more than `allowed` in norm, and the pattern if there
 * is one. */
void rsi_describe_error(const rsi_ledger *ledger, const rsi_track *track, rsi_sighting *sighting,
                        const rsi_distance *pair, double allowed, char *message, size_t size);

#endif
