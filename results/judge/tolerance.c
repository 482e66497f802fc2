/* The tolerance judge, for `run`: it judges by the bounds that a scenario's author has given. */
#include <math.h>
#include <stdlib.h>

#include "arithmetic.h"
#include "histories.h"
#include "method.h"

typedef struct {
    bool reported;
    int64_t last_step;
    double scale[RSI_MAX_VARIANTS]; /* the largest magnitude so far */
    struct {
        int64_t steps;
        double error_sum;
    } pairs[];
} history;

typedef struct {
    rsi_judging *judging;
    rsi_histories histories;
    bool rule_used[RSI_MAX_RULES];    /* ever */
    bool rule_governs[RSI_MAX_RULES]; /* the present comparison */
} tolerance_judge;

static bool uses_benchmark(const rsi_rule *rule)
{
    return rule->criterion == RSI_BY_L0 || rule->criterion == RSI_BY_L1;
}

static void *begin(rsi_judging *judging)
{
    const rsi_run_plan *plan = judging->plan;
    for (const rsi_rule *rule = plan->rules; rule < plan->rules + plan->rule_count; rule++) {
        rsi_pair_add(&judging->pairs, rule->variant, rule->against, true);
        if (uses_benchmark(rule))
            rsi_pair_add(&judging->pairs, rule->benchmark, rule->against, true);
    }
    tolerance_judge *judge = calloc(1, sizeof *judge);
    if (!judge)
        return NULL;
    judge->judging = judging;
    judge->histories.bytes =
        sizeof(history) + (size_t)judging->pairs.count * sizeof((history *)NULL)->pairs[0];
    return judge;
}

static void free_judge(void *self)
{
    rsi_histories_clear(&((tolerance_judge *)self)->histories);
    free(self);
}

/* Whether the rule holds for this name now: of rules alike but for their bounds, the last does. */
static bool governs(const rsi_run_plan *plan, int index, const char *name, int64_t step)
{
    const rsi_rule *rule = &plan->rules[index];
    for (int i = plan->rule_count - 1; i >= index; i--) {
        const rsi_rule *other = &plan->rules[i];
        if (other->variant == rule->variant && other->against == rule->against &&
            other->criterion == rule->criterion && step >= other->from_step &&
            rsi_name_matches(other->pattern, name))
            return i == index;
    }
    return false;
}

static rsi_distance *distance_between(rsi_comparison *c, int variant, int against)
{
    return &c->between[rsi_pair_index(c->pairs, variant, against)];
}

static void ask(void *self, rsi_comparison *c)
{
    tolerance_judge *judge = self;
    const char *name = c->tensor->name;
    for (int p = 0; p < c->pairs->count; p++)
        c->between[p].wanted = false;
    for (int i = 0; i < c->plan->rule_count; i++) {
        const rsi_rule *rule = &c->plan->rules[i];
        judge->rule_used[i] = judge->rule_used[i] || rsi_name_matches(rule->pattern, name);
        judge->rule_governs[i] = governs(c->plan, i, name, c->step);
        if (!judge->rule_governs[i])
            continue;
        rsi_distance *pair = distance_between(c, rule->variant, rule->against);
        pair->wanted = true;
        if (rule->criterion == RSI_BY_ELEMENT)
            pair->element_rtol = rule->rtol;
        if (uses_benchmark(rule)) {
            rsi_distance *other = distance_between(c, rule->benchmark, rule->against);
            pair->wants_accuracy = other->wants_accuracy = other->wanted = true;
        }
    }
}

typedef struct {
    const char *what;
    double found, bound;
} test;

static double share_of(test t)
{
    return t.found == 0 ? 0 : isfinite(t.found) ? t.found / t.bound : INFINITY;
}

/* MindSpeed's multi_compare. Its mean is the sum over one count, so it adds nothing. */
static test accuracy_test(const rsi_rule *rule, const rsi_distance *candidate,
                          const rsi_distance *benchmark, int64_t elements)
{
    enum { FEWEST_SMALL = 100000 };
    double max_factor = rule->criterion == RSI_BY_L0 ? 10 : 5,
           factor = rule->criterion == RSI_BY_L0 ? 2 : 1.5;
    const rsi_accuracy *a = &candidate->accuracy, *b = &benchmark->accuracy;
    double root = sqrt((double)rsi_max(elements, 1));
    test tests[] = {
        {"rms error", candidate->l2 / root, factor * benchmark->l2 / root},
        {"largest error of the big elements", a->big_max, max_factor * b->big_max},
        {"summed error of the big elements", a->big_sum, factor * b->big_sum},
        {"count of wrong small elements",
         elements - a->big >= FEWEST_SMALL ? (double)a->small_errors : 0,
         factor * (double)b->small_errors},
    };
    test worst = tests[0];
    for (int i = 1; i < RSI_COUNT(tests); i++)
        worst = share_of(tests[i]) > share_of(worst) ? tests[i] : worst;
    return worst;
}

