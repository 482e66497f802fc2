/* verify's judge. It needs no tolerance from the author, because it measures what rounding does.
 *
 * Rounding errors shrink with precision and bugs do not. So in f64 a variant must match the
 * reference to within a multiple of the noise: how far the reference itself moves when its inputs
 * are nudged by a rounding error. In the requested dtype, a variant's error from the f64 reference
 * is then set beside the one-rank run's own. docs/verify.md has the method and its calibration. */
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "arithmetic.h"
#include "judges.h"

/* How many times the noise a difference may be. Fine types can afford a wide margin. */
static const double F64_MARGIN = 1e4, F32_MARGIN = 100, COARSE_MARGIN = 4;

/* The norm of a few errors varies more from draw to draw than that of many. */
static double coarse_margin(const rsi_summary *of)
{
    return COARSE_MARGIN * (1 + 6 / sqrt((double)rsi_max(of->assembly.whole.count, 1)));
}

static const rsi_variant_info *info_of(const rsi_ledger *ledger, int variant)
{
    return &ledger->terms->variants[variant];
}

/* The most precise run of a plain variant. */
static int finest(const rsi_ledger *ledger, int plain)
{
    for (int v = 0; v < ledger->terms->variant_count; v++)
        if (info_of(ledger, v)->role == RSI_EXACT && info_of(ledger, v)->twin == plain)
            return v;
    return plain;
}

void rsi_referee_plan(rsi_ledger *ledger)
{
    int truth = finest(ledger, 0);
    ledger->next_slack = 1;
    for (int v = 0; v < ledger->terms->variant_count; v++)
        if (v != truth && info_of(ledger, v)->role != RSI_SHUFFLED)
            rsi_pair_of(ledger, v, truth, info_of(ledger, v)->role <= RSI_EXACT);
}

void rsi_referee_begin_step(rsi_ledger *ledger)
{
    ledger->lead.class = NULL;
    ledger->slack = ledger->next_slack;
}

/* One name at one step. */
typedef struct {
    rsi_ledger *ledger;
    rsi_track *track;
    rsi_sighting *sighting;
    double *shares;
    int truth;
} hearing;

static int pair_index(const hearing *h, int variant)
{
    return rsi_pair_of(h->ledger, variant, h->truth, false);
}

static double error_of(const hearing *h, int variant)
{
    const rsi_distance *pair = &h->sighting->between[pair_index(h, variant)];
    return pair->measured ? pair->l2 : NAN;
}

/* The greatest or least error among a plain variant's runs in one role; NaN if there are none. */
static double extreme_error(const hearing *h, int plain, rsi_role role,
                            double (*pick)(double, double))
{
    double error = NAN;
    for (int v = 0; v < h->sighting->variant_count; v++)
        if (v != h->truth && info_of(h->ledger, v)->twin == plain &&
            info_of(h->ledger, v)->role == role)
            error = pick(error, error_of(h, v));
    return error;
}

/* The most that rounding has done to the finest run of the reference, and to its own dtype's. */
static double exact_noise_of(const hearing *h)
{
    return extreme_error(h, 0, h->truth ? RSI_EXACT_NUDGED : RSI_NUDGED, fmax);
}

static double noise_of(const hearing *h)
{
    return fmax(extreme_error(h, 0, RSI_PLAIN, fmax), extreme_error(h, 0, RSI_NUDGED, fmax));
}

static void update_noise(const hearing *h)
{
    rsi_track *track = h->track;
    double exact = exact_noise_of(h), own = noise_of(h);
    track->largest_l2 = fmax(track->largest_l2, h->sighting->in[h->truth].l2);
    track->exact_noise = fmax(track->exact_noise, isfinite(exact) ? exact : 0);
    track->noise = fmax(track->noise, isfinite(own) ? own : 0);
}

/* The coarsest rounding that has gone into this variant's record. */
static double epsilon_of(const hearing *h, int variant)
{
    double epsilon = rs_dtype_epsilon(h->sighting->in[variant].assembly.recorded);
    for (int v = 0;
         info_of(h->ledger, variant)->role == RSI_PLAIN && v < h->sighting->variant_count; v++)
        epsilon = fmax(epsilon, 2 * info_of(h->ledger, v)->nudge);
    return epsilon;
}

