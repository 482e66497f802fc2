/* Context parallelism: causal attention where each member of a group has part of the sequence.
 *
 * q, k, v and the result are rs_attention's, for the member's own positions. Rotary positions must
 * be the global ones, and rs_as_indices places such a part. Weights see only the member's tokens,
 * so their gradients are averaged over the group as under data parallelism. */
#ifndef RANKSIM_CONTEXT_PARALLEL_H
#define RANKSIM_CONTEXT_PARALLEL_H

#include <ranksim/autograd.h>

/* The positions of this member's zigzag shard, as i64. The sequence is cut into 2 n equal chunks
 * for n members, and member i has the i-th from each end. A single member has the whole sequence,
 * whatever its length. */
RS_API rs_tensor *rs_zigzag_positions(rs_group *group, int64_t seq);

/* On zigzag shards. Keys and values go round the group, and a member never holds all of them. */
RS_API rs_tensor *rs_ring_attention(rs_tensor *q, rs_tensor *k, rs_tensor *v, rs_group *group);

/* On equal parts of the sequence, in group order. Members trade them for parts of the query heads,
 * which the group's size must divide. */
RS_API rs_tensor *rs_ulysses_attention(rs_tensor *q, rs_tensor *k, rs_tensor *v, rs_group *group);

#endif
