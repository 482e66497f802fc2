/* The tolerance judge, for `run`: it judges by the bounds that a scenario's author has given. */
#include <math.h>
#include <stdlib.h>

#include "arithmetic.h"
#include "histories.h"
#include "method.h"
#include "update_check.h"

typedef struct {
    bool reported;
    int64_t last_step;
    uint32_t recorded_by; /* a bit for each variant: it has recorded this under a rule */
    uint32_t unlike_in;   /* a bit for each variant: this gradient is far from its follower's */
    double largest_l2, scale_before_following;
    double scale[RSI_MAX_VARIANTS]; /* the largest magnitude so far */
    struct {
        int64_t steps;
        double error_sum;
    } pairs[];
} history;

typedef struct {
    rsi_judging *judging;
    rsi_histories histories;
    bool rule_used[RSI_MAX_RULES];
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
    for (int v = 0; v < plan->variant_count; v++)
        if (plan->variants[v].role == RSI_FOLLOWER)
            rsi_pair_add(&judging->pairs, plan->variants[v].leader, v, false);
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
            other->criterion == rule->criterion && other->same_weights == rule->same_weights &&
            step >= other->from_step && rsi_name_matches(other->pattern, name))
            return i == index;
    }
    return false;
}

/* Whether the author has said that this variant's every step must equal the reference's. */
static bool is_held_to_same_weights(const rsi_run_plan *plan, int variant)
{
    for (const rsi_rule *rule = plan->rules; rule < plan->rules + plan->rule_count; rule++)
        if (rule->variant == variant && rule->same_weights)
            return true;
    return false;
}

/* What the rule holds its variant against. */
static int reference_of(const tolerance_judge *judge, const rsi_rule *rule)
{
    return rule->same_weights ? rsi_follower_or(judge->judging, rule->variant, rule->against)
                              : rule->against;
}

static void ask_for_rule(const tolerance_judge *judge, const rsi_rule *rule, rsi_comparison *c)
{
    rsi_distance *pair = rsi_between(c, rule->variant, rule->against);
    pair->wanted = true;
    rsi_between(c, rule->variant, reference_of(judge, rule))->wanted = true;
    if (rule->criterion == RSI_BY_ELEMENT)
        pair->element_rtol = rule->rtol;
    if (uses_benchmark(rule)) {
        rsi_distance *other = rsi_between(c, rule->benchmark, rule->against);
        pair->wants_accuracy = other->wants_accuracy = other->wanted = true;
    }
}