/* What rounding the result just once may do. Of the types, only f16 underflows in practice. */
static double least_noise(const hearing *h, int variant)
{
    const rsi_assembly *record = &h->sighting->in[variant].assembly;
    double underflow = record->recorded == RS_F16 ? 0x1p-24 * sqrt((double)record->whole.count) : 0;
    return fmax(epsilon_of(h, variant) * h->track->largest_l2, underflow) / 2;
}

/* Whether this variant's gradients are coarse enough to sway Adam; see unsure.c. */
static bool may_sway_adam(const hearing *h, int variant)
{
    const rsi_variant_info *info = info_of(h->ledger, variant);
    return info->role == RSI_PLAIN && info->dtype != RS_F64 && isfinite(error_of(h, variant));
}

static bool note_unsure(const hearing *h)
{
    rsi_summary *in = h->sighting->in;
    if (fnmatch("*.grad", h->sighting->name, 0) != 0)
        return true;
    for (int plain = 1; plain <= h->ledger->terms->subject; plain++)
        if (may_sway_adam(h, plain) &&
            !rsi_note_unsure(h->track, &in[plain].assembly, &in[h->truth].assembly,
                             sqrt(epsilon_of(h, plain)) / 2))
            return false;
    return true;
}

/* The share of `bound` that a variant's `error` takes. Where a weight's error is excused, all that
 * later steps compute from that weight may be off in proportion. */
static double share_of(const hearing *h, int variant, double error, double bound)
{
    if (error == 0)
        return 0;
    rsi_summary *in = h->sighting->in;
    const rsi_track *gradient =
        rsi_find_track(h->ledger, rsi_format("%s.grad", h->sighting->name).text);
    if (gradient && gradient->unsure && may_sway_adam(h, variant) &&
        gradient->unsure_count == in[variant].assembly.whole.count) {
        h->ledger->next_slack = fmax(h->ledger->next_slack, error_of(h, variant) / bound);
        error =
            fmin(error, rsi_sure_error(gradient, &in[variant].assembly, &in[h->truth].assembly));
    }
    return error / bound / (info_of(h->ledger, variant)->role == RSI_PLAIN ? h->ledger->slack : 1);
}

/* An error as a share of the reference's norm, where it has one. */
static rsi_phrase size_text(const hearing *h, double error, int digits)
{
    double norm = h->sighting->in[h->truth].l2;
    if (norm == 0)
        return rsi_format("%.*g", digits, error);
    double percent = 100 * error / norm;
    return percent >= 9.5 && percent < 1e9 && (digits < 3 || percent >= 999)
               ? rsi_format("%.0f%%", percent)
               : rsi_format("%.*g%%", digits, percent);
}

static const char *in_norm(const hearing *h)
{
    return h->sighting->in[h->truth].assembly.whole.ndim ? " in norm" : "";
}

/* Whether the scenario means this name to be equal in the variant and the reference. */
static bool is_compared(const hearing *h, int plain)
{
    const rsi_terms *terms = h->ledger->terms;
    for (const rsi_rule *rule = terms->rules; rule < terms->rules + terms->rule_count; rule++)
        if ((rule->variant == plain || rule->against == plain) &&
            fnmatch(rule->pattern, h->sighting->name, FNM_EXTMATCH) == 0)
            return true;
    return terms->rule_count == 0 || h->sighting->origin != RSI_ASKED;
}

/* An automatic record may lack the placement that would make it whole, so it counts only where it
 * has the reference's shape. */
static bool is_evidence(const hearing *h, int variant)
{
    const rsi_summary *in = h->sighting->in;
    return h->sighting->origin == RSI_ASKED ||
           (!in[h->truth].assembly.fault && in[variant].assembly.fault != RSI_GAP &&
            (variant == h->truth || h->sighting->between[pair_index(h, variant)].measured));
}

