/* The noise judge, for `verify`. It needs no tolerance, because it measures what rounding does.
 *
 * Rounding errors shrink with precision and bugs do not. So the finest run of a variant, in f64 if
 * there is one, must match its follower to within a multiple of the noise: how far that moves when
 * its inputs and weights are nudged by a rounding error. No bound depends on the variant's own
 * error. docs/verify.md has the method and its calibration. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "method.h"
#include "noise_state.h"
#include "update_check.h"

static void *begin(rsi_judging *judging)
{
    noise_judge *j = calloc(1, sizeof *j);
    if (!j)
        return NULL;
    const rsi_run_plan *plan = judging->plan;
    *j = (noise_judge){.judging = judging,
                       .plan = plan,
                       .truth = rsi_finest(plan, 0),
                       .histories.bytes = sizeof(rsi_noise_history),
                       .last_precise = -1};
    for (int v = 0; v < plan->variant_count; v++) {
        const rsi_variant *variant = &plan->variants[v];
        if (variant->role == RSI_FOLLOWER)
            rsi_pair_add(&judging->pairs, variant->leader, v, false);
        else if (v != j->truth && variant->role != RSI_SHUFFLED)
            rsi_pair_add(&judging->pairs, v, j->truth, rsi_is_stored(variant));
        if (variant->leader && variant->role != RSI_FOLLOWER)
            rsi_pair_add(&judging->pairs, v, rsi_follower_of(plan, variant->leader), false);
    }
    return j;
}

static void free_judge(void *self)
{
    noise_judge *j = self;
    for (rsi_noise_history *past = NULL; (past = rsi_history_next(&j->histories, past));)
        rsi_forget_elements(past);
    rsi_histories_clear(&j->histories);
    free(j);
}

static bool is_output(const noise_judge *j)
{
    return j->c->tensor->origin == RSI_AUTOMATIC_OUTPUT;
}

/* ---- Faults that need no bound ---- */

static bool does_not_assemble(const noise_judge *j, int variant, rsi_draft *draft)
{
    rsi_fault fault = j->in[variant].fault;
    if (!fault || !rsi_is_evidence(j, variant))
        return false;
    rsi_draft_fault(draft, j->c, variant);
    if (fault == RSI_DRIFT)
        rsi_draft_append(draft, "\nCopies must agree. Look for a reduction that is missing or is "
                                "over the wrong group.");
    return true;
}

static bool depends_on_schedule(const noise_judge *j, rsi_draft *draft)
{
    for (int v = 0; j->c->tensor->origin != RSI_AT_UPDATE && v < j->plan->variant_count; v++) {
        int twin = j->plan->variants[v].twin;
        if (j->plan->variants[v].role != RSI_SHUFFLED || j->c->of[v].hash == j->c->of[twin].hash)
            continue;
        rsi_draft_begin(draft, "schedule", j->c, twin);
        rsi_draft_append(
            draft,
            "%s changes with the order in which ranks run\n"
            "Ranks may share memory outside the bus, or read some that was never written.",
            j->c->name);
        return true;
    }
    return false;
}

/* ---- When nothing can be told ---- */

static void give_up(noise_judge *j, const rsi_draft *reason, int64_t from_step)
{
    if (j->undecided.class)
        return;
    j->undecided = (rsi_draft){.class = "undecided", .variant = reason->variant, .step = from_step};
    rsi_append(j->undecided.tensor, sizeof j->undecided.tensor, "%s", reason->tensor);
    rsi_draft_append(&j->undecided, "undecided from step %" PRId64 ": %s\n", from_step,
                     reason->message);
    if (from_step > 1)
        rsi_draft_append(&j->undecided, "The steps before it are right. ");
    rsi_draft_append(&j->undecided, "Try %s%slarger sizes or a finer dtype.",
                     from_step > 1 ? "fewer steps, " : "",
                     from_step > 1 || *reason->tensor ? "a lower learning rate, " : "");
}

static void notice_overflow_of_reference(noise_judge *j)
{
    for (int v = 0; v < j->plan->variant_count && !is_output(j); v++) {
        const rsi_variant *variant = &j->plan->variants[v];
        /* Once there is a follower, the reference's own records at an update come and go. */
        bool counts = variant->leader || (rsi_is_stored(variant) && variant->twin == 0 &&
                                          j->c->tensor->origin != RSI_AT_UPDATE);
        if (!counts || j->in[v].fault || !rsi_overflows(j->c, v))
            continue;
        rsi_draft reason;
        rsi_draft_fault(&reason, j->c, v);
        reason.variant = 0;
        rsi_draft_append(&reason, ", so the reference itself overflows%s%s",
                         j->plan->is_script ? "" : " ",
                         j->plan->is_script ? "" : rs_dtype_name(variant->dtype));
        give_up(j, &reason, j->c->step);
        return;
    }
}

