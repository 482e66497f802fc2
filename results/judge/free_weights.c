/* An update that is written by hand passes no optimizer of ours, so no follower can take it over.
 * It is judged by the change in the recorded weights, against that of the nudged twins.
 *
 * Adam moves a weight by about lr whatever the size of its gradient. Where a gradient is within
 * rounding of zero, two correct runs therefore move the weight opposite ways. That is too rare for
 * a few nudged runs to show, so such elements are left out of the error; but not out of the length
 * of the update, which a flipped sign does not change. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "noise_state.h"
#include "update_check.h"

enum { UNSURE_EVER = 1, UNSURE_NOW = 2 };

void rsi_forget_elements(rsi_noise_history *past)
{
    free(past->unsure);
    past->unsure = NULL;
    for (int v = 0; v < RSI_MAX_VARIANTS; v++) {
        free(past->before[v]);
        past->before[v] = NULL;
    }
}

static void resize(rsi_noise_history *past, int64_t count)
{
    if (past->count != count)
        rsi_forget_elements(past);
    past->count = count;
}

bool rsi_note_unsure(noise_judge *j, int variant, int against)
{
    rsi_noise_history *past = j->past;
    resize(past, j->in[against].whole.count);
    if (!past->unsure && !(past->unsure = calloc((size_t)past->count + 1, 1)))
        return false;
    double share = sqrt(rsi_epsilon_of(j, variant)) / 2; /* of itself, that it must be off by */
    for (rsi_reading_pair two = {&j->in[variant], &j->in[against]}; rsi_read_both(&two);) {
        for (int64_t i = 0; i < two.count; i++) {
            uint8_t *marks = &past->unsure[two.first + i];
            bool swayed = fabs(two.a[i] - two.b[i]) > share * fabs(two.b[i]);
            *marks = swayed ? UNSURE_EVER | UNSURE_NOW : *marks & UNSURE_EVER;
        }
    }
    return true;
}

/* NULL if the parameter's gradient has not been compared. */
static const uint8_t *unsure_marks(const noise_judge *j, int against)
{
    const rsi_noise_history *gradient =
        rsi_history_find(&j->histories, rsi_name_for(j->c->name, RSI_GRADIENT).text);
    return gradient && gradient->count == j->in[against].whole.count ? gradient->unsure : NULL;
}

double rsi_sure_error(const noise_judge *j, int variant, int against)
{
    const uint8_t *marks = unsure_marks(j, against);
    double squares = 0, whole = rsi_error_of(j, variant, against);
    if (!marks || !isfinite(whole))
        return whole;
    for (rsi_reading_pair two = {&j->in[variant], &j->in[against]}; rsi_read_both(&two);)
        for (int64_t i = 0; i < two.count; i++)
            if (!marks[two.first + i])
                squares += (two.a[i] - two.b[i]) * (two.a[i] - two.b[i]);
    return sqrt(squares);
}

bool rsi_keep_weights(noise_judge *j)
{
    rsi_noise_history *past = j->past;
    resize(past, j->in[j->truth].whole.count);
    bool all_followed = true;
    for (int plain = 1; plain <= j->plan->subject; plain++)
        all_followed &= rsi_is_followed(j, plain);
    for (int v = 0; v < j->plan->variant_count; v++) {
        bool kept = !all_followed && j->plan->variants[v].role != RSI_SHUFFLED &&
                    rsi_readable(&j->in[v]) && j->in[v].whole.count == past->count;
        free(past->before[v]);
        past->before[v] = kept ? malloc((size_t)(past->count + 1) * sizeof(double)) : NULL;
        if (kept && !past->before[v])
            return false;
        if (kept)
            rsi_assembly_gather(&j->in[v], past->before[v]);
    }
    return true;
}

typedef struct {
    rsi_update_products products;
    double error, length_error;
} change;

/* A follower that began late has the reference's past. */
static const double *values_before(const noise_judge *j, int variant)
{
    bool follows = j->plan->variants[variant].role == RSI_FOLLOWER;
    return j->past->before[follows && !j->past->before[variant] ? j->truth : variant];
}

static change measure_change(const noise_judge *j, int variant, int against, const uint8_t *marks)
{
    const double *own = values_before(j, variant), *expected = values_before(j, against);
    change found = {0};
    for (rsi_reading_pair two = {&j->in[variant], &j->in[against]}; rsi_read_both(&two);) {
        for (int64_t i = 0, at = two.first; i < two.count; i++, at++) {
            double a = two.a[i] - own[at], b = two.b[i] - expected[at];
            found.products.found += a * a;
            found.products.expected += b * b;
            found.products.both += a * b;
            found.error += marks && marks[at] & UNSURE_NOW ? 0 : (a - b) * (a - b);
        }
    }
    found.error = sqrt(found.error);
    found.length_error = fabs(sqrt(found.products.found) - sqrt(found.products.expected));
    return found;
}

static bool has_changed_measurably(const noise_judge *j, int variant, int against)
{
    return values_before(j, variant) && values_before(j, against) &&
           j->past->count == j->in[against].whole.count &&
           isfinite(rsi_error_of(j, variant, against));
}

/* The most that a nudge has done to the change. */
static change change_noise(const noise_judge *j, int against)
{
    change noise = {0};
    for (int v = 0; v < j->plan->variant_count; v++) {
        const rsi_variant *twin = &j->plan->variants[v];
        if (twin->role != RSI_NUDGED || !has_changed_measurably(j, v, against))
            continue;
        change nudged = measure_change(j, v, against, NULL);
        noise.error = fmax(noise.error, nudged.error / fabs(twin->nudge_gain));
        noise.length_error = fmax(noise.length_error, nudged.length_error / fabs(twin->nudge_gain));
    }
    return noise;
}

bool rsi_change_differs(noise_judge *j, int variant, int against, rsi_draft *draft)
{
    rsi_comparison *c = j->c;
    if (!has_changed_measurably(j, variant, against))
        return false;
    change found = measure_change(j, variant, against, unsure_marks(j, against));
    change noise = change_noise(j, against);
    double length = sqrt(found.products.expected), margin = rsi_margin_of(j, variant);
    if (length == 0 && found.products.found == 0)
        return false;

    /* Roundings of many elements mostly cancel in a length. */
    double rounding = rs_dtype_epsilon(j->in[against].recorded) * c->of[against].l2 / 2;
    double error_noise = fmax(noise.error, fmax(rounding, rsi_least_noise(j, variant, length)));
    double length_noise = fmax(fmax(noise.length_error, rsi_least_noise(j, variant, length)),
                               error_noise / sqrt((double)j->past->count));
    double share = fmax(found.error / error_noise, found.length_error / length_noise) / margin;
    rsi_check_bound(&c->implied_update, margin * length_noise < length, share,
                    found.error / length);
    if (share <= 1)
        return false;
    rsi_draft_begin(draft, "wrong", c, variant);
    rsi_draft_append(draft, "%s gets a wrong update: it %s", c->name,
                     rsi_update_text(found.products).text);
    return true;
}
