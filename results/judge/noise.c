/* The noise judge, for `verify`. It needs no tolerance, because it measures what rounding does.
 *
 * Rounding errors shrink with precision and bugs do not. So in f64 a variant must match the
 * reference to within a multiple of the noise: how far the reference itself moves when its inputs
 * are nudged by a rounding error. In the requested dtype, a variant's error from the f64 reference
 * is then set beside the one-rank run's own. docs/verify.md has the method and its calibration. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "arithmetic.h"
#include "histories.h"
#include "method.h"
#include "pattern.h"
#include "unsure.h"

/* How many times the noise a difference may be. Fine types can afford a wide margin. */
static const double F64_MARGIN = 1e4, F32_MARGIN = 100, COARSE_MARGIN = 4;

typedef struct {
    double noise, exact_noise, largest_l2; /* each the most so far */
    rsi_earlier earlier;
    rsi_unsure unsure; /* of a gradient */
} history;

typedef struct {
    rsi_judging *judging;
    const rsi_run_plan *plan;
    int truth; /* the most precise run of the reference */
    rsi_histories histories;
    rsi_draft wrong, imprecise;
    rsi_draft suspect;        /* a module output that differs in this step */
    double slack, next_slack; /* by how many bounds Adam has parted the weights; see unsure.h */

    /* The comparison in hand */
    rsi_comparison *c;
    rsi_assembly *in;
    history *past;
    int64_t step;
} noise_judge;

/* The most precise run of a plain variant. */
static int finest(const rsi_run_plan *plan, int plain)
{
    for (int v = 0; v < plan->variant_count; v++)
        if (plan->variants[v].role == RSI_EXACT && plan->variants[v].twin == plain)
            return v;
    return plain;
}

static void *begin(rsi_judging *judging)
{
    noise_judge *j = calloc(1, sizeof *j);
    if (!j)
        return NULL;
    j->judging = judging;
    j->plan = judging->plan;
    j->truth = finest(j->plan, 0);
    j->histories.bytes = sizeof(history);
    j->slack = j->next_slack = 1;
    for (int v = 0; v < j->plan->variant_count; v++)
        if (v != j->truth && j->plan->variants[v].role != RSI_SHUFFLED)
            rsi_pair_add(&judging->pairs, v, j->truth, rsi_is_stored(&j->plan->variants[v]));
    return j;
}

static void free_judge(void *self)
{
    noise_judge *j = self;
    for (history *past = NULL; (past = rsi_history_next(&j->histories, past));)
        free(past->unsure.at);
    rsi_histories_clear(&j->histories);
    free(j);
}

/* ---- Errors and noise ---- */

static int pair_index(const noise_judge *j, int variant)
{
    return rsi_pair_index(j->c->pairs, variant, j->truth);
}

static double error_of(const noise_judge *j, int variant)
{
    const rsi_distance *pair = &j->c->between[pair_index(j, variant)];
    return pair->measured ? pair->l2 : NAN;
}

/* The greatest or least error among a plain variant's runs in one role; NaN if there are none. */
static double extreme_error(const noise_judge *j, int plain, rsi_role role,
                            double (*pick)(double, double))
{
    double error = NAN;
    for (int v = 0; v < j->plan->variant_count; v++)
        if (v != j->truth && j->plan->variants[v].twin == plain &&
            j->plan->variants[v].role == role)
            error = pick(error, error_of(j, v));
    return error;
}

/* The most that rounding has done to the finest run of the reference, and to its own dtype's. */
static double exact_noise_of(const noise_judge *j)
{
    return extreme_error(j, 0, j->truth ? RSI_EXACT_NUDGED : RSI_NUDGED, fmax);
}

static double noise_of(const noise_judge *j)
{
    return fmax(extreme_error(j, 0, RSI_PLAIN, fmax), extreme_error(j, 0, RSI_NUDGED, fmax));
}

static void update_noise(const noise_judge *j)
{
    history *past = j->past;
    double exact = exact_noise_of(j), own = noise_of(j);
    past->largest_l2 = fmax(past->largest_l2, j->c->of[j->truth].l2);
    past->exact_noise = fmax(past->exact_noise, isfinite(exact) ? exact : 0);
    past->noise = fmax(past->noise, isfinite(own) ? own : 0);
}

