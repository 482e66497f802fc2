/* Which records the noise judge counts, and what it makes of one that only one side has. */
#include <string.h>

#include "noise_state.h"

int rsi_reference_of(const noise_judge *j, int fine)
{
    return rsi_follower_or(j->judging, fine, j->truth);
}

int rsi_subjects_reference(const noise_judge *j)
{
    return rsi_reference_of(j, rsi_finest(j->plan, j->plan->subject));
}

/* A comparison of two other variants says nothing of a name that the reference lacks. */
bool rsi_is_meant_to_match(const noise_judge *j, int plain)
{
    const rsi_run_plan *plan = j->plan;
    for (const rsi_rule *rule = plan->rules; rule < plan->rules + plan->rule_count; rule++)
        if ((rule->variant == plain || rule->against == plain) &&
            (rule->variant == 0 || rule->against == 0 || j->in[0].count) &&
            rsi_name_matches(rule->pattern, j->c->name))
            return true;
    return plan->rule_count == 0 || j->c->tensor->origin != RSI_RECORDED;
}

bool rsi_is_evidence(const noise_judge *j, int variant)
{
    const rsi_assembly *found = &j->in[variant], *expected = &j->in[rsi_subjects_reference(j)];
    return j->c->tensor->origin == RSI_RECORDED ||
           (rsi_readable(found) && found->fault != RSI_GAP && expected->count && !expected->fault &&
            rsi_same_whole(&found->whole, &expected->whole));
}

bool rsi_is_followed(const noise_judge *j, int variant)
{
    return j->past->followed >> j->plan->variants[variant].twin & 1;
}

/* A variant may update by hand throughout. One that stops calling its optimizer has probably left
 * an update out, which only its weights or a later step can show. */
static void notice_lone_update(noise_judge *j, int variant)
{
    int plain = j->plan->variants[variant].twin;
    if (j->unseen.class || !(j->past->paired >> plain & 1))
        return;
    rsi_name name = {""};
    memcpy(name.text, j->c->name, strlen(j->c->name) - strlen(".grad"));
    const rsi_noise_history *weights = rsi_history_find(&j->histories, name.text);
    if (weights && weights->shown_at[plain] == j->c->step)
        return;
    bool made = j->in[variant].count;
    rsi_draft_begin(&j->unseen, "undecided", j->c, plain);
    rsi_draft_append(&j->unseen,
                     "%s gets an update from %s's optimizer, but this time none from %s's\n"
                     "No later record shows the result. Look for a step that is left out.",
                     name.text, j->plan->variants[made ? plain : 0].name,
                     j->plan->variants[made ? 0 : plain].name);
}

/* A script's user has asked for its parameters, so one that cannot be compared is no pass. Where
 * the two runs name or cut a parameter differently, the script may still be right. */
bool rsi_is_missing(noise_judge *j, int variant, int against, rsi_draft *draft)
{
    rsi_comparison *c = j->c;
    bool has = j->in[variant].count, expected = j->in[against].count;
    if (!has && !expected)
        return false;
    rsi_check_cover(&c->check, has && expected ? RSI_UNPLACED : RSI_ONE_SIDED);
    bool is_zero_gradient = c->tensor->kind == RSI_GRADIENT && has != expected &&
                            c->of[variant].max_abs + c->of[against].max_abs == 0;
    if (!j->plan->is_script && has != expected && !is_zero_gradient)
        notice_lone_update(j, variant);
    if (!j->plan->is_script || c->tensor->origin != RSI_AUTOMATIC_PARAMETER || is_zero_gradient)
        return false;

    rsi_draft_unmatched(draft, c, rsi_between(c, variant, against));
    if (has != expected && c->step > 0 && !j->unplaced.class)
        return true;
    if (j->unplaced.class)
        return false;
    if (j->in[variant].fault)
        rsi_draft_fault(draft, c, variant);
    j->unplaced = *draft;
    j->unplaced.class = "undecided";
    rsi_draft_append(
        &j->unplaced,
        "\nA watched parameter needs the name and shape that it has on one rank. Make a "
        "shard a DTensor, or record the whole tensor in its place.");
    return false;
}
