/* Megatron's GPT, under its parameter names. With a grid it is one rank's share, of parallel
 * layers; without one it is the whole model, of plain layers.
 *
 *   x = dropout(word[token] + position[index])
 *   each layer:  x = x + dropout(row(attention(column(norm(x)))))
 *                x = x + dropout(row(gelu(column(norm(x)))))
 *   logits = column(norm(x))
 *
 * Activations are [seq, batch, hidden], and under sequence parallelism [seq / tp, batch, hidden]
 * outside each pair of a column and a row layer. */
#ifndef RS_BUILTIN_GPT_MODEL_H
#define RS_BUILTIN_GPT_MODEL_H

#include <ranksim.h>

typedef struct {
    rs_rank *r;
    rs_mesh *grid; /* NULL for the plain model */
    bool sequence_parallel, tied;
    double dropout;
    int64_t batch;             /* the global one */
    int64_t first_sample;      /* of the present micro-batch */
    rs_tensor *word_embedding; /* this rank's, once made */
} gpt;

rs_group *gpt_tp_group(const gpt *g);

/* One of `count` equal runs of layers: the first takes tokens [seq, batch], and the last gives
 * logits. It keeps `g`, which must outlive it. */
rs_module *gpt_chunk(gpt *g, int64_t index, int64_t count);

#endif
