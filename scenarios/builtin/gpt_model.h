/* Megatron's GPT, under its parameter names. With a grid it is one rank's piece, of parallel
 * layers; without one it is the whole model, of plain layers. Activations are [seq, batch, hidden].
 */
#ifndef RS_SCENARIO_GPT_MODEL_H
#define RS_SCENARIO_GPT_MODEL_H

#include <math.h>
#include <ranksim.h>
#include <stdio.h>

static const double INITIAL_STD = 0.02;

typedef struct {
    rs_rank *r;
    rs_mesh *grid; /* NULL for the plain model */
    bool sequence_parallel, tied;
    double dropout;
    int64_t batch;        /* the global one */
    int64_t first_sample; /* of the present micro-batch */
    rs_tensor *words;     /* this rank's word embedding, once made */
} gpt;

typedef struct {
    char text[96];
} gpt_name;

static inline gpt_name layer_name(int64_t layer, const char *part)
{
    gpt_name name;
    snprintf(name.text, sizeof name.text, "decoder.layers.%lld%s", (long long)layer, part);
    return name;
}

static inline rs_group *tp_of(const gpt *g)
{
    return rs_mesh_group(g->grid, "tp");
}

/* Says where an activation outside the linear pairs lies, so that its dropout mask is the
 * reference's. */
static inline rs_tensor *placed(const gpt *g, rs_tensor *x)
{
    x = rs_as_slice(x, 1, g->first_sample, g->batch);
    return g->sequence_parallel ? rs_as_shard(x, tp_of(g), 0) : x;
}

static inline rs_module *gpt_norm(const gpt *g, const char *name)
{
    rs_module *norm = rs_nn_layer_norm(g->r, name, rs_int(g->r, "hidden"));
    for (int i = 0; g->sequence_parallel && i < rs_param_count(norm); i++)
        rs_grid_mark_partial(rs_param_at(norm, i)); /* each tp rank sees only its own tokens */
    return norm;
}

static inline rs_module *gpt_linear(const gpt *g, const char *name, int64_t in, int64_t out,
                                    bool row)
{
    rs_module *layer = !g->grid ? rs_nn_linear(g->r, name, in, out)
                                : (row ? rs_nn_row_linear_with : rs_nn_column_linear_with)(
                                      g->r, name, in, out, tp_of(g),
                                      g->sequence_parallel ? RS_SEQUENCE_PARALLEL : 0, NULL);
    /* The row layers add to the residual stream, whose variance should not grow with depth. */
    rs_init_normal(rs_param_at(layer, 0), NULL, 0,
                   INITIAL_STD / (row ? sqrt(2 * (double)rs_int(g->r, "layers")) : 1));
    rs_init_constant(rs_param_at(layer, 1), NULL, 0);
    return layer;
}

/* ---- A transformer layer ---- */

enum { INPUT_NORM, PROJECTION, QKV, MLP_NORM, FC1, FC2 };

typedef struct {
    const gpt *g;
    int64_t index;
} gpt_part;

static inline rs_tensor *apply(rs_module *layer, int child, rs_tensor *x)
{
    return rs_forward(rs_child_at(layer, child), x);
}

static inline rs_tensor *layer_forward(rs_module *self, rs_tensor *x)
{
    const gpt_part *layer = rs_module_state(self);
    const gpt *g = layer->g;
    rs_tensor *qkv = rs_as_slice(apply(self, QKV, apply(self, INPUT_NORM, placed(g, x))), 1,
                                 g->first_sample, g->batch);
    rs_tensor *mixed =
        rs_causal_attention(qkv, rs_int(g->r, "heads") / rs_group_size(tp_of(g)), g->dropout,
                            layer_name(layer->index, ".attention_dropout").text);
    rs_tensor *branch = placed(g, apply(self, PROJECTION, mixed));
    x = rs_add(
        x, rs_dropout(branch, g->dropout, layer_name(layer->index, ".projection_dropout").text));
    branch = placed(g, apply(self, FC2, rs_gelu(apply(self, FC1, apply(self, MLP_NORM, x)))));
    return rs_add(x, rs_dropout(branch, g->dropout, layer_name(layer->index, ".mlp_dropout").text));
}