/* The coarsest rounding that has gone into this variant's record. */
static double epsilon_of(const noise_judge *j, int variant)
{
    double epsilon = rs_dtype_epsilon(j->in[variant].recorded);
    for (int v = 0; j->plan->variants[variant].role == RSI_PLAIN && v < j->plan->variant_count; v++)
        epsilon = fmax(epsilon, 2 * j->plan->variants[v].nudge);
    return epsilon;
}

/* What rounding the result just once may do. Of the types, only f16 underflows in practice. */
static double least_noise(const noise_judge *j, int variant)
{
    const rsi_assembly *record = &j->in[variant];
    double underflow = record->recorded == RS_F16 ? 0x1p-24 * sqrt((double)record->whole.count) : 0;
    return fmax(epsilon_of(j, variant) * j->past->largest_l2, underflow) / 2;
}

/* The norm of a few errors varies more from draw to draw than that of many. */
static double coarse_margin(const rsi_assembly *of)
{
    return COARSE_MARGIN * (1 + 6 / sqrt((double)rsi_max(of->whole.count, 1)));
}

/* ---- Adam ---- */

/* Whether this variant's gradients are coarse enough to sway Adam. */
static bool may_sway_adam(const noise_judge *j, int variant)
{
    const rsi_variant *info = &j->plan->variants[variant];
    return info->role == RSI_PLAIN && info->dtype != RS_F64 && isfinite(error_of(j, variant));
}

static bool note_unsure(const noise_judge *j)
{
    for (int plain = 1; j->c->tensor->kind == RSI_GRADIENT && plain <= j->plan->subject; plain++)
        if (may_sway_adam(j, plain) &&
            !rsi_note_unsure(&j->past->unsure, &j->in[plain], &j->in[j->truth],
                             sqrt(epsilon_of(j, plain)) / 2))
            return false;
    return true;
}

/* The share of `bound` that a variant's `error` takes. Where a weight's error is excused, all that
 * later steps compute from that weight may be off in proportion. */
static double share_of(noise_judge *j, int variant, double error, double bound)
{
    if (error == 0)
        return 0;
    const history *gradient =
        rsi_history_find(&j->histories, rsi_format("%s.grad", j->c->tensor->name).text);
    if (gradient && gradient->unsure.at && may_sway_adam(j, variant) &&
        gradient->unsure.count == j->in[variant].whole.count) {
        j->next_slack = fmax(j->next_slack, error_of(j, variant) / bound);
        error = fmin(error, rsi_sure_error(&gradient->unsure, &j->in[variant], &j->in[j->truth]));
    }
    return error / bound / (j->plan->variants[variant].role == RSI_PLAIN ? j->slack : 1);
}

/* ---- The checks ---- */

/* An error as a share of the reference's norm, where it has one. */
static rsi_phrase size_text(const noise_judge *j, double error, int digits)
{
    double norm = j->c->of[j->truth].l2;
    if (norm == 0)
        return rsi_format("%.*g", digits, error);
    double percent = 100 * error / norm;
    return percent >= 9.5 && percent < 1e9 && (digits < 3 || percent >= 999)
               ? rsi_format("%.0f%%", percent)
               : rsi_format("%.*g%%", digits, percent);
}

static const char *in_norm(const noise_judge *j)
{
    return j->in[j->truth].whole.ndim ? " in norm" : "";
}

/* Whether the scenario means this name to be equal in the variant and the reference. */
static bool is_meant_to_match(const noise_judge *j, int plain)
{
    const rsi_run_plan *plan = j->plan;
    for (const rsi_rule *rule = plan->rules; rule < plan->rules + plan->rule_count; rule++)
        if ((rule->variant == plain || rule->against == plain) &&
            rsi_name_matches(rule->pattern, j->c->tensor->name))
            return true;
    return plan->rule_count == 0 || j->c->tensor->origin != RSI_RECORDED;
}

/* An automatic record may lack the placement that would make it whole, so it counts only where it
 * has the reference's shape. */