/* ---- Differences ---- */

static double recent_noise(noise_judge *j, int fine, double size)
{
    double now = rsi_measured_noise(j);
    /* Only the subject's step goes into the memory. */
    rsi_noise_history copy = *j->past;
    rsi_noise_history *past = j->plan->variants[fine].twin == j->plan->subject ? j->past : &copy;
    size = rsi_recent(&past->usual_size, size);
    double noise = fmax(rsi_recent(&past->usual_noise, now), rsi_least_noise(j, fine, size));
    return isinf(now) ? now : noise;
}

static void count_blindness(noise_judge *j, bool blind)
{
    rsi_record_kind kind = j->c->tensor->kind;
    if (kind == RSI_PARAMETER || is_output(j))
        return;
    *(kind == RSI_GRADIENT ? &j->gradients.all : &j->results.all) += 1;
    *(kind == RSI_GRADIENT ? &j->gradients.blind : &j->results.blind) += blind;
}

static void explain_difference(const noise_judge *j, const rsi_distance *pair, double noise,
                               double size, rsi_draft *draft)
{
    double margin = rsi_margin_of(j, pair->variant);
    rsi_draft_begin(draft, "wrong", j->c, pair->variant);
    rsi_draft_append(
        draft, "%s is the first tensor that differs from %s%s: by %s%s, where rounding explains %s",
        j->c->name, j->plan->variants[0].name, j->truth ? ", even in f64" : "",
        rsi_size_text(pair->l2, size, 3).text, rsi_in_norm(j), rsi_size_text(noise, size, 1).text);
    rsi_describe_error(draft, j->c, pair, margin * noise, &j->past->earlier, &j->judging->hooks);
    if (j->in[pair->against].recorded == RS_F64 && !rsi_is_coarse(j, pair->variant) &&
        pair->l2 < rs_dtype_epsilon(RS_F32) * size)
        rsi_draft_append(draft,
                         "\nThat is within f32's rounding: look for a cast or a constant in f32.");
}

static bool are_free_weights(const noise_judge *j, int fine)
{
    return j->c->tensor->kind == RSI_PARAMETER && !rsi_is_followed(j, fine);
}

/* Weights that Adam has sent apart are no mistake, but nothing computed from them can be judged. */
static double error_of_free_weights(noise_judge *j, const rsi_distance *pair, double bound)
{
    if (pair->l2 > bound && !j->parted.class) {
        rsi_draft_begin(&j->parted, "undecided", j->c, pair->variant);
        rsi_draft_append(
            &j->parted,
            "%s has parted from the reference by %s, as an optimizer can make it where a "
            "gradient is all rounding",
            j->c->name, rsi_size_text(pair->l2, j->c->of[pair->against].l2, 2).text);
    }
    return rsi_sure_error(j, pair->variant, pair->against);
}

static bool differs(noise_judge *j, int fine, rsi_draft *draft)
{
    rsi_comparison *c = j->c;
    const rsi_distance *pair = rsi_between(c, fine, rsi_reference_of(j, fine));
    if (!pair->measured) {
        rsi_draft_unmatched(draft, c, pair);
        return j->in[fine].count || j->in[pair->against].count;
    }
    int plain = j->plan->variants[fine].twin;
    if (c->tensor->kind == RSI_GRADIENT && c->tensor->origin != RSI_RECORDED)
        j->past->paired |= 1U << plain;
    double size = rsi_size_at_stake(j, pair), noise = recent_noise(j, fine, size);
    double margin = rsi_margin_of(j, fine), error = pair->l2;
    if (error > margin * noise && c->of[pair->against].l2 == 0)
        noise = fmax(noise, rsi_cancelled_noise(j, pair));
    if (error > margin * noise && rsi_nudges_may_have_missed(j, pair)) {
        rsi_check_cover(&c->check, RSI_BELOW_BOUND);
        return false;
    }
    if (are_free_weights(j, fine) && rsi_is_coarse(j, fine)) {
        if (rsi_change_differs(j, fine, pair->against, draft))
            return true;
        error = error_of_free_weights(j, pair, margin * noise);
    }

    double share = error == 0 || isinf(noise) ? 0 : error / (margin * noise);
    bool blind = pair->l2 > 0 && margin * noise >= c->of[pair->against].l2;
    c->shares[rsi_pair_index(c->pairs, fine, j->truth)] = share;
    rsi_check_bound(&c->check, !blind, share, pair->rel_l2);
    if (c->of[pair->against].l2 > 0)
        count_blindness(j, blind);
    /* In f64 the weights' own bound is far below any update. */
    bool shows_update = are_free_weights(j, fine) && !rsi_is_coarse(j, fine) && c->step > 0;
    if (shows_update)
        j->past->shown_at[plain] = c->step;
    if (shows_update && share > 1)
        rsi_check_bound(&c->implied_update, true, share, NAN);
    else if (shows_update)
        rsi_check_cover(&c->implied_update, c->check.coverage);
    if (share > 1)
        explain_difference(j, pair, noise, size, draft);
    return share > 1;
}