/* The other rules are about what the author records, which is nothing at an update. */
static void ask(void *self, rsi_comparison *c)
{
    tolerance_judge *judge = self;
    bool at_update = c->tensor->origin == RSI_AT_UPDATE;
    for (int p = 0; p < c->pairs->count; p++)
        c->between[p].wanted = at_update && !c->pairs->at[p].stored;
    for (int i = 0; i < c->plan->rule_count; i++) {
        const rsi_rule *rule = &c->plan->rules[i];
        bool may_apply = c->tensor->kind != RSI_UPDATE && (!at_update || rule->same_weights);
        judge->rule_used[i] |= may_apply && rsi_name_matches(rule->pattern, c->name);
        c->governed_by[i] = may_apply && governs(c->plan, i, c->name, c->step);
        if (c->governed_by[i])
            ask_for_rule(judge, rule, c);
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

static test test_of(const tolerance_judge *judge, const rsi_rule *rule, const history *past,
                    rsi_comparison *c, const rsi_distance *pair)
{
    if (uses_benchmark(rule))
        return accuracy_test(rule, pair, rsi_between(c, rule->benchmark, rule->against),
                             c->tensor->in[rule->against].whole.count);
    if (rule->criterion == RSI_BY_ELEMENT)
        return (test){"error of one element, beyond its relative tolerance,", pair->max_excess,
                      rule->atol};
    /* A follower that starts late has the reference's past. */
    double scale =
        fmax(past->scale[pair->against], rule->same_weights ? past->scale_before_following : 0);
    test t = {"largest error", pair->max_abs, rule->atol + rule->rtol * scale};
    if (share_of(t) > 1)
        t.bound = fmax(t.bound, rule->rtol * rsi_cancelled_size(judge->judging, c, pair));
    return t;
}

static void report_once(tolerance_judge *judge, history *past, const rsi_draft *draft)
{
    if (!past->reported)
        rsi_draft_file(draft, judge->judging->plan, judge->judging->outcome);
    past->reported = true;
}

static void report_difference(tolerance_judge *judge, history *past, const rsi_rule *rule, test t)
{
    const char *name = rsi_history_name(past);
    rsi_draft draft = {.class = "difference", .variant = rule->variant, .step = past->last_step};
    rsi_append(draft.tensor, sizeof draft.tensor, "%s", name);
    rsi_draft_append(&draft, "%s differs from %s: the %s is %.3g, and the bound %.3g", name,
                     judge->judging->plan->variants[rule->against].name, t.what, t.found, t.bound);
    report_once(judge, past, &draft);
}

static void remember(const tolerance_judge *judge, history *past, const rsi_comparison *c)
{
    if (!rsi_follower_or(judge->judging, c->plan->subject, 0))
        past->scale_before_following = fmax(past->scale_before_following, c->of[0].max_abs);
    past->last_step = c->step;
    bool at_update = c->tensor->origin == RSI_AT_UPDATE;
    for (int v = 0; v < c->plan->variant_count; v++)
        if (!at_update || c->plan->variants[v].role == RSI_FOLLOWER)
            past->scale[v] = fmax(past->scale[v], c->of[v].max_abs);
    for (int p = 0; p < c->pairs->count && !at_update; p++) {
        past->pairs[p].steps += c->between[p].measured;
        past->pairs[p].error_sum += c->between[p].max_abs;
    }
}

static void apply_rule(tolerance_judge *judge, history *past, const rsi_rule *rule,
                       rsi_comparison *c)
{
    const rsi_distance *pair = rsi_between(c, rule->variant, reference_of(judge, rule));
    if (!c->tensor->in[pair->variant].count && !c->tensor->in[pair->against].count)
        return;
    if (!pair->measured) {
        rsi_draft draft;
        rsi_draft_unmatched(&draft, c, pair);
        report_once(judge, past, &draft);
        c->check.failed = true;
        return;
    }
    past->recorded_by |= 1U << rule->variant;
    if (rule->criterion == RSI_BY_MEAN) {
        if (!is_held_to_same_weights(c->plan, rule->variant))
            rsi_check_cover(&c->check, RSI_COMPARED);
        return;
    }
    test t = test_of(judge, rule, past, c, pair);
    double *share = &c->shares[rsi_pair_index(c->pairs, rule->variant, rule->against)];
    *share = fmax(*share, share_of(t));
    bool says_something =
        pair->max_abs == 0 || uses_benchmark(rule) || t.bound < c->of[pair->against].max_abs;
    rsi_check_bound(&c->check, says_something, share_of(t), pair->rel_l2);
    if (share_of(t) > 1)
        report_difference(judge, past, rule, t);
}

/* ---- Updates ---- */

/* A variant may sum its gradients and divide its learning rate. Such a gradient would mislead the
 * follower's optimizer. */
static void note_unlike_gradients(history *past, const rsi_comparison *c)
{
    for (const rsi_distance *pair = c->between; pair < c->between + c->pairs->count; pair++) {
        if (!pair->measured || c->plan->variants[pair->against].role != RSI_FOLLOWER)
            continue;
        past->largest_l2 = fmax(past->largest_l2, c->of[pair->against].l2);
        past->unlike_in |= (uint32_t)(pair->l2 > past->largest_l2 / 4) << pair->variant;
    }
}

/* Under other rules, an update counts where the author compares the weights themselves. */
static rsi_coverage coverage_of_update(const tolerance_judge *judge, const rsi_comparison *c,
                                       const history *gradient, int leader)
{
    const history *weights = rsi_history_find(&judge->histories, c->tensor->name);
    if (is_held_to_same_weights(c->plan, leader))
        return RSI_COMPARED;
    if (!weights || !(weights->recorded_by >> leader & 1))
        return RSI_NO_RULE;
    return gradient && gradient->unlike_in >> leader & 1 ? RSI_OTHER_GRADIENT : RSI_COMPARED;
}

static void judge_update(tolerance_judge *judge, history *past, rsi_comparison *c, int leader)
{
    int follower = rsi_follower_or(judge->judging, leader, 0);
    const history *gradient =
        rsi_history_find(&judge->histories, rsi_name_for(c->tensor->name, RSI_GRADIENT).text);
    bool made = c->tensor->in[leader].count, expected = c->tensor->in[follower].count;
    rsi_coverage coverage = coverage_of_update(judge, c, gradient, leader);
    rsi_draft draft;
    if (made != expected && is_held_to_same_weights(c->plan, leader)) {
        const char *names[] = {c->plan->variants[0].name, c->plan->variants[leader].name};
        rsi_draft_begin(&draft, "unmatched", c, leader);
        rsi_draft_append(&draft, "%s gets an update from %s's optimizer, but none from %s's",
                         c->tensor->name, names[made], names[!made]);
        c->check.failed = true;
        report_once(judge, past, &draft);
    } else if (made != expected || coverage != RSI_COMPARED) {
        rsi_check_cover(&c->check, made != expected ? RSI_ONE_SIDED : coverage);
    } else if (rsi_update_differs(c, leader, follower, gradient && !gradient->reported,
                                  "difference", &draft)) {
        report_once(judge, past, &draft);
    }
}

/* ---- A comparison ---- */

static void find_faults(tolerance_judge *judge, history *past, rsi_comparison *c)
{
    for (int v = 0; v <= c->plan->subject; v++) {
        rsi_draft draft;
        bool counts = c->tensor->origin != RSI_AT_UPDATE || is_held_to_same_weights(c->plan, v);
        if (counts && rsi_draft_fault(&draft, c, v)) {
            c->check.failed = true;
            report_once(judge, past, &draft);
        }
    }
}

static bool judge_comparison(void *self, rsi_comparison *c)
{
    tolerance_judge *judge = self;
    history *past = rsi_history_of(&judge->histories, c->name);
    if (!past)
        return false;
    remember(judge, past, c);
    find_faults(judge, past, c);
    for (int i = 0; i < c->plan->rule_count; i++)
        if (c->governed_by[i])
            apply_rule(judge, past, &c->plan->rules[i], c);

    if (c->tensor->kind == RSI_UPDATE) {
        for (int leader = 1; leader <= c->plan->subject; leader++)
            if (rsi_follower_of(c->plan, leader))
                judge_update(judge, past, c, leader);
        return true;
    }
    if (c->tensor->origin == RSI_AT_UPDATE)
        note_unlike_gradients(past, c);
    rsi_check_cover(&c->check, c->plan->subject ? RSI_NO_RULE : RSI_NO_REFERENCE);
    return true;
}

/* ---- The end ---- */

/* If every step was right from the same weights, two runs that still part are chaos, and no bug. */
static void note_parting(rsi_outcome *outcome, const char *name, test t)
{
    if (outcome->finding_count == 0)
        rsi_append(outcome->note, sizeof outcome->note,
                   "\nEach step is right, but left to themselves the runs part: %s differs by %.3g "
                   "on average. This training amplifies rounding.",
                   name, t.found);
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
        if (share_of(t) <= 1)
            continue;
        if (is_held_to_same_weights(judging->plan, rule->variant)) {
            note_parting(judging->outcome, name, t);
            continue;
        }
        report_difference(judge, past, rule, t);
        rsi_checks_fail(&judging->outcome->checks, name, past->last_step, share_of(t));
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
        rsi_draft draft = {.class = "empty", .variant = rule->variant, .step = -1};
        rsi_draft_append(&draft, "nothing was compared with %s: no record matches \"%s\"",
                         plan->variants[rule->against].name, rule->pattern);
        rsi_draft_file(&draft, plan, judge->judging->outcome);
    }
}

const rsi_method rsi_tolerance_judge = {
    .begin = begin, .ask = ask, .judge = judge_comparison, .finish = finish, .free = free_judge};
