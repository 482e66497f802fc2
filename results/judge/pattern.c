#include "pattern.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <ranksim/world.h>
#include <stdio.h>
#include <string.h>

#include "arithmetic.h"

/* From -1 to 1, by global index. */
static double weight_at(int64_t index)
{
    uint64_t mixed = (uint64_t)(index + 1) * 0x9E3779B97F4A7C15U;
    return (double)(int64_t)((mixed ^ mixed >> 29) * 0x9E3779B97F4A7C15U) * 0x1p-63;
}

double rsi_sketch(rsi_assembly *assembly)
{
    double buffer[RSI_WINDOW], sketch = 0;
    for (int64_t first = 0; first < assembly->whole.count; first += RSI_WINDOW) {
        int64_t count = rsi_min(RSI_WINDOW, assembly->whole.count - first);
        const double *values = rsi_assembly_read_f64(assembly, first, count, buffer);
        for (int64_t i = 0; i < count; i++)
            sketch += values[i] * weight_at(first + i);
    }
    return sketch;
}

typedef struct {
    const rsi_region *whole;
    int64_t wrong, first_wrong;
    double first_found, first_expected;
    int64_t low[RSI_MAX_DIMS], high[RSI_MAX_DIMS]; /* a box around the wrong elements */
    double dd, db, bb; /* sums of products over them: d the error, b expected */
    bool found_nonzero;
    double sums[2], squares[2]; /* of the unequal elements, which no reordering changes */
    bool holds_wrong[RS_MAX_RANKS], holds_any[RS_MAX_RANKS];
} survey;

static void note_wrong(survey *s, int64_t index, double found, double expected)
{
    if (s->wrong++ == 0) {
        s->first_wrong = index;
        s->first_found = found;
        s->first_expected = expected;
    }
    s->found_nonzero |= found != 0;
    s->dd += (found - expected) * (found - expected);
    s->db += (found - expected) * expected;
    s->bb += expected * expected;
    for (int dim = s->whole->ndim - 1; dim >= 0; index /= s->whole->global[dim--]) {
        int64_t at = index % s->whole->global[dim];
        s->low[dim] = s->wrong == 1 ? at : rsi_min(s->low[dim], at);
        s->high[dim] = rsi_max(s->high[dim], at);
    }
}

static void note_holders(survey *s, const rsi_assembly *found, const bool *wrong, int64_t first,
                         int64_t count)
{
    for (const rsi_span *span = found->spans; span < found->spans + found->count; span++) {
        const rsi_region *region = &span->record->region;
        bool *holds = &s->holds_wrong[span->record->rank];
        s->holds_any[span->record->rank] |= region->count > 0;
        if (*holds || span->end <= first || span->begin >= first + count)
            continue;
        int64_t end = rsi_elements_before(region, first + count);
        for (int64_t local = rsi_elements_before(region, first); local < end && !*holds;) {
            rsi_segment segment = rsi_segment_at(region, local);
            *holds = memchr(wrong + (segment.global - first), true,
                            (size_t)rsi_min(segment.count, end - local)) != NULL;
            local += segment.count;
        }
    }
}

static void take_survey(survey *s, rsi_assembly *found, rsi_assembly *expected, double allowed)
{
    bool wrong[RSI_WINDOW];
    for (rsi_reading_pair two = {found, expected}; rsi_read_both(&two);) {
        for (int64_t i = 0; i < two.count; i++) {
            double values[] = {two.a[i], two.b[i]};
            wrong[i] = values[0] != values[1] && !(fabs(values[0] - values[1]) <= allowed);
            if (wrong[i])
                note_wrong(s, two.first + i, values[0], values[1]);
            for (int side = 0; side < 2 && values[0] != values[1]; side++) {
                s->sums[side] += values[side];
                s->squares[side] += values[side] * values[side];
            }
        }
        note_holders(s, found, wrong, two.first, two.count);
    }
}

static void describe_place(const survey *s, int digits, rsi_draft *draft)
{
    const rsi_region *whole = s->whole;
    rsi_phrase ranks = rsi_ranks_text(s->holds_wrong, RS_MAX_RANKS);
    if (whole->ndim == 0) {
        rsi_draft_append(draft, "\nIt is %.*g and should be %.*g, on %s.", digits, s->first_found,
                         digits, s->first_expected, ranks.text);
        return;
    }
    rsi_draft_append(draft, "\n%" PRId64 " of %" PRId64 " elements are wrong, in [", s->wrong,
                     whole->count);
    for (int dim = 0; dim < whole->ndim; dim++)
        rsi_draft_append(draft, "%s%" PRId64 ":%" PRId64, dim ? ", " : "", s->low[dim],
                         s->high[dim] + 1);
    rsi_draft_append(draft, "] of %s, on %s.\nElement %s is %.*g and should be %.*g.",
                     rsi_dims_text(whole->global, whole->ndim).text, ranks.text,
                     rsi_index_text(whole, s->first_wrong).text, digits, s->first_found, digits,
                     s->first_expected);
}

