#include "routes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "map.h"
#include "scenario_rank.h"

/* ---- On a rank ---- */

/* The variant whose near ties this one takes, or 0. That one has had its turn, so its choices of
 * this step are in its logs. A nudged twin takes the subject's, since it measures what rounding may
 * do to the subject, and a flipped choice is part of that. */
static int guide_of(const rsi_run_plan *plan, int variant)
{
    const rsi_variant *own = &plan->variants[variant];
    if (own->leader)
        return own->leader;
    return own->role == RSI_NUDGED && own->twin == 0 && own->ranks == 1 ? plan->subject : 0;
}

/* All of a readable assembly, for free(). */
static double *gathered(rsi_assembly *assembly)
{
    double *values = calloc((size_t)assembly->whole.count + 1, sizeof *values);
    if (values)
        rsi_assembly_gather(assembly, values);
    return values;
}

typedef struct {
    int guide;
    const rs_tensor *scores; /* in f64 */
    double margin;
    rs_tensor *choices;
} guidance;

/* Takes the guide's row unless one of its experts is clearly below all those chosen here. */
static void take_if_near(int64_t *own, const double *guides, int64_t k, const double *scores,
                         int64_t count, double margin)
{
    double least = INFINITY;
    for (int64_t i = 0; i < k; i++)
        least = fmin(least, scores[own[i]]);
    for (int64_t i = 0; i < k; i++)
        if (guides[i] >= (double)count || !(scores[(int64_t)guides[i]] >= least - margin))
            return;
    for (int64_t i = 0; i < k; i++)
        own[i] = (int64_t)guides[i];
}

static bool take_near_ties(void *arg, rsi_named_tensor *tensor)
{
    const guidance *g = arg;
    rsi_assembly *assembly = &tensor->in[g->guide];
    if (!rsi_readable(assembly) || !rsi_same_whole(&assembly->whole, &g->choices->placement.region))
        return true;
    double *guides = gathered(assembly);
    if (!guides)
        return false;
    int64_t k = rs_dim(g->choices, -1), count = rs_dim(g->scores, -1),
            *own = rsi_write(g->choices, "route");
    const double *scores = rsi_read(g->scores, "route");
    for (int64_t row = 0; own && scores && !assembly->fault && row * k < g->choices->numel; row++) {
        int64_t global = rsi_placed_segment_at(&g->choices->placement, row * k).global;
        take_if_near(own + row * k, guides + global, k, scores + row * count, count, g->margin);
    }
    free(guides);
    return true;
}

/* How far apart rounding may leave two scores: far more than one rounding, since they come at the
 * end of many layers, and far less than scores usually are. */
static double margin_of(const rs_tensor *scores, rs_dtype dtype)
{
    const double *values = rsi_read(scores, "route");
    double largest = 0;
    for (int64_t i = 0; values && i < scores->numel; i++)
        largest = isfinite(values[i]) ? fmax(largest, fabs(values[i])) : largest;
    return (rs_dtype_wide(dtype) == dtype ? 256 : 16) * rs_dtype_epsilon(dtype) * largest;
}

static void follow(const rsi_scenario_rank *self, const char *name, const rs_tensor *scores,
                   rs_tensor *choices)
{
    const rsi_routes *routes = self->routes;
    int guide = guide_of(routes->plan, self->run->variant);
    if (!guide)
        return;
    rs_dtype dtype = rs_default_dtype(scores->rank); /* a router may be wider than its input */
    dtype = rs_dtype_epsilon(dtype) > rs_dtype_epsilon(scores->dtype) ? dtype : scores->dtype;
    guidance g = {guide, rsi_converted(scores, RS_F64, "route"), .choices = choices};
    g.margin = margin_of(g.scores, dtype);

    rsi_step_records found = {0};
    bool fine = rsi_peek_at_updates(&found, routes->logs.of[guide],
                                    routes->plan->variants[guide].ranks, self->run->step);
    int64_t kept = 0;
    for (int64_t i = 0; i < found.count; i++)
        if (strcmp(found.at[i]->name, name) == 0)
            found.at[kept++] = found.at[i];
    found.count = kept;
    if (!fine || !rsi_visit_named_tensors(&found, guide + 1, take_near_ties, &g))
        rs_rank_fail(scores->rank, RS_ERR_SYSTEM, "out of memory");
    free(found.at);
}

