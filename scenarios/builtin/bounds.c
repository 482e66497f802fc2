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

void compare_each_step(rs_scenario *s, const char *variant, const char *pattern, double rtol,
                       double atol)
{
    rs_compare_by(s, variant, "single", pattern, RS_FROM_SAME_WEIGHTS, rtol, atol);
}

/* Left to themselves, the runs' weights differ by rounding, and every later result has that error
 * too. No bound on it can be derived, so the one on the mean gap only adds a note. */
void compare_training(rs_scenario *s, double bound, double gradient)
{
    compare_each_step(s, "parallel", "*", bound, 0);
    compare_each_step(s, "parallel", "@(*.weight.grad|*.bias.grad|grad_norm)", bound,
                      bound * gradient);
    double parted = fmax(bound, fmin(sqrt(bound) / 2, 1000 * bound));
    rs_compare_by(s, "parallel", "single", "loss", RS_MEAN_OVER_STEPS, parted / 8, 0);
}
