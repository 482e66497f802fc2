/* The functions that a scenario declares itself with. */
#include <math.h>
#include <ranksim/checkpoint.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "declare.h"
#include "run_options.h"

static rsi_option *add(rs_scenario *s, rsi_option option)
{
    return s ? rsi_option_add(&s->options, option, &s->problem) : NULL;
}

void rs_param_int(rs_scenario *s, const char *name, int64_t value, const char *help)
{
    add(s, (rsi_option){name, help, RSI_INT, .least = value < 0 ? -INFINITY : 0, .most = INFINITY,
                        .integer = value});
}

void rs_param_real(rs_scenario *s, const char *name, double value, const char *help)
{
    add(s, (rsi_option){name, help, RSI_REAL, .least = value < 0 ? -INFINITY : 0, .most = INFINITY,
                        .real = value});
    if (s && !isfinite(value))
        rsi_reject(&s->problem, "the default of %s is not finite", name);
}

void rs_param_switch(rs_scenario *s, const char *name, bool value, const char *help)
{
    add(s, (rsi_option){name, help, RSI_SWITCH, .integer = value});
}

void rs_param_shape(rs_scenario *s, const char *name, const char *value, const char *help)
{
    value = value ? value : "";
    rsi_option *option =
        add(s, (rsi_option){name, help, RSI_SHAPE, .least = strchr(value, '-') ? -INFINITY : 0,
                            .most = INFINITY});
    if (option)
        rsi_option_set(option, value, &s->problem);
}

void rs_param_choice(rs_scenario *s, const char *name, const char *choices, const char *help)
{
    if (add(s, (rsi_option){name, help, RSI_CHOICE, .choices = choices ? choices : ""}) &&
        (!choices || !*choices))
        rsi_reject(&s->problem, "%s has no choices", name);
}

void rs_param_file(rs_scenario *s, const char *name, const char *help)
{
    add(s, (rsi_option){name, help, RSI_FILE});
}

void rs_defaults(rs_scenario *s, const char *settings)
{
    if (s)
        rsi_apply_settings(&s->options, settings, &s->problem);
}

static bool read_bound(const char *text, double unbounded, double *bound)
{
    char *end;
    *bound = *text ? strtod(text, &end) : unbounded;
    return !*text || !*end;
}

static bool set_limits(rsi_option *option, const char *value, int length, rsi_problem *problem)
{
    rsi_phrase range = rsi_format("%.*s", length, value);
    char *dots = strstr(range.text, "..");
    if (dots)
        *dots = '\0';
    double least, most;
    if (!dots || !read_bound(range.text, -INFINITY, &least) ||
        !read_bound(dots + 2, INFINITY, &most))
        return rsi_reject(problem, "the limits of %s are \"%.*s\", not a range such as 1..8 or 1..",
                          option->name, length, value);
    bool own = option->scope == RSI_OF_SCENARIO; /* the limits of other options can only narrow */
    option->least = own ? least : fmax(least, option->least);
    option->most = own ? most : fmin(most, option->most);
    return true;
}

void rs_limits(rs_scenario *s, const char *settings)
{
    if (s)
        rsi_each_setting(&s->options, settings, set_limits, &s->problem);
}

static bool set_fuzz(rsi_option *option, const char *value, int length, rsi_problem *problem)
{
    option->fuzz = value;
    return true;
}

void rs_fuzz_ranges(rs_scenario *s, const char *settings)
{
    if (s)
        rsi_each_setting(&s->options, settings, set_fuzz, &s->problem);
}

void rs_config_keys(rs_scenario *s, const char *keys)
{
    if (s)
        s->config_keys = keys;
    for (const char *at = s && keys ? keys : ""; (at = strstr(at, "=--")); at++) {
        rsi_phrase name = rsi_format("%.*s", (int)strcspn(at + 3, " "), at + 3);
        if (!rsi_option_find(&s->options, name.text))
            rsi_reject(&s->problem, "a config key sets --%s, which is not declared", name.text);
    }
}

void rs_checkpoints(rs_scenario *s, const char *model_options)
{
    if (!add(s, (rsi_option){"restore", "go on from this checkpoint, up to step --steps", RSI_FILE,
                             RSI_OF_EVERY_RUN}))
        return;
    s->model_options = model_options ? model_options : "";
    rsi_phrase names = rsi_format("%s", s->model_options);
    char *rest = NULL;
    for (char *name = strtok_r(names.text, " ,", &rest); name; name = strtok_r(NULL, " ,", &rest))
        if (!rsi_option_find(&s->options, name))
            rsi_reject(&s->problem, "the model option %s is not declared", name);
}

void rs_variant(rs_scenario *s, const char *name, void (*body)(rs_rank *r), const char *settings)
{
    enum { LONGEST_NAME = 40 };
    if (!s)
        return;
    name = name ? name : "";
    if (!*name || strlen(name) > LONGEST_NAME || !body)
        rsi_reject(&s->problem, "a variant needs a function and a name of 1 to %d bytes",
                   LONGEST_NAME);
    else if (s->variant_count == RSI_MAX_DECLARED)
        rsi_reject(&s->problem, "there are more than %d variants", RSI_MAX_DECLARED);
    for (int i = 0; i < s->variant_count && !s->problem.status; i++)
        if (strcmp(s->variants[i].name, name) == 0)
            rsi_reject(&s->problem, "there are two variants named %s", name);
    if (!s->problem.status)
        s->variants[s->variant_count++] = (rsi_declared_variant){name, settings, body};
}

