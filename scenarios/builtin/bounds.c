#include "bounds.h"

#include <float.h>
#include <math.h>

double typical_size(rs_rank *r, const char *name, double drawn)
{
    rs_tensor *x = rs_loaded(r, name);
    double size = rs_numel(x) ? sqrt(rs_item(rs_dot(x, x)) / (double)rs_numel(x)) : drawn;
    rs_release(x);
    return isfinite(size) ? size : drawn;
}

/* One rounding is at most half an epsilon, independent ones grow as the square root of their
 * number, and a factor of 4 leaves room for the unluckiest element and for some cancellation. */
double rounding_bound(rs_dtype dtype, double roundings, double terms)
{
    return 2 * (rs_dtype_epsilon(dtype) * sqrt(roundings) +
                rs_dtype_epsilon(rs_dtype_wide(dtype)) * sqrt(terms));
}

/* Below the least normal number, values lie no closer together than they do at it. */
double rounding_size(rs_rank *r, double size)
{
    rs_dtype dtype = rs_default_dtype(r);
    return fmax(size, dtype == RS_F16 ? 0x1p-14 : dtype == RS_F64 ? DBL_MIN : FLT_MIN);
}

/* At the first step the weights are equal, so `bound` holds. After it they differ by rounding, and
 * every later result has that error too. No bound on it follows from first principles: `later`,
 * and an eighth of it for the mean gap of the loss, are allowances.
 *
 * Adam moves a weight by about lr whatever the size of its gradient, so a gradient that is within
 * rounding of zero can send the two copies of a weight opposite ways. The parameters may therefore
 * differ by the whole distance that Adam can cover; in f64, where Adam's eps is far above the
 * rounding, by that share of it. Outside f64 it is the gradients that catch a mistake. */
void compare_training(rs_scenario *s, rs_rank *r, const char *variant, const char *against,
                      const char *params, double bound, double gradient, bool adam)
{
    const double adam_eps = 1e-8;
    double steps = (double)rs_int(r, "steps");
    double later = fmax(bound, fmin(sqrt(bound) / 2, 1000 * bound));
    double gap_per_lr = adam ? 2 * fmin(1, bound / adam_eps) : bound * gradient;
    rs_compare(s, variant, against, "*", bound, 0);
    rs_compare_by(s, variant, against, "*", RS_AFTER_FIRST_STEP, later, 0);
    if (gradient > 0) {
        rs_compare(s, variant, against, "@(*.grad|grad_norm)", bound, bound * gradient);
        rs_compare_by(s, variant, against, "@(*.grad|grad_norm)", RS_AFTER_FIRST_STEP, later,
                      later * gradient);
    }
    rs_compare(s, variant, against, params, bound * sqrt(steps),
               rs_real(r, "lr") * steps * gap_per_lr);
    rs_compare_by(s, variant, against, "loss", RS_MEAN_OVER_STEPS, later / 8, 0);
}
