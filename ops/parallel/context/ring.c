/* Ring attention (Liu et al. 2023) on zigzag shards.
 *
 * Queries stay at home, and keys and values go round the ring, so after n - 1 hops each member has
 * met them all. A softmax can be taken a block of keys at a time, if each block's result comes with
 * the log-sum-exp of its scores: see merge().
 *
 * With the sequence in n plain parts, the causal mask would leave the first member one block of
 * work and the last n. So it is cut into 2 n chunks, and a member has an early and a late one:
 *
 *     chunk     0  1  2  3  4  5
 *     member    0  1  2  2  1  0
 *
 * Here is what member 1's queries see of each member's keys (#: all, \: up to their own position):
 *
 *                     its own      member 0's     member 2's
 *     keys' chunk      1   4         0   5          2   3
 *     queries' 1       \   .         #   .          .   .
 *     queries' 4       #   \         #   .          #   #
 *
 * Every block is half a square, on every member. The transfers block, where a real ring hides each
 * behind the block before it. */
#include <ranksim/context_parallel.h>
#include <ranksim/transformer.h>

#include "attention.h"
#include "exchange.h"

/* One of the three pictures above, as rows of the queries and of the keys. */
typedef struct {
    int64_t first_query, queries, keys;
    bool causal;
} block;

static block block_after(int hops, const rs_group *group, int64_t rows)
{
    bool keys_of_earlier_member = hops <= rs_group_index(group);
    if (hops == 0)
        return (block){.queries = rows, .keys = rows, .causal = true};
    if (keys_of_earlier_member)
        return (block){.queries = rows, .keys = rows / 2};
    return (block){.first_query = rows / 2, .queries = rows / 2, .keys = rows};
}

/* This and rows_of share the data of their arguments. */
static rs_tensor *query_rows(rs_tensor *x, block b)
{
    return rs_slice(x, 0, b.first_query, b.queries);
}

/* Keys and values travel as one tensor, with the values after the keys. */
static rsi_qkv rows_of(rs_tensor *q, rs_tensor *kv, block b)
{
    return (rsi_qkv){query_rows(q, b), rs_slice(kv, 0, 0, b.keys),
                     rs_slice(kv, 0, rs_dim(kv, 0) / 2, b.keys)};
}

/* Sends x to the next member, and overwrites it with the previous member's. */
static void hop(rs_tensor *x, const char *label, rs_group *group)
{
    rs_rank *rank = rs_group_owner(group);
    int members = rs_group_size(group), self = rs_group_index(group);
    rs_tensor *arriving = rs_empty(rank, rs_dtype_of(x), rs_shape_of(x));
    rs_batch_begin(rank);
    rs_label(rank, label);
    rs_work *send = rs_send_async(x, group, (self + 1) % members);
    rs_label(rank, label);
    rs_work *receive = rs_recv_async(arriving, group, (self + members - 1) % members);
    rs_batch_end(rank);
    rs_wait(send);
    rs_wait(receive);
    rs_copy_(x, arriving);
    rs_release(arriving);
}

/* A block's share of a query's softmax is e^lse over the sum of that for both. */
static void merge(rsi_attended so_far, rsi_attended added)
{
    rs_shape column = rsi_with_dim(rs_shape_of(added.y), 3, 1);
    rs_tensor *before = rs_reshape(so_far.lse, column), *now = rs_reshape(added.lse, column);
    rs_tensor *share = rs_sigmoid(rs_sub(now, before));
    rs_add_(so_far.y, rs_mul(rs_sub(added.y, so_far.y), share), 1);
    rs_copy_(so_far.lse, rs_logsumexp(rs_cat(RS_TENSORS(before, now), 3), 3));
}

/* The result stays in the wide type, so that it is rounded once and not at every hop. */
static rsi_attended go_round(rs_tensor *q, rs_tensor *kv, rs_group *group)
{
    rs_rank *rank = rs_group_owner(group);
    rs_dtype wide = rs_dtype_wide(rs_dtype_of(q));
    int64_t rows = rs_dim(q, 0);
    rsi_attended total = rsi_attend(rows_of(q, kv, block_after(0, group, rows)), true, wide);
    for (int hops = 1; hops < rs_group_size(group); hops++) {
        rs_scope_begin(rank);
        hop(kv, "keys and values", group);
        block b = block_after(hops, group, rows);
        rsi_attended added = rsi_attend(rows_of(q, kv, b), b.causal, wide);
        merge((rsi_attended){query_rows(total.y, b), query_rows(total.lse, b)}, added);
        rs_scope_end(rank, NULL);
    }
    return total;
}

