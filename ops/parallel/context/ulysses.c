/* Ulysses (Jacobs et al. 2023). Everything in a transformer but attention works on each token
 * alone, and attention works on each head alone. So around it, an all-to-all trades one cut for the
 * other:
 *
 *                     heads                                 heads
 *                +-------------+                       +------+------+
 *                |  member 0   |      all-to-all       |      |      |
 *     sequence   +-------------+      <-------->       |  0   |  1   |
 *                |  member 1   |                       |      |      |
 *                +-------------+                       +------+------+
 *
 * The attention between the two is the plain one. But there can be no more members than heads, and
 * each sees the whole sequence; ring.c has neither limit. */
#include <ranksim/context_parallel.h>
#include <ranksim/transformer.h>

#include "attention.h"
#include "exchange.h"

enum { SEQUENCE = 0, HEADS = 2 };

static rs_tensor *to_own_heads(rs_tensor *x, rs_group *group)
{
    return rs_all_to_all_across(x, group, HEADS, SEQUENCE);
}

static rs_tensor *ulysses(rsi_qkv in, rs_group *group)
{
    rs_tensor *q = to_own_heads(in.q, group);
    rs_tensor *k = to_own_heads(in.k, group);
    rs_tensor *v = to_own_heads(in.v, group);
    return rs_all_to_all_across(rs_attention(q, k, v, true, NULL), group, SEQUENCE, HEADS);
}

/* Members whose query heads share a key head each need a copy of it: for 4 members, the key heads
 * 0 1 become 0 0 1 1. Backward adds the copies' gradients. */
static rs_tensor *repeat_heads(rs_tensor *x, int members)
{
    int64_t heads = rs_dim(x, HEADS), copies = 1;
    while (heads * copies % members)
        copies++;
    if (copies == 1)
        return x;
    rs_tensor *each = rs_reshape(rs_arange(x->rank, 0, heads), RS_SHAPE(heads, 1));
    return rs_index_select(x, HEADS,
                           rs_reshape(rs_expand(each, RS_SHAPE(heads, copies)), RS_SHAPE(-1)));
}

rs_tensor *rs_ulysses_attention(rs_tensor *q, rs_tensor *k, rs_tensor *v, rs_group *group)
{
    const char *op = "ulysses_attention";
    if (!rsi_check_qkv(op, (rsi_qkv){q, k, v}) || !rsi_check_divides(op, q, group, HEADS, NULL))
        return NULL;
    int members = rs_group_size(group);
    rs_scope_begin(q->rank);
    k = repeat_heads(k, members);
    v = repeat_heads(v, members);
    return rs_scope_end(q->rank, rsi_infer_placement(ulysses((rsi_qkv){q, k, v}, group), q, -1));
}
