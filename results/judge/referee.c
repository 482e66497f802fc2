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
    for (int v = 0; v < ledger->terms->variant_count; v++)
        if (v != truth && info_of(ledger, v)->role != RSI_SHUFFLED)
            rsi_pair_of(ledger, v, truth, info_of(ledger, v)->role <= RSI_EXACT);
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

static void update_noise(const hearing *h)
{
    rsi_track *track = h->track;
    double exact = extreme_error(h, 0, h->truth ? RSI_EXACT_NUDGED : RSI_NUDGED, fmax);
    double own = fmax(extreme_error(h, 0, RSI_PLAIN, fmax), extreme_error(h, 0, RSI_NUDGED, fmax));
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
    double noise = fmax(h->track->exact_noise, epsilon / 2 * h->track->largest_l2);
    h->shares[p] = pair->l2 == 0 ? 0 : pair->l2 / (margin * noise);
    if (h->shares[p] <= 1)
        return false;

    *verdict = (rsi_verdict){"wrong", "", variant, h->sighting->step, h->sighting->name};
    double norm = h->sighting->in[h->truth].l2;
    rsi_phrase size = norm > 0 ? rsi_format("%.3g%% in norm, where rounding explains %.1g%%",
                                            100 * pair->rel_l2, 100 * noise / norm)
                               : rsi_format("%.3g in norm, where that has zeros", pair->l2);
    snprintf(verdict->message, sizeof verdict->message,
             "%s is the first tensor that differs from %s%s: by %s", h->sighting->name,
             info_of(h->ledger, 0)->name, h->truth ? ", even in f64" : "", size.text);
    rsi_describe_error(h->ledger, h->track, h->sighting, pair, margin * noise, verdict->message,
                       sizeof verdict->message);
    return true;
}

/* In the requested dtype, an overflow that the reference does not share is lost precision. */
static bool is_faulty(const hearing *h, int variant, rsi_verdict *verdict)
{
    bool only_overflows = h->truth && variant && info_of(h->ledger, variant)->role == RSI_PLAIN &&
                          !h->sighting->in[variant].assembly.fault;
    return !only_overflows && is_evidence(h, variant) &&
           rsi_find_fault(h->ledger, h->sighting, variant, verdict);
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
        isnan(error_of(h, subject)))
        return;
    double error = fmin(error_of(h, subject), extreme_error(h, subject, RSI_NUDGED, fmin));
    double usual = fmax(h->track->noise, epsilon_of(h, subject) / 2 * h->track->largest_l2);
    double *share = &h->shares[pair_index(h, subject)], norm = h->sighting->in[h->truth].l2;
    *share = error == 0 ? 0 : error / (coarse_margin(&h->sighting->in[subject]) * usual);

    rsi_verdict *verdict = &h->ledger->imprecise;
    if (*share <= 1 || verdict->class || h->sighting->origin == RSI_GLIMPSED)
        return;
    *verdict = (rsi_verdict){"precision", "", subject, h->sighting->step, h->sighting->name};
    snprintf(
        verdict->message, sizeof verdict->message,
        "%s is right in f64, but in %s it is off by %.3g%% in norm, where %s is off by %.2g%%\n"
        "That is %.0f times what rounding does on one rank. Look for a long sum in a short type.",
        h->sighting->name, rs_dtype_name(info_of(h->ledger, subject)->dtype),
        100 * error_of(h, subject) / norm, info_of(h->ledger, 0)->name, 100 * error_of(h, 0) / norm,
        error / usual);
}

static void convict(const hearing *h, const rsi_verdict *verdict)
{
    rsi_verdict *wrong = &h->ledger->wrong;
    *wrong = h->ledger->lead.class ? h->ledger->lead : *verdict;
    if (h->ledger->lead.class)
        rsi_append(wrong->message, sizeof wrong->message,
                   "\nThe first recorded result that it spoils is %s.", verdict->tensor);
    if (h->track->steps_seen > 0 && h->track->last_step > 0)
        rsi_append(wrong->message, sizeof wrong->message,
                   "\nEverything was right at step %" PRId64 ".", h->track->last_step);
}

void rsi_referee_judge(rsi_ledger *ledger, rsi_track *track, rsi_sighting *sighting, double *shares)
{
    hearing h = {ledger, track, sighting, shares, finest(ledger, 0)};
    if (ledger->wrong.class)
        return;
    update_noise(&h);
    rsi_verdict verdict;
    /* A module's output may rightly be a partial sum, so it only shows where a proven error starts.
     */
    if (!is_wrong(&h, &verdict))
        judge_precision(&h);
    else if (sighting->origin != RSI_GLIMPSED)
        convict(&h, &verdict);
    else if (!ledger->lead.class)
        ledger->lead = verdict;
    if (rsi_readable(&sighting->in[h.truth]))
        track->sketch = rsi_sketch(&sighting->in[h.truth].assembly);
}

void rsi_referee_close(rsi_ledger *ledger)
{
    if (ledger->wrong.class || ledger->imprecise.class)
        rsi_report_verdict(ledger, ledger->wrong.class ? &ledger->wrong : &ledger->imprecise);
}
