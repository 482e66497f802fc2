/* Scenarios: named variants of one computation, and how their records are compared.
 *
 * A scenario file declares its parameters and variants under RS_SCENARIO. A variant is a function
 * that every rank of a world runs. The first variant is the reference and should use plain layers.
 * The last is the one under test, which --no-reference runs alone and --save writes.
 *
 * Strings given to the declaring functions must outlive the run; literals do. A mistake in a
 * declaration is reported when the scenario is used. */
#ifndef RANKSIM_SCENARIO_H
#define RANKSIM_SCENARIO_H

#include <ranksim/module.h>

typedef struct rs_scenario rs_scenario;

/* ---- Declaring parameters, which become command-line options. Each has a default and a line of
 * help. A `settings` string is "name=value name=value", with values as on the command line. ---- */

RS_API void rs_param_int(rs_scenario *s, const char *name, int64_t value, const char *help);
RS_API void rs_param_real(rs_scenario *s, const char *name, double value, const char *help);
RS_API void rs_param_switch(rs_scenario *s, const char *name, bool value, const char *help);

/* `value` is such as "1x8x128". */
RS_API void rs_param_shape(rs_scenario *s, const char *name, const char *value, const char *help);

/* `choices` is such as "ddp|fsdp"; the first is the default. */
RS_API void rs_param_choice(rs_scenario *s, const char *name, const char *choices,
                            const char *help);

/* A file to read, if the user names one. */
RS_API void rs_param_file(rs_scenario *s, const char *name, const char *help);

/* Changes defaults, such as "ranks=8 steps=100 dtype=bf16". */
RS_API void rs_defaults(rs_scenario *s, const char *settings);

/* What is legal, such as "batch=1.. dropout=0..0.9"; for a shape, of each entry. Without this,
 * numbers and sizes are at least 0. */
RS_API void rs_limits(rs_scenario *s, const char *settings);

/* What fuzz draws from, such as "batch=1..6 lr=0.1|0.01 shape=1..2x3x4..9". It tries every switch
 * and choice, ranks and steps anyway, and skips what the prepare function refuses; without one,
 * what a variant refuses before its first step. */
RS_API void rs_fuzz_ranges(rs_scenario *s, const char *settings);

/* What the keys of a config.json mean, where --load names a model that Transformers saved. With
 * "hidden_size=--hidden" a key sets an option, or must agree if the user gave that, and with
 * "model_type=llama|mixtral" it must have one of those values. A key that is absent or null is
 * ignored, and "a.b" is the key b within a. */
RS_API void rs_config_keys(rs_scenario *s, const char *keys);

/* ---- Declaring variants and comparisons ---- */

/* Its world has --ranks ranks unless `settings` has "ranks=N". Other settings override the options
 * that the variant sees. There are at most 6 variants. */
RS_API void rs_variant(rs_scenario *s, const char *name, void (*body)(rs_rank *r),
                       const char *settings);

/* Records whose names match the shell pattern must agree at every checked step: the largest error
 * may be atol + rtol * (the largest magnitude that `against` has recorded under that name so far).
 * Where several comparisons of one pair and criterion match a name, the last holds. Patterns
 * may use bash's extended forms, such as "*.@(weight|bias)". */
RS_API void rs_compare(rs_scenario *s, const char *variant, const char *against,
                       const char *pattern, double rtol, double atol);

typedef enum rs_criterion {
    RS_EACH_ELEMENT = 1,     /* atol + rtol * |that element of `against`| */
    RS_MEAN_OVER_STEPS = 2,  /* rs_compare's bound, on the mean of the steps' errors */
    RS_AFTER_FIRST_STEP = 3, /* rs_compare's, in its place from step 2, when weights may differ */
    /* rs_compare's, against the reference made to take this variant's gradient at each update and
     * its weights after it. So one bound serves every step, and also holds for the gradients that
     * the optimizers get. Both variants must use rs_optim_step. A bound on the mean then only adds
     * a note. */
    RS_FROM_SAME_WEIGHTS = 4,
} rs_criterion;

RS_API void rs_compare_by(rs_scenario *s, const char *variant, const char *against,
                          const char *pattern, rs_criterion criterion, double rtol, double atol);

/* Makes the comparison that was declared last hold only from this step on, so that a bound which
 * late steps need does not loosen the early ones. */
RS_API void rs_compare_from(rs_scenario *s, int64_t step);

/* MindSpeed's criterion: the variant's errors from `golden` may be only so many times those of
 * `benchmark`. Level 0 allows 10 times the largest and twice the rest; level 1, 5 and 1.5. */
