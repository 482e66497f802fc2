/* The options, variants and bounds that the bugs share. Each bug is wrong by default and right
 * under --fixed, so search its file for "fixed" to find it. */
#ifndef RS_BUGS_BUG_OPTIONS_H
#define RS_BUGS_BUG_OPTIONS_H

#include <ranksim.h>

/* Sets the bounds of `run`; verify needs none. */
void compare_bug(rs_scenario *s, rs_rank *r, bool adam);

/* The prepare function of a bug without Adam. */
void prepare_bug(rs_scenario *s, rs_rank *r);

/* The same for one that cuts the weights into equal shards. */
void prepare_sharded_weights(rs_scenario *s, rs_rank *r);

/* Declares --fixed and the two variants. */
void declare_variants(rs_scenario *s, void (*single)(rs_rank *r), void (*parallel)(rs_rank *r));

/* Those, the small model's sizes and prepare_bug. */
void declare_bug(rs_scenario *s, void (*single)(rs_rank *r), void (*parallel)(rs_rank *r));

/* Those and --lr, for a bug that also updates its weights. */
void declare_training_bug(rs_scenario *s, void (*single)(rs_rank *r), void (*parallel)(rs_rank *r));

#endif
