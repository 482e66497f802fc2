/* The ops of a transformer, plain and with the vocabulary cut over a group. All are differentiable.
 * Ids are integer tensors, and one outside the vocabulary is an error. */
#ifndef RANKSIM_TRANSFORMER_H
#define RANKSIM_TRANSFORMER_H

#include <ranksim/module.h>

/* The rows of weight [vocab, width] that `ids` name: [...ids' shape, width]. */
RS_API rs_tensor *rs_embedding(rs_tensor *ids, rs_tensor *weight);

/* Over the last dimension, with the biased variance and an eps of 1e-5. */
RS_API rs_tensor *rs_layer_norm(rs_tensor *x, rs_tensor *weight, rs_tensor *bias);
RS_API rs_module *rs_nn_layer_norm(rs_rank *rank, const char *name, int64_t width);

/* x / sqrt(mean(x^2) + eps) * weight, over the last dimension. */
RS_API rs_tensor *rs_rms_norm(rs_tensor *x, rs_tensor *weight, double eps);

/* Rotary positions, for x [seq, ..., d] and the integers positions [seq]. Elements i and i + d / 2
 * turn together, by the angle position * base^(-2 i / d). */
RS_API rs_tensor *rs_rotary(rs_tensor *x, rs_tensor *positions, double base);

/* Zeroes elements with probability p and scales the rest by 1 / (1 - p). Like an initial value, the
 * mask depends on the seed, `name`, the step and the global index, so give `x` its placement. */
RS_API rs_tensor *rs_dropout(rs_tensor *x, double p, const char *name);

/* From qkv [seq, batch, heads * 3 * d], with each head's q, k and v side by side as in Megatron, to
 * [seq, batch, heads * d]. The probabilities' dropout goes by qkv's place in batch and heads. */
RS_API rs_tensor *rs_causal_attention(rs_tensor *qkv, int64_t heads, double dropout,
                                      const char *name);

/* softmax(q k^T / sqrt(d)) v, in the shape of q [seq, batch, heads, d], from k and v [keys, batch,
 * kv heads, d]. Query head h uses key head h / (heads / kv heads). With `causal`, query i sees only
 * the keys up to i. Unless `lse` is NULL, it gets the log-sum-exp of each query's scores, as [seq,
 * batch, heads] in rs_dtype_wide, which is differentiable too. No keys give zeros and -infinity. */
RS_API rs_tensor *rs_attention(rs_tensor *q, rs_tensor *k, rs_tensor *v, bool causal,
                               rs_tensor **lse);

/* The loss of each label, in rs_dtype_wide, from logits [...labels' shape, vocab]. */
RS_API rs_tensor *rs_cross_entropy(rs_tensor *logits, rs_tensor *labels);

/* The same where each member has an equal part of the vocabulary, in group order. Ids and results
 * are whole on every member, and backward does not communicate. */
RS_API rs_tensor *rs_vocab_parallel_embedding(rs_tensor *ids, rs_tensor *weight, rs_group *group);
RS_API rs_tensor *rs_vocab_parallel_cross_entropy(rs_tensor *logits, rs_tensor *labels,
                                                  rs_group *group);

#endif
