/* The run plan: which variants run, and by what rules their records are judged. */
#ifndef RSI_PLAN_H
#define RSI_PLAN_H

#include "named_tensor.h"

enum { RSI_MAX_RULES = 64, RSI_PATTERN_SIZE = 128 };

/* What a variant is for. */
typedef enum {
    RSI_PLAIN,  /* as the user declared it */
    RSI_EXACT,  /* in f64 */
    RSI_NUDGED, /* with its inputs moved by one rounding error */
    RSI_EXACT_NUDGED,
    RSI_SHUFFLED, /* under another schedule */
} rsi_role;

typedef struct {
    char name[64];
    rsi_role role;
    int twin; /* the plain variant that this one repeats; for a plain one, itself */
    int ranks;
    rs_dtype dtype;
    double nudge; /* the relative size of the change to its inputs */
} rsi_variant;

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

/* The plain variants come first, from the reference to the subject. Begin with zeros. */
typedef struct {
    int variant_count, rule_count;
    int subject; /* the variant under test */
    rsi_variant variants[RSI_MAX_VARIANTS];
    rsi_rule rules[RSI_MAX_RULES];
    char nonfinite_allowed[RSI_PATTERN_SIZE];
    bool verifying; /* the noise judge judges, and the rules only say which names count */
} rsi_run_plan;

/* Adds a plain variant, which becomes the subject. */
void rsi_plan_add(rsi_run_plan *plan, const char *name, int ranks, rs_dtype dtype);

/* What a front end can do to a variant. */
typedef struct {
    bool in_f64;       /* run it in f64 */
    bool shuffled;     /* run it under another schedule */
    rs_dtype coarsest; /* the type whose rounding the nudges stand for */
} rsi_verify_means;

enum { RSI_REPEATS = 2 }; /* of each nudged or shuffled variant */

/* Adds the twins that the noise judge needs, to a plan with two variants or more. */
void rsi_plan_verify(rsi_run_plan *plan, rsi_verify_means means);

/* Whether its values are stored, and count in the digest. */
bool rsi_is_stored(const rsi_variant *variant);

/* Whether a name fits a shell pattern, with bash's extended forms. */
bool rsi_name_matches(const char *pattern, const char *name);

#endif