static void add_rule(rs_scenario *s, rsi_declared_rule declared, const char *pattern)
{
    if (!s)
        return;
    if (!declared.variant || !declared.against || !declared.benchmark || !pattern ||
        strlen(pattern) >= RSI_PATTERN_SIZE)
        rsi_reject(&s->problem, "a comparison needs its variants and a pattern of under %d bytes",
                   RSI_PATTERN_SIZE);
    else if (!(declared.rule.rtol >= 0 && declared.rule.atol >= 0 &&
               isfinite(declared.rule.rtol + declared.rule.atol)))
        rsi_reject(&s->problem, "the tolerances for \"%s\" are negative or not finite", pattern);
    else if (s->rule_count == RSI_MAX_RULES)
        rsi_reject(&s->problem, "there are more than %d comparisons", RSI_MAX_RULES);
    if (s->problem.status)
        return;
    snprintf(declared.rule.pattern, sizeof declared.rule.pattern, "%s", pattern);
    s->rules[s->rule_count++] = declared;
}

void rs_compare(rs_scenario *s, const char *variant, const char *against, const char *pattern,
                double rtol, double atol)
{
    add_rule(s, (rsi_declared_rule){variant, against, against, {.rtol = rtol, .atol = atol}},
             pattern);
}

void rs_compare_by(rs_scenario *s, const char *variant, const char *against, const char *pattern,
                   rs_criterion criterion, double rtol, double atol)
{
    rsi_rule rule = {.rtol = rtol, .atol = atol};
    if (criterion == RS_EACH_ELEMENT)
        rule.criterion = RSI_BY_ELEMENT;
    else if (criterion == RS_MEAN_OVER_STEPS)
        rule.criterion = RSI_BY_MEAN;
    else if (criterion == RS_AFTER_FIRST_STEP)
        rule.from_step = 2;
    else if (criterion == RS_FROM_SAME_WEIGHTS)
        rule.same_weights = true;
    else if (s)
        rsi_reject(&s->problem, "%d is not a criterion", (int)criterion);
    add_rule(s, (rsi_declared_rule){variant, against, against, rule}, pattern);
}

void rs_compare_from(rs_scenario *s, int64_t step)
{
    if (!s)
        return;
    rsi_rule *last = s->rule_count > 0 ? &s->rules[s->rule_count - 1].rule : NULL;
    if (!last)
        rsi_reject(&s->problem, "rs_compare_from needs a comparison before it");
    else if (last->criterion == RSI_BY_MEAN)
        rsi_reject(&s->problem, "rs_compare_from cannot limit a mean over all steps");
    else if (step < 0)
        rsi_reject(&s->problem, "rs_compare_from got step %lld", (long long)step);
    else
        last->from_step = step;
}

void rs_compare_accuracy(rs_scenario *s, const char *variant, const char *benchmark,
                         const char *golden, const char *pattern, int level)
{
    if (s && level != 0 && level != 1)
        rsi_reject(&s->problem, "the accuracy level is %d, not 0 or 1", level);
    add_rule(s,
             (rsi_declared_rule){
                 variant, golden, benchmark, {.criterion = level ? RSI_BY_L1 : RSI_BY_L0}},
             pattern);
}

void rs_allow_nonfinite(rs_scenario *s, const char *pattern)
{
    if (s)
        s->nonfinite_allowed = pattern;
}

void rs_low_precision(rs_scenario *s, const char *feature, rs_dtype dtype)
{
    if (s && !rs_dtype_is_float(dtype))
        rsi_reject(&s->problem, "low_precision needs a float type");
    else if (s)
        s->low_precision = feature, s->low_dtype = dtype;
}

void rs_prepare(rs_scenario *s, void (*prepare)(rs_scenario *s, rs_rank *r))
{
    if (s)
        s->prepare = prepare;
}

rsi_phrase rsi_scenario_name(const rs_scenario_entry *entry)
{
    rsi_phrase name = rsi_format("%.63s", entry->name);
    for (char *c = name.text; (c = strchr(c, '_'));)
        *c = '-';
    return name;
}

rs_scenario *rsi_declare(const rs_scenario_entry *entry, rsi_problem *problem)
{
    static const rsi_option of_every_scenario[] = {
        [RSI_STEPS_OPTION] = {"steps", "steps to run", RSI_INT, RSI_OF_EVERY_RUN, .least = 1,
                              .most = 1e12, .integer = 1, .fuzz = "1..3"},
        [RSI_SEED_OPTION] = {"seed", "key of all random values", RSI_INT, RSI_OF_EVERY_RUN,
                             .fuzz = "0..9999"},
        [RSI_DTYPE_OPTION] = {"dtype", "type of parameters and activations", RSI_CHOICE,
                              RSI_OF_EVERY_RUN,
                              "f64/float64/fp64/double|f32/float32/fp32/float/single|bf16/bfloat16|"
                              "f16/float16/fp16/half",
                              .integer = RS_F32},
        [RSI_LOAD_OPTION] = {"load", "take inputs and initial parameters from a safetensors file",
                             RSI_FILE, RSI_OF_EVERY_RUN},
    };
    rs_scenario *s = calloc(1, sizeof *s);
    if (!s) {
        rsi_out_of_memory(problem);
        return NULL;
    }
    snprintf(s->name, sizeof s->name, "%s", rsi_scenario_name(entry).text);
    s->summary = entry->summary;
    for (int i = 0; i < RSI_COUNT(of_every_scenario); i++)
        add(s, of_every_scenario[i]);
    rsi_add_run_options(&s->options, &s->problem);
    entry->declare(s);
    s->defaults = s->options;
    if (!s->problem.status)
        return s;
    rsi_reject(problem, "scenario %s: %s", s->name, s->problem.text);
    free(s);
    return NULL;
}