static bool is_evidence(const noise_judge *j, int variant)
{
    return j->c->tensor->origin == RSI_RECORDED ||
           (!j->in[j->truth].fault && j->in[variant].fault != RSI_GAP &&
            (variant == j->truth || j->c->between[pair_index(j, variant)].measured));
}

static bool differs(noise_judge *j, int variant, rsi_draft *report)
{
    rsi_comparison *c = j->c;
    int p = pair_index(j, variant);
    const rsi_distance *pair = &c->between[p];
    if (!pair->measured) {
        rsi_draft_unmatched(report, c, pair);
        return j->in[variant].count || j->in[j->truth].count;
    }
    c->compared = true;
    double epsilon = epsilon_of(j, variant);
    double margin = epsilon < 1e-10  ? F64_MARGIN
                    : epsilon < 1e-5 ? F32_MARGIN
                                     : coarse_margin(&j->in[variant]);
    double noise = fmax(j->past->exact_noise, least_noise(j, variant));
    /* If a nudge decides whether the reference overflows, nothing can be said of a variant. */
    c->shares[p] = isinf(exact_noise_of(j)) ? 0 : share_of(j, variant, pair->l2, margin * noise);
    if (c->shares[p] <= 1)
        return false;

    rsi_draft_begin(report, "wrong", c, variant);
    rsi_draft_append(
        report,
        "%s is the first tensor that differs from %s%s: by %s%s, where rounding explains %s",
        c->tensor->name, j->plan->variants[0].name, j->truth ? ", even in f64" : "",
        size_text(j, pair->l2, 3).text, in_norm(j), size_text(j, noise, 1).text);
    rsi_describe_error(report, c, pair, margin * noise, &j->past->earlier, &j->judging->hooks);
    if (margin == F64_MARGIN && pair->rel_l2 < rs_dtype_epsilon(RS_F32))
        rsi_draft_append(report,
                         "\nThat is within f32's rounding: look for a cast or a constant in f32.");
    return true;
}

/* In the requested dtype, an overflow that the reference does not share is lost precision. */
static bool is_faulty(const noise_judge *j, int variant, rsi_draft *report)
{
    rsi_fault fault = j->in[variant].fault;
    bool only_overflows =
        j->truth && variant && j->plan->variants[variant].role == RSI_PLAIN && !fault;
    if (only_overflows || !is_evidence(j, variant) || !rsi_draft_fault(report, j->c, variant))
        return false;
    if (fault == RSI_DRIFT)
        rsi_draft_append(report, "\nCopies must agree. Look for a reduction that is missing or is "
                                 "over the wrong group.");
    else if (j->truth && variant == 0 && !fault)
        rsi_draft_append(report, "\nIt is finite in f64, so the reference itself overflows %s.",
                         rs_dtype_name(j->plan->variants[0].dtype));
    return true;
}

static bool depends_on_schedule(const noise_judge *j, rsi_draft *report)
{
    for (int v = 0; v < j->plan->variant_count; v++) {
        int twin = j->plan->variants[v].twin;
        if (j->plan->variants[v].role != RSI_SHUFFLED || j->c->of[v].hash == j->c->of[twin].hash)
            continue;
        rsi_draft_begin(report, "schedule", j->c, twin);
        rsi_draft_append(
            report,
            "%s changes with the order in which ranks run\n"
            "Ranks may share memory outside the bus, or read some that was never written.",
            j->c->tensor->name);
        return true;
    }
    return false;
}

static bool is_wrong(noise_judge *j, rsi_draft *report)
{
    for (int plain = 0; plain <= j->plan->subject; plain++) {
        int fine = finest(j->plan, plain);
        bool comparable = plain > 0 && is_meant_to_match(j, plain) && is_evidence(j, fine);
        if (is_faulty(j, fine, report) || (comparable && differs(j, fine, report)) ||
            is_faulty(j, plain, report)) {
            report->variant = plain;
            return true;
        }
    }
    return depends_on_schedule(j, report);
}

/* Every run of the variant must be far worse than the worst of the reference's: one unlucky
 * rounding, such as one that flips a ReLU, is not a property of the code. */