/* "" unless the wrong elements are the right ones times a constant. */
static rsi_phrase factor_text(const rsi_judge_hooks *hooks, int variant, const survey *s,
                              double allowed)
{
    if (!s->found_nonzero)
        return rsi_format("zeros where the reference has values");
    double factor = 1 + s->db / s->bb, ratio = fabs(factor) >= 1 ? fabs(factor) : 1 / fabs(factor);
    double residual = s->dd - s->db * s->db / s->bb;
    bool fits = residual <= fmax(1e-12 * s->dd, fmin(allowed * allowed, s->dd / 100));
    /* One number is always some multiple of another, so there only an exact one says anything. */
    double doubt = 1e-6 + (s->wrong > 1 ? fmin(1e-2, allowed / sqrt(s->bb)) : 0);
    bool whole_number =
        ratio > 1.5 && ratio < RS_MAX_RANKS + 1 && fabs(ratio - round(ratio)) < doubt * ratio;
    if (s->bb == 0 || !fits || (s->wrong == 1 && !whole_number))
        return rsi_format("%s", "");
    if (!whole_number || factor < 0)
        return rsi_format("a constant factor: it is %.10g times the reference", factor);
    const char *group =
        hooks->group_of_size ? hooks->group_of_size(hooks->arg, variant, (int)lround(ratio)) : NULL;
    rsi_phrase text = rsi_format("a constant factor: it is %s%ld times the reference",
                                 factor < 1 ? "1/" : "", lround(ratio));
    if (group) /* many things come in twos */
        rsi_append(text.text, sizeof text.text, ", and %ld is the size of group %s%s",
                   lround(ratio), group, lround(ratio) == 2 ? ", which is one candidate" : "");
    return text;
}

static rsi_phrase history_text(const rsi_earlier *earlier, rsi_assembly *found,
                               rsi_assembly *expected, double allowed)
{
    double size = fabs(earlier->sketch);
    if (!earlier->seen || size <= 10 * allowed || DBL_EPSILON * size > allowed)
        return rsi_format("%s", "");
    double sketch = rsi_sketch(found);
    if (fabs(sketch - earlier->sketch) <= allowed)
        return rsi_format("a stale value: it is what step %" PRId64 " had", earlier->step);
    if (fabs(sketch - earlier->sketch - rsi_sketch(expected)) <= allowed)
        return rsi_format("step %" PRId64 "'s value has been added to it", earlier->step);
    return rsi_format("%s", "");
}

static void add_pattern(rsi_draft *draft, const char *pattern)
{
    if (*pattern)
        rsi_draft_append(draft, "\nPattern: %s.", pattern);
}

void rsi_describe_error(rsi_draft *draft, const rsi_comparison *c, const rsi_distance *pair,
                        double allowed, const rsi_earlier *earlier, const rsi_judge_hooks *hooks)
{
    rsi_assembly *found = &c->tensor->in[pair->variant], *expected = &c->tensor->in[pair->against];
    survey s = {&found->whole};
    double elements = (double)found->whole.count;
    take_survey(&s, found, expected, allowed / sqrt(elements));
    if (s.wrong == 0)
        return;
    describe_place(&s, rs_dtype_is_float(found->recorded) ? 10 : 19, draft);

    add_pattern(draft, factor_text(hooks, pair->variant, &s, allowed).text);
    add_pattern(draft, history_text(earlier, found, expected, fmin(allowed, pair->l2 / 100)).text);
    double slack = fmin(allowed, pair->l2 * 1e-4);
    if (s.wrong > 1 && fabs(s.sums[0] - s.sums[1]) <= slack * sqrt(elements) &&
        fabs(sqrt(s.squares[0]) - sqrt(s.squares[1])) <= slack)
        add_pattern(draft, "shards swapped: the values are right but in the wrong places");

    int wrong_ranks = 0, ranks = 0;
    for (int rank = 0; rank < RS_MAX_RANKS; rank++) {
        wrong_ranks += s.holds_wrong[rank];
        ranks += s.holds_any[rank];
    }
    if (wrong_ranks < ranks)
        add_pattern(draft, rsi_format("%s: the other ranks' are right",
                                      wrong_ranks == 1 ? "one shard only" : "some shards only")
                               .text);
}
