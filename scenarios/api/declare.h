/* A scenario as it has declared itself, with the present values of its options. */
#ifndef RSI_DECLARE_H
#define RSI_DECLARE_H

#include <ranksim/scenario.h>

#include "options.h"
#include "plan.h"

enum { RSI_MAX_DECLARED = 6 };

typedef struct {
    const char *name, *settings;
    void (*body)(rs_rank *r);
} rsi_declared_variant;

typedef struct {
    const char *variant, *against, *benchmark;
    rsi_rule rule;
} rsi_declared_rule;

/* Holds no resources, so it can be copied. */
struct rs_scenario {
    char name[64];
    const char *summary;
    rsi_options options, defaults;
    rsi_problem problem; /* a mistake in the declaration */
    int variant_count, rule_count;
    rsi_declared_variant variants[RSI_MAX_DECLARED];
    rsi_declared_rule rules[RSI_MAX_RULES];
    const char *nonfinite_allowed;
    const char *low_precision;
    rs_dtype low_dtype; /* f64 unless declared */
    const char *config_keys;
    const char *model_options; /* NULL unless it has checkpoints */
    void (*prepare)(rs_scenario *s, rs_rank *r);
};

/* The options that every scenario has, by their place among its options. */
enum { RSI_STEPS_OPTION, RSI_SEED_OPTION, RSI_DTYPE_OPTION, RSI_LOAD_OPTION };

/* The name as users type it. */
rsi_phrase rsi_scenario_name(const rs_scenario_entry *entry);

/* For free(); NULL after a problem. */
rs_scenario *rsi_declare(const rs_scenario_entry *entry, rsi_problem *problem);

#endif
