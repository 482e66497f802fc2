/* The extra variants that verify runs beside a scenario's own; results/judge/referee.c uses them.
 */
#include <math.h>

#include "runner.h"

enum { REPEATS = 2 };

static void add_twin(rsi_terms *terms, int plain, rsi_role role, rs_dtype dtype, double nudge)
{
    static const char *const suffixes[] = {[RSI_EXACT] = "f64",
                                           [RSI_NUDGED] = "nudged",
                                           [RSI_EXACT_NUDGED] = "f64-nudged",
                                           [RSI_SHUFFLED] = "shuffled"};
    rsi_variant_info twin = {"", role, plain, terms->variants[plain].ranks, dtype, nudge};
    snprintf(twin.name, sizeof twin.name, "%.40s@%s", terms->variants[plain].name, suffixes[role]);
    terms->variants[terms->variant_count++] = twin;
}

bool rsi_add_verifying_variants(rsi_plan *plan, rsi_problem *problem)
{
    const rs_scenario *s = &plan->scenario;
    rsi_terms *terms = &plan->job.terms;
    int subject = terms->subject;
    if (subject == 0)
        return rsi_reject(problem, "verify needs a reference, but %s",
                          s->variant_count > 1 ? "--no-reference leaves it out"
                                               : "the scenario has only one variant");
    terms->verifying = true;

    rs_dtype dtype = terms->variants[subject].dtype;
    bool in_f64_too = !s->low_precision && dtype != RS_F64;
    /* A few units in the last place, so that the nudge survives its own rounding. */
    double exact_nudge = 4 * rs_dtype_epsilon(RS_F64);
    rs_dtype coarsest =
        rs_dtype_epsilon(s->low_dtype) > rs_dtype_epsilon(dtype) ? s->low_dtype : dtype;
    double nudge = fmax(rs_dtype_epsilon(coarsest) / 2, exact_nudge);

    for (int plain = 0; in_f64_too && plain <= subject; plain++)
        add_twin(terms, plain, RSI_EXACT, RS_F64, 0);
    for (int i = 0; i < REPEATS; i++) {
        add_twin(terms, 0, RSI_NUDGED, terms->variants[0].dtype, nudge);
        add_twin(terms, subject, RSI_SHUFFLED, dtype, 0);
        if (in_f64_too) {
            add_twin(terms, 0, RSI_EXACT_NUDGED, RS_F64, exact_nudge);
            add_twin(terms, subject, RSI_NUDGED, dtype, nudge);
        }
    }

    char *note = plan->job.note;
    if (s->low_precision)
        rsi_append(note, sizeof plan->job.note,
                   "Not checked in f64, since %s rounds to %s. Checks: differences against the "
                   "measured noise, ",
                   s->low_precision, rs_dtype_name(s->low_dtype));
    else
        rsi_append(note, sizeof plan->job.note, "Checks: differences in f64, %s",
                   in_f64_too
                       ? rsi_format("%s errors against one rank's, ", rs_dtype_name(coarsest)).text
                       : "");
    rsi_append(note, sizeof plan->job.note, "replicas, %d shuffled schedules.", REPEATS);
    return true;
}