RS_API void rs_compare_accuracy(rs_scenario *s, const char *variant, const char *benchmark,
                                const char *golden, const char *pattern, int level);

/* NaN or infinity in a record is a failure, except under names that match. */
RS_API void rs_allow_nonfinite(rs_scenario *s, const char *pattern);

/* Says that `feature` rounds to `dtype` whatever --dtype is, so that verify cannot use f64. With
 * a NULL `feature`, the variants round to `dtype` unless rs_default_dtype is f64, and it can. */
RS_API void rs_low_precision(rs_scenario *s, const char *feature, rs_dtype dtype);

/* `prepare` runs once the options are known and before any variant starts, on a rank of its own. It
 * may refuse the options with rs_fail, and declare variants and comparisons that depend on them. */
RS_API void rs_prepare(rs_scenario *s, void (*prepare)(rs_scenario *s, rs_rank *r));

/* ---- In a variant ---- */

/* Options by name. "ranks" is always the user's value, also in a variant of another size. */
RS_API int64_t rs_int(rs_rank *r, const char *name);
RS_API double rs_real(rs_rank *r, const char *name);
RS_API bool rs_switch(rs_rank *r, const char *name);
RS_API rs_shape rs_sizes(rs_rank *r, const char *name);

/* A choice's position in its list, and whether it is this one. */
RS_API int rs_choice(rs_rank *r, const char *name);
RS_API bool rs_chose(rs_rank *r, const char *name, const char *choice);

/* A file parameter's bytes, or NULL if the user named none. */
RS_API const uint8_t *rs_file(rs_rank *r, const char *name, int64_t *size);

/* A copy of the tensor of this name in the --restore file, or else in the --load file. If neither
 * has it, NULL without an error. */
RS_API rs_tensor *rs_loaded(rs_rank *r, const char *name);

/* Ends a step, freeing what it made, and begins the next. False after the last, or after an error.
 * It is no barrier. What is made before the loop lives as long as the rank. */
RS_API bool rs_next_step(rs_rank *r);

/* From 1; 0 before the loop. After the loop, records count as the last step's. */
RS_API int64_t rs_step(rs_rank *r);

/* Records x's present value, at its placement; it never communicates. A tensor with no dimensions
 * is a scalar and is stored at every step, and the scalar "loss" is the loss. All ranks' records of
 * a name must cover the global tensor, and agree bit for bit where they overlap. */
RS_API void rs_record(rs_rank *r, const char *name, rs_tensor *x);

/* Each parameter under its name, and each gradient there is under "<name>.grad". */
RS_API void rs_record_params(rs_rank *r, rs_module *module);

/* A router's choice: the indices of the k highest `scores` along the last dimension, ascending.
 * Rounding can tip a near tie, after which two correct runs are far apart. Unlike rs_topk, this
 * keeps that from being a false alarm, and the run says how often choices differed. So give
 * `scores` its placement, and a name that is its own in the step. */
RS_API rs_tensor *rs_route(rs_rank *r, const char *name, rs_tensor *scores, int64_t k);

/* An assertion: if it fails, so does the run, with this message and exit status 1. */
RS_API bool rs_check(rs_rank *r, bool condition, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Refuses bad input, with exit status 2. */
RS_API void rs_fail(rs_rank *r, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* ---- The program ---- */

typedef struct rs_scenario_entry {
    const char *name; /* underscores stand for hyphens */
    const char *summary;
    void (*declare)(rs_scenario *s);
} rs_scenario_entry;

/* The whole command line over these scenarios. Returns the exit status. */
RS_API int rs_main(int argc, char **argv, const rs_scenario_entry *const *scenarios, int count);

#ifdef RS_NO_MAIN
#define RS_SCENARIO_MAIN(id)
#else
#define RS_SCENARIO_MAIN(id)                                                                       \
    int main(int argc, char **argv)                                                                \
    {                                                                                              \
        const rs_scenario_entry *only = &rs_scenario_##id;                                         \
        return rs_main(argc, argv, &only, 1);                                                      \
    }
#endif

/* Begins the declaring function, whose argument is `s`, and defines main unless RS_NO_MAIN is. */
#define RS_SCENARIO(id, s, summary)                                                                \
    static void rs_declare_##id(rs_scenario *(s));                                                 \
    const rs_scenario_entry rs_scenario_##id = {#id, summary, rs_declare_##id};                    \
    RS_SCENARIO_MAIN(id)                                                                           \
    static void rs_declare_##id(rs_scenario *(s))

#endif