static void judge_precision(noise_judge *j)
{
    int subject = j->plan->subject;
    if (!j->truth || !is_meant_to_match(j, subject) || !is_evidence(j, subject) ||
        isnan(error_of(j, subject)) || isinf(noise_of(j)))
        return;
    double error = fmin(error_of(j, subject), extreme_error(j, subject, RSI_NUDGED, fmin));
    double usual = fmax(j->past->noise, least_noise(j, subject));
    double *share = &j->c->shares[pair_index(j, subject)];
    *share = share_of(j, subject, error, coarse_margin(&j->in[subject]) * usual);

    rsi_draft *report = &j->imprecise;
    const char *reference = j->plan->variants[0].name;
    if (*share <= 1 || report->class || j->c->tensor->origin == RSI_AUTOMATIC_OUTPUT)
        return;
    rsi_draft_begin(report, "precision", j->c, subject);
    rsi_draft_append(report, "%s is right in f64, but in %s it ", j->c->tensor->name,
                     rs_dtype_name(j->plan->variants[subject].dtype));
    if (isinf(error))
        rsi_draft_append(
            report, "overflows, and %s's does not\nLook for a sum that is divided only afterwards.",
            reference);
    else
        rsi_draft_append(
            report,
            "is off by %s%s, where %s is off by %s\n"
            "Rounding on one rank explains %s at most. Look for a long sum in a short type.",
            size_text(j, error_of(j, subject), 3).text, in_norm(j), reference,
            size_text(j, error_of(j, 0), 2).text, size_text(j, usual, 2).text);
}

static void report_wrong(noise_judge *j, const rsi_draft *report)
{
    j->wrong = j->suspect.class ? j->suspect : *report;
    if (j->suspect.class)
        rsi_draft_append(&j->wrong,
                         "\nThe first result that it spoils is %s; start there if this output is "
                         "meant to be partial.",
                         report->tensor);
    if (j->past->earlier.step > 0)
        rsi_draft_append(&j->wrong, "\nEverything was right at step %" PRId64 ".",
                         j->past->earlier.step);
}

static bool take_in_hand(noise_judge *j, rsi_comparison *c)
{
    if (c->step != j->step) {
        j->suspect.class = NULL;
        j->slack = j->next_slack;
    }
    j->c = c;
    j->in = c->tensor->in;
    j->step = c->step;
    j->past = rsi_history_of(&j->histories, c->tensor->name);
    return j->past != NULL;
}

/* A module's output may rightly be a partial sum, so it is only a suspect: it shows where a proven
 * error starts, unless something computed after it is right again. */
static bool judge_comparison(void *self, rsi_comparison *c)
{
    noise_judge *j = self;
    if (j->wrong.class)
        return true;
    if (!take_in_hand(j, c))
        return false;
    update_noise(j);
    bool is_output = c->tensor->origin == RSI_AUTOMATIC_OUTPUT;
    rsi_draft report;
    if (!is_wrong(j, &report)) {
        judge_precision(j);
        if (c->compared && c->of[j->truth].l2 > 0)
            j->suspect.class = NULL;
    } else if (!is_output) {
        report_wrong(j, &report);
    } else if (!j->suspect.class) {
        j->suspect = report;
    }
    c->compared &= !is_output; /* what cannot fail a run cannot pass it either */

    j->past->earlier.seen = true;
    j->past->earlier.step = c->step;
    if (rsi_readable(&j->in[j->truth]))
        j->past->earlier.sketch = rsi_sketch(&j->in[j->truth]);
    return note_unsure(j);
}

static bool is_settled(const void *self)
{
    return ((const noise_judge *)self)->wrong.class != NULL;
}

static void finish(void *self)
{
    const noise_judge *j = self;
    if (j->wrong.class || j->imprecise.class)
        rsi_draft_file(j->wrong.class ? &j->wrong : &j->imprecise, j->plan, j->judging->outcome);
}

const rsi_method rsi_noise_judge = {.begin = begin,
                                    .judge = judge_comparison,
                                    .is_settled = is_settled,
                                    .finish = finish,
                                    .free = free_judge};
