/* What the built-in scenarios' prepare functions share: refusing sizes, and setting tolerances. */
#ifndef RS_SCENARIO_PREPARING_H
#define RS_SCENARIO_PREPARING_H

#include <float.h>
#include <math.h>
#include <ranksim.h>

/* Refuses an option that `divisor` does not divide, and names the nearest values that would do. */
static inline void require_multiple(rs_rank *r, const char *option, const char *divisor_name,
                                    int64_t divisor)
{
    long long value = rs_int(r, option), below = value - value % divisor;
    if (below == value)
        return;
    if (below > 0)
        rs_fail(r,
                "--%s %lld is not a multiple of %s, %lld; the nearest that work are %lld and %lld",
                option, value, divisor_name, (long long)divisor, below, below + divisor);
    rs_fail(r, "--%s %lld is not a multiple of %s, %lld; the nearest that works is %lld", option,
            value, divisor_name, (long long)divisor, (long long)divisor);
}

/* The root mean square of a loaded tensor, or else that of the one that is drawn. */
static inline double typical_size(rs_rank *r, const char *name, double drawn)
{
    rs_tensor *x = rs_loaded(r, name);
    double size = rs_numel(x) ? sqrt(rs_item(rs_dot(x, x)) / (double)rs_numel(x)) : drawn;
    rs_release(x);
    return isfinite(size) ? size : drawn;
}

/* How far two correct results may lie apart, relative to the tensor's largest magnitude, if each
 * has been rounded to `dtype` `roundings` times and has added up `terms` numbers in its compute
 * type. One rounding is at most half an epsilon, independent ones grow as the square root of their
 * number, and the factor of 4 leaves room for the unluckiest element and for some cancellation. */
static inline double rounding_bound(rs_dtype dtype, double roundings, double terms)
{
    return 2 * (rs_dtype_epsilon(dtype) * sqrt(roundings) +
                rs_dtype_epsilon(rs_dtype_wide(dtype)) * sqrt(terms));
}

/* The size that a result's rounding error scales with. Below the least normal number, values lie no
 * closer together than they do at it. */
static inline double rounding_size(rs_rank *r, double size)
{
    rs_dtype dtype = rs_default_dtype(r);
    return fmax(size, dtype == RS_F16 ? 0x1p-14 : dtype == RS_F64 ? DBL_MIN : FLT_MIN);
}

/* For variants that train. At the first step their weights are equal, so `bound` holds. After it
 * the weights have parted by rounding, and every later result has that error too. `gradient` is the
 * size of a gradient's terms, where they may cancel, or else 0.
 *
 * Adam moves a weight by about lr whatever the size of its gradient, so a gradient that is within
 * rounding of zero can send the two copies of a weight opposite ways. The parameters, which
 * `params` matches, may therefore differ by the whole distance that Adam can cover; in f64, where
 * Adam's eps is far above the rounding, by that share of it. */
static inline void compare_training(rs_scenario *s, rs_rank *r, const char *variant,
                                    const char *against, const char *params, double bound,
                                    double gradient, bool adam)
{
    const double adam_eps = 1e-8;
    double steps = (double)rs_int(r, "steps"),
           later = fmax(bound, fmin(sqrt(bound) / 2, 1000 * bound));
    double stride = adam ? 2 * fmin(1, bound / adam_eps) : bound * gradient;
    rs_compare(s, variant, against, "*", bound, 0);
    rs_compare_by(s, variant, against, "*", RS_AFTER_FIRST_STEP, later, 0);
    if (gradient > 0) {
        rs_compare(s, variant, against, "@(*.grad|grad_norm)", bound, bound * gradient);
        rs_compare_by(s, variant, against, "@(*.grad|grad_norm)", RS_AFTER_FIRST_STEP, later,
                      later * gradient);
    }
    rs_compare(s, variant, against, params, bound * sqrt(steps), rs_real(r, "lr") * steps * stride);
    rs_compare_by(s, variant, against, "loss", RS_MEAN_OVER_STEPS, later / 8, 0);
}

#endif
