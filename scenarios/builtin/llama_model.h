/* Llama and Mixtral, under the parameter names of Transformers. With a grid it is one rank's share;
 * without one it is the whole model, of plain ops.
 *
 *   x = embed_tokens[token]
 *   each layer:  x = x + o_proj(attention(rotary(q), rotary(k), v))    of rms_norm(x)
 *                x = x + down(silu(gate) * up)                         of rms_norm(x)
 *   logits = lm_head(rms_norm(x))
 *
 * In Mixtral a router sends each token to a few of several such MLPs. --dropout is on the embedding
 * and on what a layer adds.
 *
 * Activations are [seq / cp, batch, hidden]. Sequence parallelism cuts their first dimension again
 * over tp, outside attention and the MLP. */
#ifndef RS_BUILTIN_LLAMA_MODEL_H
#define RS_BUILTIN_LLAMA_MODEL_H

#include <ranksim.h>

typedef struct {
    rs_rank *r;
    /* All NULL for the plain model. An expert's replicas are the ranks that have the same one. */
    rs_group *tp, *cp, *ep, *expert_replicas;
    bool sequence_parallel;
    int64_t micro_batches;

    rs_tensor *positions;       /* of the sequence, that this rank's attention and MLP work on */
    rs_tensor *outer_positions; /* the part of those that it has outside them */
    int64_t first_sample;       /* of the present micro-batch */
    rs_tensor *embedding;       /* this rank's weight, once made */
    rs_tensor *balance_loss;    /* the plain model's, from its latest forward */
} llama;

/* Says which positions and samples `x` has. Dropout masks and the router's choices then line up
 * with those of the reference. */
rs_tensor *llama_placed(const llama *l, rs_tensor *x, rs_tensor *positions);

int64_t llama_kv_heads(rs_rank *r);

/* One of `count` equal runs of layers: the first takes tokens [seq / cp, batch], and the last gives
 * logits. The others need a placed input. It keeps `l`, which must outlive it. */
rs_module *llama_chunk(llama *l, int64_t index, int64_t count);

#endif
