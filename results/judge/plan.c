#include "plan.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>

void rsi_plan_add(rsi_run_plan *plan, const char *name, int ranks, rs_dtype dtype)
{
    plan->subject = plan->variant_count++;
    rsi_variant *added = &plan->variants[plan->subject];
    *added = (rsi_variant){.twin = plan->subject, .ranks = ranks, .dtype = dtype};
    snprintf(added->name, sizeof added->name, "%s", name);
}

static void add_twin(rsi_run_plan *plan, int plain, rsi_role role, double nudge)
{
    static const char *const suffixes[] = {[RSI_EXACT] = "f64",
                                           [RSI_NUDGED] = "nudged",
                                           [RSI_EXACT_NUDGED] = "f64-nudged",
                                           [RSI_SHUFFLED] = "shuffled"};
    rsi_variant twin = plan->variants[plain];
    twin.role = role;
    twin.nudge = nudge;
    if (role == RSI_EXACT || role == RSI_EXACT_NUDGED)
        twin.dtype = RS_F64;
    snprintf(twin.name, sizeof twin.name, "%.40s@%s", plan->variants[plain].name, suffixes[role]);
    plan->variants[plan->variant_count++] = twin;
}

void rsi_plan_verify(rsi_run_plan *plan, rsi_verify_means means)
{
    /* A few units in the last place, so that the nudge survives its own rounding. */
    double exact_nudge = 4 * rs_dtype_epsilon(RS_F64);
    double nudge = fmax(rs_dtype_epsilon(means.coarsest) / 2, exact_nudge);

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
}

bool rsi_is_stored(const rsi_variant *variant)
{
    return variant->role == RSI_PLAIN || variant->role == RSI_EXACT;
}

bool rsi_name_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}
