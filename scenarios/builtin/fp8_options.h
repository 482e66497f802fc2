/* The FP8 options that `matmul` and `linear` share. */
#ifndef RS_BUILTIN_FP8_OPTIONS_H
#define RS_BUILTIN_FP8_OPTIONS_H

#include <ranksim.h>

void declare_fp8(rs_scenario *s);

/* NULL without FP8. */
rs_fp8 *fp8_from_options(rs_rank *r, rs_group *amax_group);

/* Of the blocks that share a scale; 1 if the whole tensor does. */
int64_t fp8_block_side(rs_rank *r);

/* Returns the coarsest type that operands are rounded to. */
rs_dtype prepare_fp8(rs_scenario *s, rs_rank *r);

#endif
