/* An embedding and a cross-entropy whose vocabulary is cut over a group (Shoeybi et al. 2019).
 * Gathering the logits would move a number for every word; these move three for every token. */
#include <ranksim/transformer.h>

#include "exchange.h"

static rsi_vocabulary own_words(int64_t length, const rs_group *group)
{
    return (rsi_vocabulary){length * rs_group_index(group), length * rs_group_size(group)};
}

/* One member has each token's row and the others add zeros. */
rs_tensor *rs_vocab_parallel_embedding(rs_tensor *ids, rs_tensor *weight, rs_group *group)
{
    weight = rsi_live_tensor(weight, "embedding");
    rs_rank *rank = rs_rank_of(weight);
    rs_scope_begin(rank);
    return rs_scope_end(
        rank, rs_sum_across(rsi_embed(ids, weight, own_words(rs_dim(weight, 0), group)), group));
}

/* log(sum(exp(z))) - z[label], where z is the logits less their maximum. */
rs_tensor *rs_vocab_parallel_cross_entropy(rs_tensor *logits, rs_tensor *labels, rs_group *group)
{
    if (!rsi_check_group("cross_entropy", logits, group))
        return NULL;
    rs_scope_begin(logits->rank);
    rs_tensor *wide = rs_cast(logits, rs_dtype_wide(logits->dtype)), *top = rsi_row_maxima(wide);
    if (rs_group_size(group) > 1)
        rs_all_reduce(top, group, RS_MAX);
    rs_tensor *z = rs_sub(wide, top);
    rs_tensor *target =
        rs_sum_across(rsi_pick(z, labels, own_words(rs_dim(logits, -1), group)), group);
    rs_tensor *total = rs_sum_across(rs_sum_dim(rs_exp(z), -1), group);
    return rs_scope_end(logits->rank, rs_sub(rs_log(total), target));
}