static inline rs_module *gpt_layer(const gpt *g, int64_t index)
{
    int64_t h = rs_int(g->r, "hidden");
    rs_module *layer = rs_module_new(g->r, layer_name(index, "").text, layer_forward,
                                     &(gpt_part){g, index}, sizeof(gpt_part));
    rs_add_child(layer, gpt_norm(g, layer_name(index, ".input_layernorm").text));
    rs_add_child(layer,
                 gpt_linear(g, layer_name(index, ".self_attention.linear_proj").text, h, h, true));
    rs_add_child(layer, gpt_linear(g, layer_name(index, ".self_attention.linear_qkv").text, h,
                                   3 * h, false));
    rs_add_child(layer, gpt_norm(g, layer_name(index, ".pre_mlp_layernorm").text));
    rs_add_child(layer, gpt_linear(g, layer_name(index, ".mlp.linear_fc1").text, h, 4 * h, false));
    rs_add_child(layer, gpt_linear(g, layer_name(index, ".mlp.linear_fc2").text, 4 * h, h, true));
    return layer;
}

/* ---- The two ends ---- */

static inline rs_tensor *add_word_table(const gpt *g, rs_module *module, const char *name)
{
    rs_shape shape =
        RS_SHAPE(rs_int(g->r, "vocab") / rs_group_size(tp_of(g)), rs_int(g->r, "hidden"));
    rs_tensor *table = rs_empty(g->r, rs_default_dtype(g->r), shape);
    return rs_init_normal(
        rs_add_param(module, name, g->grid ? rs_as_shard(table, tp_of(g), 0) : table), NULL, 0,
        INITIAL_STD);
}

static inline rs_tensor *embedding_forward(rs_module *self, rs_tensor *tokens)
{
    const gpt *g = ((gpt_part *)rs_module_state(self))->g;
    rs_tensor *words = rs_param_at(self, 0), *positions = rs_param_at(self, 1);
    rs_tensor *x = g->grid ? rs_vocab_parallel_embedding(tokens, words, tp_of(g))
                           : rs_embedding(tokens, words);
    x = rs_add(x, rs_reshape(positions, RS_SHAPE(rs_dim(positions, 0), 1, -1)));
    return rs_dropout(placed(g, g->sequence_parallel ? rs_split_across(x, tp_of(g), 0) : x),
                      g->dropout, "embedding.dropout");
}

static inline rs_module *gpt_embedding(gpt *g)
{
    rs_module *module =
        rs_module_new(g->r, "embedding", embedding_forward, &(gpt_part){g}, sizeof(gpt_part));
    g->words = add_word_table(g, module, "word_embeddings.weight");
    rs_tensor *positions = rs_empty(g->r, rs_default_dtype(g->r),
                                    RS_SHAPE(rs_int(g->r, "seq"), rs_int(g->r, "hidden")));
    rs_init_normal(rs_add_param(module, "position_embeddings.weight", positions), NULL, 0,
                   INITIAL_STD);
    return module;
}

static inline rs_tensor *logits_forward(rs_module *self, rs_tensor *x)
{
    const gpt *g = ((gpt_part *)rs_module_state(self))->g;
    if (g->sequence_parallel)
        return rs_all_gather_matmul(x, rs_param_at(self, 0), NULL, tp_of(g), 0, NULL);
    return rs_linear(g->grid ? rs_copy_across(x, tp_of(g)) : x, rs_param_at(self, 0), NULL);
}

static inline rs_module *gpt_logits(gpt *g)
{
    rs_module *module = rs_module_new(g->r, "", logits_forward, &(gpt_part){g}, sizeof(gpt_part));
    if (!g->tied)
        add_word_table(g, module, "output_layer.weight");
    else if (g->words)
        rs_share_param(module, g->words);
    else /* a copy on the last stage, born equal because it has the same name */
        g->words = add_word_table(g, module, "embedding.word_embeddings.weight");
    return module;
}

static inline rs_tensor *chain_forward(rs_module *self, rs_tensor *x)
{
    for (int i = 0; i < rs_child_count(self); i++)
        x = apply(self, i, x);
    return x;
}

/* One of `pieces` equal runs of layers: from tokens [seq, batch] in the first, to logits in the
 * last. */
static inline rs_module *gpt_piece(gpt *g, int64_t piece, int64_t pieces)
{
    int64_t layers = rs_int(g->r, "layers") / pieces;
    rs_module *chain = rs_module_new(g->r, "", chain_forward, NULL, 0);
    if (piece == 0)
        rs_add_child(chain, gpt_embedding(g));
    for (int64_t i = 0; i < layers && !rs_rank_status(g->r); i++)
        rs_add_child(chain, gpt_layer(g, piece * layers + i));
    if (piece == pieces - 1) {
        rs_add_child(chain, gpt_norm(g, "decoder.final_layernorm"));
        rs_add_child(chain, gpt_logits(g));
    }
    return chain;
}

#endif
