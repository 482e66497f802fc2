/* Judging an update. The follower has made its own from the same weights and the same gradient, so
 * the two may differ by the last rounding only, however small they are beside the weights. */
#ifndef RSI_UPDATE_CHECK_H
#define RSI_UPDATE_CHECK_H

#include "comparison.h"

/* `c` is of kind RSI_UPDATE. Sets its check. True if the leader's update is wrong, and then `draft`
 * says how, under this class. */
bool rsi_update_differs(rsi_comparison *c, int leader, int follower, bool gradient_was_right,
                        const char *class, rsi_draft *draft);

/* How an update stands to the reference's, such as "is 0.58 times the reference's". */
rsi_phrase rsi_update_text(rsi_update_products products);

#endif
