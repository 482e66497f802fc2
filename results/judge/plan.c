#include "plan.h"

#include <math.h>
#include <stdio.h>

void rsi_plan_add(rsi_run_plan *plan, const char *name, int ranks, rs_dtype dtype)
{
    plan->subject = plan->variant_count++;
    rsi_variant *added = &plan->variants[plan->subject];
    *added = (rsi_variant){.twin = plan->subject, .ranks = ranks, .dtype = dtype, .nudge_gain = 1};
    snprintf(added->name, sizeof added->name, "%s", name);
}

static void add_twin(rsi_run_plan *plan, int plain, rsi_role role, double nudge)
{
    static const char *const suffixes[] = {[RSI_EXACT] = "f64",
                                           [RSI_NUDGED] = "nudged",
                                           [RSI_EXACT_NUDGED] = "f64-nudged",
                                           [RSI_SHUFFLED] = "shuffled",
                                           [RSI_FOLLOWER] = "following"};
    rsi_variant twin = plan->variants[plain];
    twin.role = role;
    twin.nudge = nudge;
    twin.nudge_seed = (uint64_t)plan->variant_count;
    twin.shows_updates = false;
    if (role == RSI_EXACT || role == RSI_EXACT_NUDGED)
        twin.dtype = RS_F64;
    snprintf(twin.name, sizeof twin.name, "%.40s@%s", plan->variants[plain].name, suffixes[role]);
    plan->variants[plan->variant_count++] = twin;
}

int rsi_finest(const rsi_run_plan *plan, int plain)
{
    for (int v = 0; v < plan->variant_count; v++)
        if (plan->variants[v].role == RSI_EXACT && plan->variants[v].twin == plain)
            return v;
    return plain;
}

int rsi_follower_of(const rsi_run_plan *plan, int leader)
{
    for (int v = 0; v < plan->variant_count; v++)
        if (plan->variants[v].role == RSI_FOLLOWER && plan->variants[v].leader == leader)
            return v;
    return 0;
}

static void follow(rsi_run_plan *plan, int follower, int leader)
{
    plan->variants[follower].leader = leader;
    plan->variants[follower].shows_updates = plan->variants[leader].shows_updates = true;
}

/* Several ranks may run ahead of their turn, and so of their leader; one cannot. */
static bool can_follow(const rsi_run_plan *plan)
{
    return plan->variants[0].ranks == 1;
}

static void add_follower(rsi_run_plan *plan, int leader)
{
    if (!can_follow(plan) || rsi_follower_of(plan, leader))
        return;
    int reference = plan->variants[leader].role == RSI_EXACT ? rsi_finest(plan, 0) : 0;
    add_twin(plan, 0, RSI_FOLLOWER, 0);
    plan->variants[plan->variant_count - 1].dtype = plan->variants[reference].dtype;
    follow(plan, plan->variant_count - 1, leader);
    plan->variants[reference].shows_updates = true; /* to show an update that the leader lacks */
}

void rsi_plan_follow(rsi_run_plan *plan)
{
    for (const rsi_rule *rule = plan->rules; rule < plan->rules + plan->rule_count; rule++)
        if (rule->against == 0)
            add_follower(plan, rule->variant);
}

void rsi_plan_verify(rsi_run_plan *plan, rsi_verify_means means)
{
    /* A few units in the last place, so that the nudge survives its own rounding. */
    double exact_nudge = 4 * rs_dtype_epsilon(RS_F64);
    double nudge = plan->is_script ? 0 : fmax(rs_dtype_epsilon(means.coarsest) / 2, exact_nudge);

    plan->verifying = true;
    for (int plain = 0; means.in_f64 && plain <= plan->subject; plain++)
        add_twin(plan, plain, RSI_EXACT, 0);
    for (int i = 0; i < RSI_REPEATS; i++) {
        add_twin(plan, 0, RSI_NUDGED, nudge);
        if (means.shuffled)
            add_twin(plan, plan->subject, RSI_SHUFFLED, 0);
        if (means.in_f64) {
            add_twin(plan, 0, RSI_EXACT_NUDGED, exact_nudge);
            add_twin(plan, plan->subject, RSI_NUDGED, nudge);
        }
    }

    /* The twins that measure the noise of the finest runs must not part from them either. */
    rsi_role measuring = means.in_f64 ? RSI_EXACT_NUDGED : RSI_NUDGED;
    for (int v = 0; can_follow(plan) && v < plan->variant_count; v++)
        if (plan->variants[v].role == measuring)
            follow(plan, v, rsi_finest(plan, plan->subject));
    for (int plain = 1; plain <= plan->subject; plain++) {
        add_follower(plan, rsi_finest(plan, plain));
        add_follower(plan, plain);
    }
}

/* In f32 a rounding error flips a ReLU rarely, and then moves a gradient by far more than the
 * margin. Two large and opposite nudges nearly always flip the same ReLU, and so show it to be
 * noise. */
void rsi_plan_rounds_to(rsi_run_plan *plan, rs_dtype dtype)
{
    double nudge = rs_dtype_epsilon(dtype) / 2, gain = dtype == RS_F32 ? 16 : 1;
    for (int v = 0; v < plan->variant_count; v++) {
        rsi_variant *twin = &plan->variants[v];
        if (twin->role != RSI_NUDGED || nudge <= twin->nudge)
            continue;
        twin->nudge = nudge;
        twin->nudge_gain = gain;
        twin->nudge_seed = dtype == RS_F32 ? 0 : (uint64_t)v;
        gain = dtype == RS_F32 ? -gain : gain;
    }
}

bool rsi_is_stored(const rsi_variant *variant)
{
    return variant->role == RSI_PLAIN || variant->role == RSI_EXACT;
}