/* The keys and values go round again, since keeping them would cost what the ring saves. Their
 * gradients go with them, and each member adds its queries' part. After the last block they are one
 * hop from home:
 *
 *     member        0           1           2           0
 *     k0, v0        block  ---> block  ---> block
 *     dk0, dv0      +      ---> +      ---> +      ---> home
 */
static void ring_backward(rs_node *node, rs_tensor *dy)
{
    rs_group *group = *(rs_group *const *)rs_saved_state(node);
    rs_rank *rank = dy->rank;
    rs_dtype wide = rs_dtype_wide(dy->dtype);
    int64_t rows = dy->shape.dims[0];
    rs_tensor *q = rs_saved(node, 0), *lse = rs_saved(node, 4);
    rs_tensor *kv = rs_cat(RS_TENSORS(rs_saved(node, 1), rs_saved(node, 2)), 0);
    rs_scope_begin(rank);
    rs_tensor *mean_slope =
        rs_scope_end(rank, rs_sum_dim(rs_mul(rs_cast(dy, wide), rs_saved(node, 3)), 3));
    rs_tensor *dq = rs_full(rank, wide, dy->shape, 0),
              *dkv = rs_full(rank, wide, rs_shape_of(kv), 0);

    for (int hops = 0; hops < rs_group_size(group); hops++) {
        rs_scope_begin(rank);
        if (hops > 0)
            hop(kv, "keys and values", group);
        block b = block_after(hops, group, rows);
        rsi_attention_slopes slopes = {query_rows(dy, b), query_rows(lse, b),
                                       query_rows(mean_slope, b)};
        rsi_qkv terms = rsi_attend_backward(rows_of(q, kv, b), b.causal, slopes, wide);
        rsi_qkv sums = rows_of(dq, dkv, b);
        rs_add_(sums.q, terms.q, 1);
        rs_add_(sums.k, terms.k, 1);
        rs_add_(sums.v, terms.v, 1);
        hop(dkv, "gradients of keys and values", group);
        rs_scope_end(rank, NULL);
    }
    rs_add_grad(node, 0, dq);
    rs_add_grad(node, 1, rs_slice(dkv, 0, 0, rows));
    rs_add_grad(node, 2, rs_slice(dkv, 0, rows, rows));
}

rs_tensor *rs_ring_attention(rs_tensor *q, rs_tensor *k, rs_tensor *v, rs_group *group)
{
    const char *op = "ring_attention";
    if (!rsi_check_qkv(op, (rsi_qkv){q, k, v}) || !rsi_check_group(op, q, group))
        return NULL;
    if (rs_group_size(group) == 1)
        return rs_attention(q, k, v, true, NULL);
    if (q->shape.dims[0] % 2 || k->shape.dims[0] != q->shape.dims[0])
        return rsi_refuse(
            q->rank, "%s: q is %s and k %s, but both need the two equal chunks of a zigzag shard",
            op, rsi_shape_text(q->shape).text, rsi_shape_text(k->shape).text);
    rs_scope_begin(q->rank);
    rs_tensor *kv = rs_cat(RS_TENSORS(rs_detach(k), rs_detach(v)), 0);
    rsi_attended total = go_round(rs_detach(q), kv, group);
    rs_tensor *y =
        rs_dtype_of(total.y) == q->dtype ? total.y : rsi_converted(total.y, q->dtype, op);
    y = rs_track(rsi_infer_placement(y, q, -1), op, RS_TENSORS(q, k, v), ring_backward);
    y = rs_save_for_backward(y, RS_TENSORS(q, k, v, total.y, total.lse));
    return rs_scope_end(q->rank, rs_save_state(y, &group, sizeof(rs_group *)));
}

rs_tensor *rs_zigzag_positions(rs_group *group, int64_t seq)
{
    rs_rank *rank = rs_group_owner(group);
    int64_t chunks = 2 * (int64_t)rs_group_size(group), length = seq / chunks;
    if (chunks == 2)
        return rs_arange(rank, 0, seq);
    if (seq < 0 || seq % chunks)
        return rsi_refuse(rank,
                          "zigzag_positions: %" PRId64 " positions do not make %" PRId64
                          " equal chunks, two for each member",
                          seq, chunks);
    int64_t early = rs_group_index(group) * length, late = seq - early - length;
    rs_scope_begin(rank);
    return rs_scope_end(rank, rs_cat(RS_TENSORS(rs_arange(rank, early, early + length),
                                                rs_arange(rank, late, late + length)),
                                     0));
}
