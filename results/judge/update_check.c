#include "update_check.h"

#include <inttypes.h>
#include <math.h>

/* Updates that differ by no more than a rounding in each element must still be equally long, within
 * this. A learning rate that is itself rounded to bf16 is off by 0.4%. */
static const double MOST_BIAS = 0.03;

typedef struct {
    rsi_update_products products;
    double excess;                  /* the squares of the errors beyond one rounding */
    double found_length, length;    /* sums of magnitudes: the leader's, the follower's */
    int64_t moved, longer, shorter; /* elements: that the follower moved; the leader's to its */
} survey;

static void add_element(survey *s, double before, double found, double expected, double rounding)
{
    double step = expected - before, found_step = found - before;
    double excess = fmax(0, fabs(found - expected) - rounding);
    s->products.found += found_step * found_step;
    s->products.expected += step * step;
    s->products.both += found_step * step;
    s->excess += excess * excess;
    s->found_length += fabs(found_step);
    s->length += fabs(step);
    s->moved += step != 0;
    s->longer += fabs(found_step) > fabs(step);
    s->shorter += fabs(found_step) < fabs(step);
}

/* The rounding is that of the reference's dtype: a variant that keeps less has lost something. */
static survey take_survey(rsi_assembly *found, rsi_assembly *expected)
{
    const rsi_record *own = expected->spans[0].record;
    double epsilon = rs_dtype_epsilon(own->dtype), least = own->dtype == RS_F16 ? 0x1p-24 : 0;
    double before[RSI_WINDOW];
    survey s = {0};
    for (rsi_reading_pair two = {found, expected}; rsi_read_both(&two);) {
        rs_convert(before, RS_F64,
                   (const char *)own->before + two.first * rs_dtype_size(own->dtype), own->dtype,
                   two.count);
        for (int64_t i = 0; i < two.count; i++) {
            double size = fabs(before[i]) > fabs(two.b[i]) ? fabs(before[i]) : fabs(two.b[i]);
            add_element(&s, before[i], two.a[i], two.b[i], epsilon * size + least);
        }
    }
    return s;
}

static double ratio(double part, double whole)
{
    return part == 0 ? 0 : part / whole;
}

/* Where an update is about one rounding, a wrong factor only tips some elements over to the next
 * value. Rounding tips as many one way as the other. Our own optimizers, which compute a short type
 * in f32, tip none. */
static double bias_share(const survey *s, const rsi_run_plan *plan, rs_dtype dtype)
{
    double lead = fabs((double)(s->longer - s->shorter));
    bool rounds_alike = !plan->is_script && rs_dtype_wide(dtype) != dtype;
    if (!rounds_alike && lead <= 4 * sqrt((double)(s->longer + s->shorter)))
        return 0;
    return ratio(fabs(s->found_length - s->length), MOST_BIAS * s->length);
}

/* An optimizer that sums over a tensor, as Muon does, has errors in proportion to the whole update.
 */
static double excess_share(const survey *s, rs_dtype dtype)
{
    double roundings = rs_dtype_wide(dtype) == dtype ? 256 : 4;
    return ratio(sqrt(s->excess), roundings * rs_dtype_epsilon(dtype) * sqrt(s->products.expected));
}

rsi_phrase rsi_update_text(rsi_update_products p)
{
    if (p.found == 0)
        return rsi_format("is zero, where the reference's is not");
    if (p.expected == 0)
        return rsi_format("is not zero, where the reference's is");
    double factor = sqrt(p.found / p.expected), cosine = p.both / sqrt(p.found) / sqrt(p.expected);
    double error = sqrt(fmax(p.found - 2 * p.both + p.expected, 0) / p.expected);
    int digits = (int)fmin(15, fmax(3, 2 - floor(log10(fabs(factor - 1)))));
    if (fabs(factor - 1) >= error / 2)
        return rsi_format("is %.*g times the reference's%s", digits, factor,
                          cosine < 0.9 ? " in size, and points another way" : "");
    return rsi_format("is off by %.3g%% of the reference's, though about as large", 100 * error);
}

static void explain(rsi_draft *draft, const rsi_comparison *c, const survey *s, rs_dtype kept_in,
                    rs_dtype expected, bool gradient_was_right)
{
    rsi_draft_append(draft, "%s gets a wrong update: %s its update %s", c->tensor->name,
                     gradient_was_right ? "its gradient was right, and"
                                        : "even from the same gradient,",
                     rsi_update_text(s->products).text);
    if (rs_dtype_epsilon(kept_in) > rs_dtype_epsilon(expected))
        rsi_draft_append(draft,
                         "\nIt is updated in %s, and the reference's in %s. Look for a master copy "
                         "that is missing.",
                         rs_dtype_name(kept_in), rs_dtype_name(expected));
    else
        rsi_draft_append(draft, "\nLook at the learning rate, the weight decay and the optimizer's "
                                "state, and for a step that works on a shard but needs the whole.");
}

static rsi_coverage obstacle(const rsi_comparison *c, int leader, int follower)
{
    const rsi_assembly *found = &c->tensor->in[leader], *expected = &c->tensor->in[follower];
    if (!found->count || !expected->count)
        return found->count || expected->count ? RSI_ONE_SIDED : RSI_UNCOUNTED;
    if (found->fault || expected->fault || !rsi_same_whole(&found->whole, &expected->whole))
        return RSI_UNPLACED;
    if (!expected->spans[0].record->before || c->of[follower].nonfinite)
        return RSI_UNDECIDED;
    if (c->plan->variants[leader].dtype != c->plan->variants[follower].dtype ||
        rs_dtype_epsilon(found->recorded) < rs_dtype_epsilon(expected->recorded))
        return RSI_OTHER_DTYPE;
    return RSI_COMPARED;
}

bool rsi_update_differs(rsi_comparison *c, int leader, int follower, bool gradient_was_right,
                        const char *class, rsi_draft *draft)
{
    rsi_coverage coverage = obstacle(c, leader, follower);
    if (coverage != RSI_COMPARED) {
        rsi_check_cover(&c->check, coverage);
        return false;
    }
    rsi_assembly *found = &c->tensor->in[leader], *expected = &c->tensor->in[follower];
    rs_dtype dtype = expected->recorded;
    survey s = take_survey(found, expected);
    double share = fmax(excess_share(&s, dtype), bias_share(&s, c->plan, dtype));
    /* A wrong factor shows only in the elements that move. */
    if (share <= 1 && 2 * s.moved < expected->spans[0].record->pushed) {
        rsi_check_cover(&c->check, RSI_NOT_HELD);
        return false;
    }
    double error = rsi_between(c, leader, follower)->l2;
    rsi_check_bound(&c->check, true, share, ratio(error, sqrt(s.products.expected)));
    if (share <= 1)
        return false;
    rsi_draft_begin(draft, class, c, c->plan->variants[leader].twin);
    explain(draft, c, &s, found->recorded, dtype, gradient_was_right);
    return true;
}
