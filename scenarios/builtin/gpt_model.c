#include "gpt_model.h"

#include <math.h>
#include <stdio.h>

#include "gpt_training.h"

typedef struct {
    char text[96];
} gpt_name;

static gpt_name layer_name(int64_t layer, const char *part)
{
    gpt_name name;
    snprintf(name.text, sizeof name.text, "decoder.layers.%lld%s", (long long)layer, part);
    return name;
}

rs_group *gpt_tp_group(const gpt *g)
{
    return rs_mesh_group(g->grid, "tp");
}

/* Says where an activation outside the linear pairs lies, so that its dropout mask is the
 * reference's. Megatron gives each tp and pp rank a generator of its own, so its masks depend on
 * the layout. */
static rs_tensor *with_placement(const gpt *g, rs_tensor *x)
{
    x = rs_as_slice(x, 1, g->first_sample, g->batch);
    return g->sequence_parallel ? rs_as_shard(x, gpt_tp_group(g), 0) : x;
}

static rs_module *gpt_norm(const gpt *g, const char *name)
{
    rs_module *norm = rs_nn_layer_norm(g->r, name, rs_int(g->r, "hidden"));
    for (int i = 0; g->sequence_parallel && i < rs_param_count(norm); i++)
        rs_grid_mark_partial(rs_param_at(norm, i)); /* each tp rank sees only its own tokens */
    return norm;
}

static rs_module *gpt_linear(const gpt *g, const char *name, int64_t in, int64_t out, bool row)
{
    rs_module *layer = !g->grid ? rs_nn_linear(g->r, name, in, out)
                                : (row ? rs_nn_row_linear_with : rs_nn_column_linear_with)(
                                      g->r, name, in, out, gpt_tp_group(g),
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
} module_state;

static rs_tensor *forward_child(rs_module *layer, int child, rs_tensor *x)
{
    return rs_forward(rs_child_at(layer, child), x);
}

/* Each head's q, k and v lie side by side in linear_qkv, so a tp rank has whole heads. */
static rs_tensor *attention(rs_module *layer, rs_tensor *x)
{
    const module_state *state = rs_module_state(layer);
    const gpt *g = state->g;
    int64_t heads = rs_int(g->r, "heads") / rs_group_size(gpt_tp_group(g));
    rs_tensor *qkv =
        forward_child(layer, QKV, forward_child(layer, INPUT_NORM, with_placement(g, x)));
    qkv = rs_as_slice(qkv, 1, g->first_sample, g->batch);
    rs_tensor *context = rs_causal_attention(qkv, heads, g->dropout,
                                             layer_name(state->index, ".attention_dropout").text);
    return forward_child(layer, PROJECTION, context);
}

static rs_tensor *mlp(rs_module *layer, rs_tensor *x)
{
    rs_tensor *hidden = forward_child(layer, FC1, forward_child(layer, MLP_NORM, x));
    return forward_child(layer, FC2, rs_gelu(hidden));
}

static rs_tensor *dropout(rs_module *layer, rs_tensor *x, const char *name)
{
    const module_state *state = rs_module_state(layer);
    return rs_dropout(with_placement(state->g, x), state->g->dropout,
                      layer_name(state->index, name).text);
}

static rs_tensor *layer_forward(rs_module *self, rs_tensor *x)
{
    x = rs_add(x, dropout(self, attention(self, x), ".projection_dropout"));
    return rs_add(x, dropout(self, mlp(self, x), ".mlp_dropout"));
}

static rs_module *gpt_layer(const gpt *g, int64_t index)
{
    int64_t h = rs_int(g->r, "hidden");
    rs_module *layer = rs_module_new(g->r, layer_name(index, "").text, layer_forward,
                                     &(module_state){.g = g, .index = index}, sizeof(module_state));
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

/* ---- The embedding and the output layer ---- */

static rs_tensor *add_vocab_weight(const gpt *g, rs_module *module, const char *name)
{
    rs_shape shape =
        RS_SHAPE(rs_int(g->r, "vocab") / rs_group_size(gpt_tp_group(g)), rs_int(g->r, "hidden"));
    rs_tensor *table = rs_empty(g->r, rs_default_dtype(g->r), shape);
    return rs_init_normal(
        rs_add_param(module, name, g->grid ? rs_as_shard(table, gpt_tp_group(g), 0) : table), NULL,
        0, INITIAL_STD);
}

static rs_tensor *embedding_forward(rs_module *self, rs_tensor *tokens)
{
    const gpt *g = ((module_state *)rs_module_state(self))->g;
    rs_tensor *words = rs_param_at(self, 0), *positions = rs_param_at(self, 1);
    rs_tensor *x = g->grid ? rs_vocab_parallel_embedding(tokens, words, gpt_tp_group(g))
                           : rs_embedding(tokens, words);
    x = rs_add(x, rs_reshape(positions, RS_SHAPE(rs_dim(positions, 0), 1, -1)));
    return rs_dropout(
        with_placement(g, g->sequence_parallel ? rs_split_across(x, gpt_tp_group(g), 0) : x),
        g->dropout, "embedding.dropout");
}

static rs_module *gpt_embedding(gpt *g)
{
    rs_module *module = rs_module_new(g->r, "embedding", embedding_forward, &(module_state){.g = g},
                                      sizeof(module_state));
    g->word_embedding = add_vocab_weight(g, module, "word_embeddings.weight");
    rs_tensor *positions = rs_empty(g->r, rs_default_dtype(g->r),
                                    RS_SHAPE(rs_int(g->r, "seq"), rs_int(g->r, "hidden")));
    rs_init_normal(rs_add_param(module, "position_embeddings.weight", positions), NULL, 0,
                   INITIAL_STD);
    return module;
}

static rs_tensor *logits_forward(rs_module *self, rs_tensor *x)
{
    const gpt *g = ((module_state *)rs_module_state(self))->g;
    if (g->sequence_parallel)
        return rs_all_gather_matmul(x, rs_param_at(self, 0), NULL, gpt_tp_group(g), 0, NULL);
    return rs_linear(g->grid ? rs_copy_across(x, gpt_tp_group(g)) : x, rs_param_at(self, 0), NULL);
}

static rs_module *gpt_logits(gpt *g)
{
    rs_module *module =
        rs_module_new(g->r, "", logits_forward, &(module_state){.g = g}, sizeof(module_state));
    if (!g->tied)
        add_vocab_weight(g, module, "output_layer.weight");
    else if (g->word_embedding)
        rs_share_param(module, g->word_embedding);
    else /* a copy on the last stage, born equal because it has the same name */
        g->word_embedding = add_vocab_weight(g, module, "embedding.word_embeddings.weight");
    return module;
}

rs_module *gpt_chunk(gpt *g, int64_t index, int64_t count)
{
    int64_t layers = rs_int(g->r, "layers") / count;
    rs_module *chunk = rs_sequential(g->r, NULL, 0);
    if (index == 0)
        rs_add_child(chunk, gpt_embedding(g));
    for (int64_t i = 0; i < layers && !rs_rank_status(g->r); i++)
        rs_add_child(chunk, gpt_layer(g, index * layers + i));
    if (index == count - 1) {
        rs_add_child(chunk, gpt_norm(g, "decoder.final_layernorm"));
        rs_add_child(chunk, gpt_logits(g));
    }
    return chunk;
}
