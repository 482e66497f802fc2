/* The tolerances of `run`, derived from the dtype and the sizes. `verify` uses none of them. */
#ifndef RS_BUILTIN_BOUNDS_H
#define RS_BUILTIN_BOUNDS_H

#include <ranksim.h>

/* The root mean square of a loaded tensor, or else that of the one that is drawn. */
double typical_size(rs_rank *r, const char *name, double drawn);

/* How far two correct results may lie apart, relative to the tensor's largest magnitude, if each
 * has been rounded to `dtype` `roundings` times and has summed `terms` numbers in its wide type. */
double rounding_bound(rs_dtype dtype, double roundings, double terms);

/* The size that the rounding error of a result of this size scales with. */
double rounding_size(rs_rank *r, double size);

/* Compares the variant with "single" at every step, from the same weights. */
void compare_each_step(rs_scenario *s, const char *variant, const char *pattern, double rtol,
                       double atol);

/* Declares the comparisons of "parallel" and "single", which train. `bound` is one step's
 * rounding_bound. `gradient` is the size of a parameter gradient's terms, which may cancel. */
void compare_training(rs_scenario *s, double bound, double gradient);

#endif
