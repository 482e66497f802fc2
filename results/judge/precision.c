/* Code that is right in f64 may still lose precision in the requested dtype. So its error from the
 * f64 result is set beside one rank's own. These runs are left to themselves, so the check ends
 * when training has parted their weights; updates and the runs in f64 are judged beyond that. */
#include <math.h>

#include "noise_state.h"

static double own_noise(const noise_judge *j)
{
    return fmax(rsi_error_of(j, 0, j->truth), rsi_twin_error(j, 0, RSI_NUDGED, j->truth, fmax));
}

static const char *dtype_name(const noise_judge *j)
{
    return rs_dtype_name(j->plan->variants[j->plan->subject].dtype);
}

/* The references are finite, or the run would be undecided already. */
static void judge_overflow(noise_judge *j)
{
    int subject = j->plan->subject;
    bool every_run = true;
    for (int v = 0; v < j->plan->variant_count; v++) {
        const rsi_variant *twin = &j->plan->variants[v];
        if (twin->role == RSI_NUDGED)
            every_run &= rsi_overflows(j->c, v) == (twin->twin == subject);
    }
    rsi_draft *draft = every_run ? &j->imprecise : &j->parted;
    j->c->check.failed |= every_run;
    if (draft->class)
        return;
    rsi_draft_begin(draft, every_run ? "precision" : "undecided", j->c, subject);
    rsi_draft_append(draft, "%s is right in f64, but in %s it overflows", j->c->name,
                     dtype_name(j));
    if (every_run)
        rsi_draft_append(draft,
                         ", and %s's does not\nLook for a sum that is divided only afterwards.",
                         j->plan->variants[0].name);
    else
        rsi_draft_append(draft, ", as a rounding error can make the reference do");
}

void rsi_notice_overflows(noise_judge *j)
{
    for (int plain = 1; plain < j->plan->subject && !j->unplaced.class; plain++) {
        if (!rsi_overflows(j->c, plain) || j->c->tensor->origin == RSI_AUTOMATIC_OUTPUT)
            continue;
        rsi_draft_begin(&j->unplaced, "undecided", j->c, plain);
        rsi_draft_append(&j->unplaced,
                         "%s is right in f64, but in %s it overflows\n"
                         "Only the last variant's precision is judged, so make this one the last.",
                         j->c->name, rs_dtype_name(j->plan->variants[plain].dtype));
    }
}

static void report_imprecise(noise_judge *j, double usual)
{
    int subject = j->plan->subject, truth = j->truth;
    double norm = j->c->of[truth].l2;
    rsi_draft_begin(&j->imprecise, "precision", j->c, subject);
    rsi_draft_append(
        &j->imprecise,
        "%s is right in f64, but in %s it is off by %s%s, where %s is off by %s\n"
        "Rounding on one rank explains %s at most. Look for a long sum in a short type.",
        j->c->name, dtype_name(j), rsi_size_text(rsi_error_of(j, subject, truth), norm, 3).text,
        rsi_in_norm(j), j->plan->variants[0].name,
        rsi_size_text(rsi_error_of(j, 0, truth), norm, 2).text, rsi_size_text(usual, norm, 2).text);
}

/* Every run of the variant must be far worse than the worst of the reference's: one unlucky
 * rounding, such as one that flips a ReLU, is not a property of the code. */
void rsi_judge_precision(noise_judge *j, bool comparable)
{
    rsi_comparison *c = j->c;
    rsi_noise_history *past = j->past;
    int subject = j->plan->subject, truth = j->truth;
    bool is_output = c->tensor->origin == RSI_AUTOMATIC_OUTPUT;
    if (rsi_overflows(c, subject) && !is_output) {
        judge_overflow(j);
        return;
    }
    double noise = own_noise(j), whole_error = rsi_error_of(j, subject, truth);
    bool ended = j->last_precise >= 0 && c->step > j->last_precise;
    if (ended || !comparable || !isfinite(whole_error) || !isfinite(noise))
        return;

    past->own_noise = fmax(past->own_noise, noise);
    past->largest_size = fmax(past->largest_size, c->of[truth].l2);
    double least = rsi_least_noise(j, subject, past->largest_size);
    double usual = fmax(past->own_noise, least), bound = rsi_coarse_margin(&j->in[subject]) * usual;
    double error = fmin(whole_error, rsi_twin_error(j, subject, RSI_NUDGED, truth, fmin));
    if (c->tensor->kind == RSI_PARAMETER) {
        if (whole_error > bound / 2 || noise > 4 * least)
            j->last_precise = c->step;
        if (rsi_is_followed(j, subject))
            return;
        error = fmin(error, rsi_sure_error(j, subject, truth));
    }
    if (error > bound && c->of[truth].l2 == 0)
        bound = fmax(bound, rsi_coarse_margin(&j->in[subject]) *
                                rsi_cancelled_noise(j, rsi_between(c, subject, truth)));

    double share = error == 0 ? 0 : error / bound;
    c->shares[rsi_pair_index(c->pairs, subject, truth)] = share;
    if (is_output)
        return;
    if (bound < c->of[truth].l2 || share > 1)
        rsi_check_bound(&c->check, true, share, error / c->of[truth].l2);
    if (share > 1 && !j->imprecise.class)
        report_imprecise(j, usual);
}