static bool differs(const hearing *h, int variant, rsi_verdict *verdict)
{
    int p = pair_index(h, variant);
    const rsi_distance *pair = &h->sighting->between[p];
    if (!pair->measured) {
        rsi_explain_unmatched(h->ledger, h->sighting, pair, verdict);
        return h->sighting->in[variant].assembly.count || h->sighting->in[h->truth].assembly.count;
    }
    h->ledger->compared++;
    double epsilon = epsilon_of(h, variant);
    double margin = epsilon < 1e-10  ? F64_MARGIN
                    : epsilon < 1e-5 ? F32_MARGIN
                                     : coarse_margin(&h->sighting->in[variant]);
    double noise = fmax(h->track->exact_noise, least_noise(h, variant));
    /* If a nudge decides whether the reference overflows, nothing can be said of a variant. */
    h->shares[p] = isinf(exact_noise_of(h)) ? 0 : share_of(h, variant, pair->l2, margin * noise);
    if (h->shares[p] <= 1)
        return false;

    *verdict = (rsi_verdict){"wrong", "", variant, h->sighting->step, h->sighting->name};
    snprintf(verdict->message, sizeof verdict->message,
             "%s is the first tensor that differs from %s%s: by %s%s, where rounding explains %s",
             h->sighting->name, info_of(h->ledger, 0)->name, h->truth ? ", even in f64" : "",
             size_text(h, pair->l2, 3).text, in_norm(h), size_text(h, noise, 1).text);
    rsi_describe_error(h->ledger, h->track, h->sighting, pair, margin * noise, verdict->message,
                       sizeof verdict->message);
    if (margin == F64_MARGIN && pair->rel_l2 < rs_dtype_epsilon(RS_F32))
        rsi_append(verdict->message, sizeof verdict->message,
                   "\nThat is within f32's rounding: look for a cast or a constant in f32.");
    return true;
}

/* In the requested dtype, an overflow that the reference does not share is lost precision. */
static bool is_faulty(const hearing *h, int variant, rsi_verdict *verdict)
{
    bool only_overflows = h->truth && variant && info_of(h->ledger, variant)->role == RSI_PLAIN &&
                          !h->sighting->in[variant].assembly.fault;
    if (only_overflows || !is_evidence(h, variant) ||
        !rsi_find_fault(h->ledger, h->sighting, variant, verdict))
        return false;
    if (h->sighting->in[variant].assembly.fault == RSI_DRIFT)
        rsi_append(verdict->message, sizeof verdict->message,
                   "\nCopies must agree. Look for a reduction that is missing or is over the "
                   "wrong group.");
    else if (h->truth && variant == 0 && !h->sighting->in[variant].assembly.fault)
        rsi_append(verdict->message, sizeof verdict->message,
                   "\nIt is finite in f64, so the reference itself overflows %s.",
                   rs_dtype_name(info_of(h->ledger, 0)->dtype));
    return true;
}

static bool depends_on_schedule(const hearing *h, rsi_verdict *verdict)
{
    const rsi_summary *in = h->sighting->in;
    for (int v = 0; v < h->sighting->variant_count; v++) {
        int twin = info_of(h->ledger, v)->twin;
        if (info_of(h->ledger, v)->role != RSI_SHUFFLED || in[v].hash == in[twin].hash)
            continue;
        *verdict = (rsi_verdict){"schedule", "", twin, h->sighting->step, h->sighting->name};
        snprintf(verdict->message, sizeof verdict->message,
                 "%s changes with the order in which ranks run\n"
                 "Ranks may share memory outside the bus, or read some that was never written.",
                 h->sighting->name);
        return true;
    }
    return false;
}

static bool is_wrong(const hearing *h, rsi_verdict *verdict)
{
    for (int plain = 0; plain <= h->ledger->terms->subject; plain++) {
        int fine = finest(h->ledger, plain);
        if (is_faulty(h, fine, verdict) ||
            (plain > 0 && is_compared(h, plain) && is_evidence(h, fine) &&
             differs(h, fine, verdict)) ||
            is_faulty(h, plain, verdict)) {
            verdict->variant = plain;
            return true;
        }
    }
    return depends_on_schedule(h, verdict);
}