static test test_of(const rsi_rule *rule, const history *past, rsi_comparison *c)
{
    const rsi_distance *pair = distance_between(c, rule->variant, rule->against);
    if (uses_benchmark(rule))
        return accuracy_test(rule, pair, distance_between(c, rule->benchmark, rule->against),
                             c->tensor->in[rule->against].whole.count);
    if (rule->criterion == RSI_BY_ELEMENT)
        return (test){"error of one element, beyond its relative tolerance,", pair->max_excess,
                      rule->atol};
    return (test){"largest error", pair->max_abs,
                  rule->atol + rule->rtol * past->scale[rule->against]};
}

static void report_once(tolerance_judge *judge, history *past, const rsi_draft *report)
{
    if (!past->reported)
        rsi_draft_file(report, judge->judging->plan, judge->judging->outcome);
    past->reported = true;
}

static void report_difference(tolerance_judge *judge, history *past, const rsi_rule *rule, test t)
{
    const char *name = rsi_history_name(past);
    rsi_draft report = {.class = "difference", .variant = rule->variant, .step = past->last_step};
    rsi_append(report.tensor, sizeof report.tensor, "%s", name);
    rsi_draft_append(&report, "%s differs from %s: the %s is %.3g, and the bound %.3g", name,
                     judge->judging->plan->variants[rule->against].name, t.what, t.found, t.bound);
    report_once(judge, past, &report);
}

static void remember(history *past, const rsi_comparison *c)
{
    past->last_step = c->step;
    for (int v = 0; v < c->plan->variant_count; v++)
        past->scale[v] = fmax(past->scale[v], c->of[v].max_abs);
    for (int p = 0; p < c->pairs->count; p++) {
        past->pairs[p].steps += c->between[p].measured;
        past->pairs[p].error_sum += c->between[p].max_abs;
    }
}

static void apply_rule(tolerance_judge *judge, history *past, const rsi_rule *rule,
                       rsi_comparison *c)
{
    int p = rsi_pair_index(c->pairs, rule->variant, rule->against);
    if (!c->tensor->in[rule->variant].count && !c->tensor->in[rule->against].count)
        return;
    if (!c->between[p].measured) {
        rsi_draft report;
        rsi_draft_unmatched(&report, c, &c->between[p]);
        report_once(judge, past, &report);
        return;
    }
    c->compared = true;
    if (rule->criterion == RSI_BY_MEAN)
        return;
    test t = test_of(rule, past, c);
    c->shares[p] = fmax(c->shares[p], share_of(t));
    if (share_of(t) > 1)
        report_difference(judge, past, rule, t);
}

static bool judge_comparison(void *self, rsi_comparison *c)
{
    tolerance_judge *judge = self;
    history *past = rsi_history_of(&judge->histories, c->tensor->name);
    if (!past)
        return false;
    remember(past, c);
    rsi_draft report;
    for (int v = 0; v < c->plan->variant_count; v++)
        if (rsi_draft_fault(&report, c, v))
            report_once(judge, past, &report);
    for (int i = 0; i < c->plan->rule_count; i++)
        if (judge->rule_governs[i])
            apply_rule(judge, past, &c->plan->rules[i], c);
    return true;
}

static void judge_means(tolerance_judge *judge, int index)
{
    const rsi_judging *judging = judge->judging;
    const rsi_rule *rule = &judging->plan->rules[index];
    int p = rsi_pair_index(&judging->pairs, rule->variant, rule->against);
    for (history *past = NULL; (past = rsi_history_next(&judge->histories, past));) {
        const char *name = rsi_history_name(past);
        if (!past->pairs[p].steps || !governs(judging->plan, index, name, past->last_step))
            continue;
        test t = {"mean error over all steps",
                  past->pairs[p].error_sum / (double)past->pairs[p].steps,
                  rule->atol + rule->rtol * past->scale[rule->against]};
        if (judging->hooks.mean_bound)
            judging->hooks.mean_bound(judging->hooks.arg, name, p, t.bound);
        if (share_of(t) > 1)
            report_difference(judge, past, rule, t);
    }
}

static void finish(void *self)
{
    tolerance_judge *judge = self;
    const rsi_run_plan *plan = judge->judging->plan;
    for (int i = 0; i < plan->rule_count; i++) {
        const rsi_rule *rule = &plan->rules[i];
        if (rule->criterion == RSI_BY_MEAN)
            judge_means(judge, i);
        if (judge->rule_used[i])
            continue;
        rsi_draft report = {.class = "empty", .variant = rule->variant, .step = -1};
        rsi_draft_append(&report, "nothing was compared with %s: no record matches \"%s\"",
                         plan->variants[rule->against].name, rule->pattern);
        rsi_draft_file(&report, plan, judge->judging->outcome);
    }
}

const rsi_method rsi_tolerance_judge = {
    .begin = begin, .ask = ask, .judge = judge_comparison, .finish = finish, .free = free_judge};
