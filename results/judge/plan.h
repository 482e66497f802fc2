/* The run plan: which variants run, and by what rules their records are judged.
 *
 * Two correct runs of training part: Adam and ReLU turn a rounding error into a real difference,
 * and later steps amplify it. No bound on that is both safe and sharp. So the plan adds a
 * *follower*: the reference once more, which at each update takes its *leader's* gradient, and
 * afterwards its weights.
 *
 *     leader     w0 --> g1 --------> w1 ------> g2 --------> w2
 *                       :  \         :  \       :  \         :
 *     follower   w0 --> g1' `------> w1' `----> g2' `------> w2'
 *
 * Each gradient is then compared from the same weights, and each update from the same gradient, so
 * step 1,000 is judged as sharply as step 1. The follower's optimizer keeps its own state. */
#ifndef RSI_PLAN_H
#define RSI_PLAN_H

#include "name_match.h"
#include "named_tensor.h"

enum { RSI_MAX_RULES = 64, RSI_PATTERN_SIZE = 128 };

/* What a variant is for. */
typedef enum {
    RSI_PLAIN,  /* as the user declared it */
    RSI_EXACT,  /* in f64 */
    RSI_NUDGED, /* with its inputs moved by one rounding error */
    RSI_EXACT_NUDGED,
    RSI_SHUFFLED, /* under another schedule */
    RSI_FOLLOWER, /* it runs only once its leader has made an update */
} rsi_role;

typedef struct {
    char name[64];
    rsi_role role;
    int twin; /* the plain variant that this one repeats; for a plain one, itself */
    int ranks;
    rs_dtype dtype;
    double nudge; /* the relative size of the change to its inputs */
    /* The nudge is made this many times as large, and its effect is divided by as much. */
    double nudge_gain;
    uint64_t nudge_seed;
    int leader;         /* whose updates it follows, as nudged twins may too; 0 for none */
    bool shows_updates; /* it makes the records of RSI_AT_UPDATE */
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
    bool same_weights; /* against the follower, once there is one */
} rsi_rule;

/* The plain variants come first, from the reference to the subject. Begin with zeros. */
typedef struct {
    int variant_count, rule_count;
    int subject; /* the variant under test */
    rsi_variant variants[RSI_MAX_VARIANTS];
    rsi_rule rules[RSI_MAX_RULES];
    char nonfinite_allowed[RSI_PATTERN_SIZE];
    bool verifying; /* the noise judge judges, and the rules only say which names count */
    /* Of a script: its user has asked for the automatic records of parameters, its optimizer need
     * not round alike on all ranks, and without a reference the bus's checks alone may pass it. */
    bool is_script;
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

/* Adds the followers that the tolerance judge needs, once the plan has its rules. */
void rsi_plan_follow(rsi_run_plan *plan);

/* A script shows its dtypes only as it runs: this sizes the nudges for `dtype`, if that is the
 * coarsest so far. */
void rsi_plan_rounds_to(rsi_run_plan *plan, rs_dtype dtype);

/* A plain variant's run in f64 if it has one, or else itself. */
int rsi_finest(const rsi_run_plan *plan, int plain);

/* 0 if it has none. */
int rsi_follower_of(const rsi_run_plan *plan, int leader);

/* Whether its values are stored, and count in the digest. */
bool rsi_is_stored(const rsi_variant *variant);

#endif
