/* What the bugs of expert parallelism train: x + expert(x) after one shared layer, with as many
 * experts as the parallel variant has ranks, and one choice for each row. */
#ifndef RS_BUGS_SMALL_MIXTURE_H
#define RS_BUGS_SMALL_MIXTURE_H

#include <ranksim.h>

enum { SHARED = 0, EXPERTS = 1 };

/* Its children are the shared layer, and a module of `count` experts from `first` on. */
rs_module *new_mixture(rs_rank *r, int first, int count);

/* For each of this member's rows, one of the first `in_use` experts. */
rs_tensor *own_choices(rs_group *group, int64_t in_use);

/* The reference: every expert on every row, of which a mask keeps the chosen. */
void train_mixture_on_one_rank(rs_rank *r, int64_t in_use);

#endif
