/* The account of one run: it takes each step's pieces, judges them, and writes what it finds. */
#ifndef RSI_LEDGER_H
#define RSI_LEDGER_H

#include "measure.h"
#include "writer.h"

enum { RSI_MAX_RULES = 64, RSI_PATTERN_SIZE = 128 };

/* What verify uses a variant for. The first variant of a run is its reference. */
typedef enum {
    RSI_PLAIN,  /* as the scenario declares it */
    RSI_EXACT,  /* in f64 */
    RSI_NUDGED, /* with its inputs moved by one rounding error */
    RSI_EXACT_NUDGED,
    RSI_SHUFFLED, /* under another schedule */
} rsi_role;

typedef struct {
    char name[64];
    rsi_role role;
    int twin; /* the plain variant that this one repeats */
    int ranks;
    rs_dtype dtype;
    double nudge; /* the relative size of the change to its inputs */
} rsi_variant_info;

typedef enum {
    RSI_BY_SCALE,   /* the largest error against the largest magnitude so far */
    RSI_BY_ELEMENT, /* each error against its own element */
    RSI_BY_MEAN,    /* as by scale, for the mean over all steps */
    RSI_BY_L0,      /* against a benchmark variant's error, both from a golden one */
    RSI_BY_L1,
} rsi_criterion;

typedef struct {
    int variant, against, benchmark;
    char pattern[RSI_PATTERN_SIZE];
    rsi_criterion criterion;
    double rtol, atol;
    int64_t from_step; /* it applies from this step on */
} rsi_rule;

typedef struct {
    int variant_count, rule_count;
    int subject; /* the variant under test: the last plain one */
    rsi_variant_info variants[RSI_MAX_VARIANTS];
    rsi_rule rules[RSI_MAX_RULES];
    char nonfinite_allowed[RSI_PATTERN_SIZE];
    bool verifying; /* the rules then only say which names count, and the referee judges */

    /* The name of a group of this many ranks in the variant, or NULL. */
    const char *(*group_of_size)(void *arg, int variant, int size);
    void *arg;
} rsi_terms;

typedef struct rsi_ledger rsi_ledger;

/* `terms` and `writer` must outlive it. NULL when out of memory. */
rsi_ledger *rsi_ledger_new(const rsi_terms *terms, rsi_writer *writer);
void rsi_ledger_free(rsi_ledger *ledger);

/* Takes all variants' pieces of one step, and reorders them. False when out of memory. */
bool rsi_ledger_step(rsi_ledger *ledger, int64_t step, const rsi_piece **pieces, int64_t count);

/* Whether more steps could not change the verdict or its explanation. */
bool rsi_ledger_settled(const rsi_ledger *ledger);

/* The judgements that need all steps. `checks` counts the assertions that ranks have made. */
void rsi_ledger_close(rsi_ledger *ledger, int64_t checks);

uint64_t rsi_ledger_digest(const rsi_ledger *ledger);

/* Calls `visit` with each tensor, not scalar, that a variant asked to record among `pieces`. */
bool rsi_visit_tensors(const rsi_piece **pieces, int64_t count, int variant,
                       void (*visit)(void *arg, const char *name, rsi_assembly *assembly),
                       void *arg);

#endif