static bool is_wrong_in(noise_judge *j, int plain, rsi_draft *draft)
{
    int fine = rsi_finest(j->plan, plain);
    if (does_not_assemble(j, fine, draft))
        return true;
    if (plain > 0 && j->undecided.class)
        rsi_check_cover(&j->c->check, RSI_UNDECIDED);
    else if (plain > 0 && !rsi_is_evidence(j, fine))
        return rsi_is_missing(j, fine, rsi_reference_of(j, fine), draft);
    else if (plain > 0 && rsi_overflows(j->c, fine))
        return rsi_draft_fault(draft, j->c, fine);
    else if (plain > 0 && !rsi_is_meant_to_match(j, plain))
        rsi_check_cover(&j->c->check, RSI_NO_RULE);
    else if (plain > 0 && differs(j, fine, draft))
        return true;
    return does_not_assemble(j, plain, draft);
}

static bool is_wrong(noise_judge *j, rsi_draft *draft)
{
    for (int plain = 0; plain <= j->plan->subject; plain++) {
        if (is_wrong_in(j, plain, draft)) {
            draft->variant = plain;
            return true;
        }
    }
    return depends_on_schedule(j, draft);
}

static void report_wrong(noise_judge *j, const rsi_draft *draft)
{
    j->c->check.failed = true;
    if (j->wrong.class)
        return;
    j->wrong = j->suspect.class ? j->suspect : *draft;
    if (j->suspect.class)
        rsi_draft_append(&j->wrong,
                         "\nThe first result that it spoils is %s; start there if this output is "
                         "meant to be partial.",
                         draft->tensor);
    if (j->past->earlier.step > 0 && j->past->earlier.step < j->c->step && !j->undecided.class)
        rsi_draft_append(&j->wrong, "\nEverything was right at step %" PRId64 ".",
                         j->past->earlier.step);
}

/* An update that is right in f64 and not in the requested dtype has lost precision. */
static void judge_update_of(noise_judge *j, int leader)
{
    int follower = rsi_follower_or(j->judging, leader, 0);
    bool is_finest = leader == rsi_finest(j->plan, j->plan->variants[leader].twin);
    rsi_draft draft;
    if (j->undecided.class)
        rsi_check_cover(&j->c->check, RSI_UNDECIDED);
    else if (!follower)
        rsi_check_cover(&j->c->check, RSI_ONE_SIDED);
    else if (!rsi_update_differs(j->c, leader, follower, !j->wrong.class,
                                 is_finest ? "wrong" : "precision", &draft))
        return;
    else if (is_finest)
        report_wrong(j, &draft);
    else if (!j->imprecise.class)
        j->imprecise = draft;
}

static void judge_update(noise_judge *j)
{
    j->suspect.class = NULL; /* every gradient has been right since */
    for (int v = 0; v < j->plan->variant_count; v++)
        if (j->plan->variants[v].role == RSI_FOLLOWER)
            judge_update_of(j, j->plan->variants[v].leader);
}

/* A module's output may rightly be a partial sum, so it is only a suspect: it shows where a proven
 * error starts, unless something computed after it is right again. */
static void judge_value(noise_judge *j)
{
    rsi_comparison *c = j->c;
    int subject = j->plan->subject;
    rsi_draft draft;
    if (!is_wrong(j, &draft)) {
        if (c->check.coverage >= RSI_BELOW_BOUND && c->of[j->truth].l2 > 0)
            j->suspect.class = NULL;
        if (j->truth && !j->undecided.class && c->tensor->origin != RSI_AT_UPDATE) {
            rsi_notice_overflows(j);
            rsi_judge_precision(j,
                                rsi_is_meant_to_match(j, subject) && rsi_is_evidence(j, subject));
        }
    } else if (!is_output(j)) {
        report_wrong(j, &draft);
    } else if (!j->suspect.class) {
        j->suspect = draft;
    }
    if (is_output(j)) /* what cannot fail a run cannot pass it either */
        c->check = (rsi_check){0};
}