/* Every run of the variant must be far worse than the worst of the reference's: one unlucky
 * rounding, such as one that flips a ReLU, is not a property of the code. */
static void judge_precision(const hearing *h)
{
    int subject = h->ledger->terms->subject;
    if (!h->truth || !is_compared(h, subject) || !is_evidence(h, subject) ||
        isnan(error_of(h, subject)) || isinf(noise_of(h)))
        return;
    double error = fmin(error_of(h, subject), extreme_error(h, subject, RSI_NUDGED, fmin));
    double usual = fmax(h->track->noise, least_noise(h, subject));
    double *share = &h->shares[pair_index(h, subject)];
    *share = share_of(h, subject, error, coarse_margin(&h->sighting->in[subject]) * usual);

    rsi_verdict *verdict = &h->ledger->imprecise;
    if (*share <= 1 || verdict->class || h->sighting->origin == RSI_GLIMPSED)
        return;
    *verdict = (rsi_verdict){"precision", "", subject, h->sighting->step, h->sighting->name};
    snprintf(verdict->message, sizeof verdict->message, "%s is right in f64, but in %s it ",
             h->sighting->name, rs_dtype_name(info_of(h->ledger, subject)->dtype));
    if (isinf(error))
        rsi_append(verdict->message, sizeof verdict->message,
                   "overflows, and %s's does not\nLook for a sum that is divided only afterwards.",
                   info_of(h->ledger, 0)->name);
    else
        rsi_append(verdict->message, sizeof verdict->message,
                   "is off by %s%s, where %s is off by %s\n"
                   "Rounding on one rank explains %s at most. Look for a long sum in a short type.",
                   size_text(h, error_of(h, subject), 3).text, in_norm(h),
                   info_of(h->ledger, 0)->name, size_text(h, error_of(h, 0), 2).text,
                   size_text(h, usual, 2).text);
}

static void convict(const hearing *h, const rsi_verdict *verdict)
{
    rsi_verdict *wrong = &h->ledger->wrong;
    *wrong = h->ledger->lead.class ? h->ledger->lead : *verdict;
    if (h->ledger->lead.class)
        rsi_append(wrong->message, sizeof wrong->message,
                   "\nThe first result that it spoils is %s; start there if this output is meant "
                   "to be partial.",
                   verdict->tensor);
    if (h->track->steps_seen > 0 && h->track->last_step > 0)
        rsi_append(wrong->message, sizeof wrong->message,
                   "\nEverything was right at step %" PRId64 ".", h->track->last_step);
}

/* A module's output may rightly be a partial sum, so it is only a lead: it shows where a proven
 * error starts, unless something computed after it is right again. */
bool rsi_referee_judge(rsi_ledger *ledger, rsi_track *track, rsi_sighting *sighting, double *shares)
{
    hearing h = {ledger, track, sighting, shares, finest(ledger, 0)};
    if (ledger->wrong.class)
        return true;
    update_noise(&h);
    rsi_verdict verdict;
    int64_t compared = ledger->compared;
    if (!is_wrong(&h, &verdict)) {
        judge_precision(&h);
        if (ledger->compared > compared && sighting->in[h.truth].l2 > 0)
            ledger->lead.class = NULL;
    } else if (sighting->origin != RSI_GLIMPSED) {
        convict(&h, &verdict);
    } else if (!ledger->lead.class) {
        ledger->lead = verdict;
    }
    /* What cannot fail a run cannot pass it either. */
    if (sighting->origin == RSI_GLIMPSED)
        ledger->compared = compared;
    if (rsi_readable(&sighting->in[h.truth]))
        track->sketch = rsi_sketch(&sighting->in[h.truth].assembly);
    return note_unsure(&h);
}

void rsi_referee_close(rsi_ledger *ledger)
{
    if (ledger->wrong.class || ledger->imprecise.class)
        rsi_report_verdict(ledger, ledger->wrong.class ? &ledger->wrong : &ledger->imprecise);
}
