/* The forms of f and g that tensor-parallel layers use, which work in place as Megatron's do. */
#ifndef RSI_MAPPINGS_H
#define RSI_MAPPINGS_H

#include <ranksim/collective.h>

/* rs_sum_across as a node named `op`. It overwrites `term`, which nothing else may need. */
rs_tensor *rsi_sum_across_(const char *op, rs_tensor *term, rs_group *group);

/* rs_copy_across's backward, for use inside another node's: starts the sum of `term` over the
 * group, as the gradient of `input`. The rest of that backward runs while it is in flight. */
void rsi_copy_across_backward(rs_node *node, int input, rs_tensor *term, rs_group *group);

#endif