static bool remember(noise_judge *j)
{
    rsi_comparison *c = j->c;
    int subject = j->plan->subject, against = rsi_subjects_reference(j);
    j->past->earlier.seen = true;
    j->past->earlier.step = c->step;
    if (c->tensor->origin == RSI_AT_UPDATE)
        return true;
    if (rsi_readable(&j->in[against]))
        j->past->earlier.sketch = rsi_sketch(&j->in[against]);

    against = j->truth ? j->truth : against;
    if (!isfinite(rsi_error_of(j, subject, against)) || !rsi_is_coarse(j, subject))
        return true;
    if (c->tensor->kind == RSI_GRADIENT)
        return rsi_note_unsure(j, subject, against);
    return c->tensor->kind != RSI_PARAMETER || j->truth || rsi_keep_weights(j);
}

static bool judge_comparison(void *self, rsi_comparison *c)
{
    noise_judge *j = self;
    j->c = c;
    j->in = c->tensor->in;
    j->past = rsi_history_of(&j->histories, c->name);
    if (!j->past)
        return false;
    notice_overflow_of_reference(j);
    (c->tensor->kind == RSI_UPDATE ? judge_update : judge_value)(j);
    return remember(j);
}

/* ---- Steps ---- */

/* False when out of memory. */
static bool note_following(noise_judge *j, const rsi_record *update)
{
    const rsi_variant *variant = &j->plan->variants[update->variant];
    int plain = j->plan->variants[variant->leader].twin;
    if (variant->role != RSI_FOLLOWER || variant->leader != rsi_finest(j->plan, plain))
        return true;
    rsi_noise_history *past = rsi_history_of(&j->histories, update->name);
    if (past)
        past->followed = (past->followed & ~(1U << plain)) | (update->before ? 1U << plain : 0);
    return past != NULL;
}

static bool begin_step(void *self)
{
    noise_judge *j = self;
    const rsi_step_records *records = &j->judging->records;
    if (j->parted.class && records->count)
        give_up(j, &j->parted, j->judging->step);
    if (records->count)
        j->unseen.class = NULL;
    j->suspect.class = NULL;
    j->gradients.all = j->gradients.blind = j->results.all = j->results.blind = 0;

    for (int64_t i = 0; i < records->count; i++)
        if (records->at[i]->kind == RSI_UPDATE && !note_following(j, records->at[i]))
            return false;
    return true;
}

/* Where training amplifies rounding, the noise reaches the size of the results. An error beyond
 * even that proves nothing after the first step, since it no longer grows in proportion. */
static void end_step(void *self)
{
    noise_judge *j = self;
    int64_t step = j->judging->step;
    int64_t all = j->gradients.all ? j->gradients.all : j->results.all;
    int64_t blind = j->gradients.all ? j->gradients.blind : j->results.blind;
    bool doubtful = j->wrong.class && strcmp(j->wrong.class, "wrong") == 0 && step > 1;
    if (doubtful ? 2 * blind <= all : j->wrong.class || blind == 0 || blind < all)
        return;
    j->wrong.class = NULL;
    rsi_draft reason = {.variant = j->plan->subject};
    rsi_draft_append(&reason,
                     "a rounding error moves the reference's %s so far that even zeros would pass",
                     j->gradients.all ? "gradients" : "results");
    give_up(j, &reason, step);
}

static bool is_settled(const void *self)
{
    return ((const noise_judge *)self)->wrong.class != NULL;
}

static void finish(void *self)
{
    noise_judge *j = self;
    rsi_outcome *outcome = j->judging->outcome;
    const rsi_draft *drafts[] = {&j->wrong, &j->imprecise, &j->undecided, &j->unplaced, &j->unseen};
    for (int i = 0; i < RSI_COUNT(drafts); i++) {
        if (drafts[i]->class) {
            rsi_draft_file(drafts[i], j->plan, outcome);
            return;
        }
    }
    if (j->last_precise >= 0 && j->last_precise < outcome->steps)
        rsi_append(outcome->note, sizeof outcome->note,
                   "\nThe errors in %s were set against one rank's up to step %" PRId64
                   ", where training parts the runs.",
                   rs_dtype_name(j->plan->variants[j->plan->subject].dtype), j->last_precise);
}

const rsi_method rsi_noise_judge = {.begin = begin,
                                    .begin_step = begin_step,
                                    .end_step = end_step,
                                    .is_settled = is_settled,
                                    .judge = judge_comparison,
                                    .finish = finish,
                                    .free = free_judge};
