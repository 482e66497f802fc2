/* Judging by the tolerances that a scenario's author has given. */
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>

#include "arithmetic.h"
#include "judges.h"

static bool uses_benchmark(const rsi_rule *rule)
{
    return rule->criterion == RSI_BY_L0 || rule->criterion == RSI_BY_L1;
}

void rsi_rules_plan(rsi_ledger *ledger)
{
    for (const rsi_rule *rule = ledger->terms->rules;
         rule < ledger->terms->rules + ledger->terms->rule_count; rule++) {
        rsi_pair_of(ledger, rule->variant, rule->against, true);
        if (uses_benchmark(rule))
            rsi_pair_of(ledger, rule->benchmark, rule->against, true);
    }
}

/* Whether the rule holds for this name now: of rules alike but for their bounds, the last does. */
static bool governs(const rsi_terms *terms, int index, const char *name, int64_t step)
{
    const rsi_rule *rule = &terms->rules[index];
    for (int i = terms->rule_count - 1; i >= index; i--) {
        const rsi_rule *other = &terms->rules[i];
        if (other->variant == rule->variant && other->against == rule->against &&
            other->criterion == rule->criterion && step >= other->from_step &&
            fnmatch(other->pattern, name, FNM_EXTMATCH) == 0)
            return i == index;
    }
    return false;
}

void rsi_rules_ask(rsi_ledger *ledger, rsi_sighting *sighting)
{
    for (int p = 0; p < sighting->pair_count; p++)
        sighting->between[p].wanted = false;
    for (int i = 0; i < ledger->terms->rule_count; i++) {
        const rsi_rule *rule = &ledger->terms->rules[i];
        ledger->rule_used[i] =
            ledger->rule_used[i] || fnmatch(rule->pattern, sighting->name, FNM_EXTMATCH) == 0;
        ledger->rule_governs[i] = governs(ledger->terms, i, sighting->name, sighting->step);
        if (!ledger->rule_governs[i])
            continue;
        rsi_distance *pair =
            &sighting->between[rsi_pair_of(ledger, rule->variant, rule->against, true)];
        pair->wanted = true;
        if (rule->criterion == RSI_BY_ELEMENT)
            pair->element_rtol = rule->rtol;
        if (uses_benchmark(rule)) {
            rsi_distance *other =
                &sighting->between[rsi_pair_of(ledger, rule->benchmark, rule->against, true)];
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

static test test_of(rsi_ledger *ledger, const rsi_rule *rule, const rsi_track *track,
                    const rsi_sighting *sighting, const rsi_distance *pair)
{
    if (uses_benchmark(rule))
        return accuracy_test(
            rule, pair,
            &sighting->between[rsi_pair_of(ledger, rule->benchmark, rule->against, true)],
            sighting->in[rule->against].assembly.whole.count);
    if (rule->criterion == RSI_BY_ELEMENT)
        return (test){"error of one element, beyond its relative tolerance,", pair->max_excess,
                      rule->atol};
    return (test){"largest error", pair->max_abs,
                  rule->atol + rule->rtol * track->scale[rule->against]};
}

static void report_once(rsi_ledger *ledger, rsi_track *track, const rsi_verdict *verdict)
{
    if (!track->reported)
        rsi_report_verdict(ledger, verdict);
    track->reported = true;
}

static void report_difference(rsi_ledger *ledger, rsi_track *track, const rsi_rule *rule,
                              int64_t step, test t)
{
    rsi_verdict verdict = {"difference", "", rule->variant, step, track->name};
    snprintf(verdict.message, sizeof verdict.message,
             "%s differs from %s: the %s is %.3g, and the bound %.3g", track->name,
             ledger->terms->variants[rule->against].name, t.what, t.found, t.bound);
    report_once(ledger, track, &verdict);
}

void rsi_rules_judge(rsi_ledger *ledger, rsi_track *track, const rsi_sighting *sighting,
                     double *shares)
{
    rsi_verdict verdict;
    for (int v = 0; v < sighting->variant_count; v++)
        if (rsi_find_fault(ledger, sighting, v, &verdict))
            report_once(ledger, track, &verdict);

    for (int i = 0; i < ledger->terms->rule_count; i++) {
        const rsi_rule *rule = &ledger->terms->rules[i];
        int p = rsi_pair_of(ledger, rule->variant, rule->against, true);
        const rsi_distance *pair = &sighting->between[p];
        bool recorded = sighting->in[rule->variant].assembly.count ||
                        sighting->in[rule->against].assembly.count;
        if (!ledger->rule_governs[i] || !recorded)
            continue;
        if (!pair->measured) {
            rsi_explain_unmatched(ledger, sighting, pair, &verdict);
            report_once(ledger, track, &verdict);
            continue;
        }
        ledger->compared++;
        if (rule->criterion == RSI_BY_MEAN)
            continue;
        test t = test_of(ledger, rule, track, sighting, pair);
        shares[p] = fmax(shares[p], share_of(t));
        if (share_of(t) > 1)
            report_difference(ledger, track, rule, sighting->step, t);
    }
}

static void judge_means(rsi_ledger *ledger, int index)
{
    const rsi_rule *rule = &ledger->terms->rules[index];
    int p = rsi_pair_of(ledger, rule->variant, rule->against, true);
    for (rsi_track *track = ledger->tracks; track; track = track->next) {
        if (!track->pairs[p].steps || !governs(ledger->terms, index, track->name, track->last_step))
            continue;
        test t = {"mean error over all steps",
                  track->pairs[p].error_sum / (double)track->pairs[p].steps,
                  rule->atol + rule->rtol * track->scale[rule->against]};
        rsi_write_mean_bound(ledger->writer, track->pairs[p].series, t.bound);
        if (share_of(t) > 1)
            report_difference(ledger, track, rule, track->last_step, t);
    }
}

void rsi_rules_close(rsi_ledger *ledger)
{
    for (int i = 0; i < ledger->terms->rule_count; i++) {
        const rsi_rule *rule = &ledger->terms->rules[i];
        if (rule->criterion == RSI_BY_MEAN)
            judge_means(ledger, i);
        if (ledger->rule_used[i])
            continue;
        rsi_verdict verdict = {"empty", "", rule->variant, -1};
        snprintf(verdict.message, sizeof verdict.message,
                 "nothing was compared with %s: no record matches \"%s\"",
                 ledger->terms->variants[rule->against].name, rule->pattern);
        rsi_report_verdict(ledger, &verdict);
    }
}