rs_tensor *rs_route(rs_rank *r, const char *name, rs_tensor *scores, int64_t k)
{
    scores = rsi_live_tensor(scores, "route");
    const rsi_scenario_rank *self = rsi_variant_rank_of(r, "route");
    if (!self || !name || !scores || scores->rank != r || !rs_dtype_is_float(scores->dtype))
        return rsi_refuse(r, "route: it needs a name, and float scores of this rank's");
    rs_scope_begin(r);
    rs_tensor *best;
    rs_topk(rs_detach(scores), k, -1, &best);
    rs_tensor *choices = rs_sort(best, -1, false, NULL);

    const rsi_variant *variant = &self->routes->plan->variants[self->run->variant];
    bool is_read = rsi_is_stored(variant) || variant->role == RSI_FOLLOWER;
    if (is_read && self->run->step >= self->run->first_wanted)
        rsi_side_log_add(&self->routes->logs, self->run, name, RSI_AT_UPDATE, choices);
    if (choices)
        follow(self, name, scores, choices);
    return rs_scope_end(r, choices);
}

/* ---- Between the turns ---- */

/* The variant whose choices the subject's are set against: the one in f64, or else the reference
 * from the same weights. */
static int standard_for(const rsi_run_plan *plan, const rsi_named_tensor *tensor)
{
    int truth = rsi_finest(plan, 0), follower = rsi_follower_of(plan, plan->subject);
    return truth || !tensor->in[follower].count ? truth : follower;
}

/* Marks the rows of k choices that differ from `expected`. False when out of memory. */
static bool mark_differing(bool *marks, rsi_assembly *found, const rsi_assembly *standard,
                           const double *expected, int64_t k)
{
    if (!rsi_readable(found) || !rsi_same_whole(&found->whole, &standard->whole))
        return true;
    double *values = gathered(found);
    if (!values)
        return false;
    for (int64_t i = 0; !found->fault && !standard->fault && i < found->whole.count; i++)
        marks[i / k] |= values[i] != expected[i];
    free(values);
    return true;
}

static bool count_differing(void *arg, rsi_named_tensor *tensor)
{
    rsi_routes *routes = arg;
    const rsi_run_plan *plan = routes->plan;
    rsi_assembly *standard = &tensor->in[standard_for(plan, tensor)];
    if (plan->subject == 0 || !rsi_readable(standard) || standard->whole.count == 0)
        return true;
    int64_t k = standard->whole.global[standard->whole.ndim - 1], rows = standard->whole.count / k;
    double *expected = gathered(standard);
    bool *marks = calloc((size_t)rows, sizeof *marks);
    bool fine =
        expected && marks &&
        mark_differing(marks, &tensor->in[plan->subject], standard, expected, k) &&
        (!rsi_finest(plan, 0) || mark_differing(marks, &tensor->in[0], standard, expected, k));
    for (int64_t row = 0; fine && row < rows; row++) {
        if (marks[row] && routes->differing++ == 0) {
            routes->first_step = routes->counted_to;
            rsi_copy_tail(routes->first_name, sizeof routes->first_name, tensor->name);
        }
    }
    routes->rows += rows;
    free(marks);
    free(expected);
    return fine;
}

bool rsi_count_routes(rsi_routes *routes, int64_t step)
{
    rsi_step_records records = {0};
    bool fine = true;
    while (fine && routes->counted_to < step)
        fine =
            rsi_take_step(&records, routes->logs.all, routes->logs.count, ++routes->counted_to) &&
            rsi_visit_named_tensors(&records, routes->plan->variant_count, count_differing, routes);
    rsi_step_records_clear(&records);
    return fine;
}

void rsi_note_routes(const rsi_routes *routes, char *note, size_t size)
{
    const rsi_run_plan *plan = routes->plan;
    if (routes->differing == 0)
        return;
    const char *dtype = rs_dtype_name(plan->variants[plan->subject].dtype);
    bool against_f64 = rsi_finest(plan, 0);
    rsi_append(note, size,
               "%sChoices differed between %s and %s for %" PRId64 " of %" PRId64
               " routed tokens, first at step %" PRId64 " in %s.\n",
               *note ? "\n" : "", against_f64 ? dtype : plan->variants[plan->subject].name,
               against_f64 ? "f64" : plan->variants[0].name, routes->differing, routes->rows,
               routes->first_step, routes->first_name);
    if (against_f64)
        rsi_append(
            note, size,
            "The errors in %s include that, so from there on only the check in f64 is sharp.",
            dtype);
    else if (rsi_follower_of(plan, plan->subject))
        rsi_append(note, size,
                   "At a near tie, the reference from the same weights took %s's choice.",
                   plan->variants[plan->subject].name);
    else
        rsi_append(note, size,
                   "A rounding error can do that at a near tie; verify tells it from a bug.");
}
