/* Expert parallelism: a mixture of experts that are spread over the members of a group. */
#ifndef RANKSIM_EXPERT_PARALLEL_H
#define RANKSIM_EXPERT_PARALLEL_H

#include <ranksim/module.h>

/* For each token of x [..., in], the sum of its chosen experts' results times their weights. The
 * integers `choices` and the floats `weights` are [..., k]. No token is dropped.
 *
 * Each member has n experts, the children of `experts`, which take [rows, in] to [rows, out].
 * Member i's are numbers i * n to i * n + n - 1. `group` may be NULL for one member. All members
 * call it, with any number of tokens, and every expert runs, if need be on no rows.
 *
 * An expert's gradient is the sum over all members' tokens: see rs_grid_mark_replicas. */
RS_API rs_tensor *rs_mix_experts(rs_module *experts, rs_tensor *x, rs_tensor *choices,
                                 rs_tensor *weights, rs_group *group);

#endif
