#include "update_check.h"

#include <inttypes.h>
#include <math.h>

/* Updates that differ by no more than a rounding in each element must still be equally long, within
 * this. A learning rate that is itself rounded to bf16 is off by 0.4%. */
static const double MOST_BIAS = 0.03;

static double ratio(double part, double whole)
{
    return part == 0 ? 0 : part / whole;
}

/* Where an update is about one rounding, a wrong factor only tips some elements over to the next
 * value. Rounding tips as many one way as the other. Our own optimizers, which compute a short type
 * in f32, tip none. */
static double bias_share(const rsi_update_survey *s, const rsi_run_plan *plan, rs_dtype dtype)
{
    double lead = fabs(s->longer - s->shorter);
    bool rounds_alike = !plan->is_script && rs_dtype_wide(dtype) != dtype;
    if (!rounds_alike && lead <= 4 * sqrt(s->longer + s->shorter))
        return 0;
    return ratio(fabs(s->found_length - s->length), MOST_BIAS * s->length);
}

/* An optimizer that sums over a tensor, as Muon does, has errors in proportion to the update. */
static double excess_share(const rsi_update_survey *s, rs_dtype dtype)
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

static void explain(rsi_draft *draft, const rsi_comparison *c, const rsi_update_survey *s,
                    rs_dtype kept_in, rs_dtype expected, bool gradient_was_right)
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
    const rsi_assembly *found = &c->tensor->in[leader], *expected = &c->tensor->in[follower];
    rs_dtype dtype = expected->recorded;
    const rsi_distance *pair = rsi_between(c, leader, follower);
    const rsi_update_survey *s = &pair->survey;
    double share = fmax(excess_share(s, dtype), bias_share(s, c->plan, dtype));
    /* A wrong factor shows only in the elements that move. */
    if (share <= 1 && 2 * s->moved < (double)expected->spans[0].record->pushed) {
        rsi_check_cover(&c->check, RSI_NOT_HELD);
        return false;
    }
    rsi_check_bound(&c->check, true, share, ratio(pair->l2, sqrt(s->products.expected)));
    if (share <= 1)
        return false;
    rsi_draft_begin(draft, class, c, c->plan->variants[leader].twin);
    explain(draft, c, s, found->recorded, dtype, gradient_was_right);
    return true;
}
