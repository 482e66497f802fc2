#include "llama_model.h"

#include <stdio.h>

#include "llama_experts.h"
#include "llama_parts.h"

static llama *model_of(const rs_module *module)
{
    return ((const llama_state *)rs_module_state(module))->l;
}

static rs_tensor *dropout(const rs_module *module, rs_tensor *x, const char *part)
{
    const llama_state *state = rs_module_state(module);
    return rs_dropout(x, rs_real(state->l->r, "dropout"), name_within(state->name, part).text);
}

static rs_tensor *norm_forward(rs_module *self, rs_tensor *x)
{
    return rs_rms_norm(x, rs_param_at(self, 0), rs_real(model_of(self)->r, "norm-eps"));
}

static rs_module *llama_norm(llama *l, llama_name name)
{
    rs_module *norm = llama_module(l, name, norm_forward);
    rs_tensor *weight = rs_empty(l->r, rs_default_dtype(l->r), RS_SHAPE(rs_int(l->r, "hidden")));
    weight = rs_init_constant(rs_add_param(norm, "weight", weight), NULL, 1);
    if (l->sequence_parallel) /* each tp rank sees only its own tokens */
        rs_grid_mark_partial(weight);
    return norm;
}

/* ---- Attention ---- */

enum { Q_PROJ, K_PROJ, V_PROJ, O_PROJ };

int64_t llama_kv_heads(rs_rank *r)
{
    return rs_int(r, "kv-heads") ? rs_int(r, "kv-heads") : rs_int(r, "heads");
}

static int64_t head_size(rs_rank *r)
{
    return rs_int(r, "hidden") / rs_int(r, "heads");
}

/* [seq / cp, batch, this rank's heads, head size] */
static rs_tensor *heads_of(rs_module *attention, int projection, rs_tensor *x)
{
    rs_tensor *y = rs_linear(x, rs_param_at(attention, projection), NULL);
    return rs_reshape(y,
                      RS_SHAPE(rs_dim(x, 0), rs_dim(x, 1), -1, head_size(model_of(attention)->r)));
}

static rs_tensor *attend(const llama *l, rs_tensor *q, rs_tensor *k, rs_tensor *v)
{
    if (!l->cp)
        return rs_attention(q, k, v, true, NULL);
    return rs_chose(l->r, "cp-style", "ring") ? rs_ring_attention(q, k, v, l->cp)
                                              : rs_ulysses_attention(q, k, v, l->cp);
}

/* The rotary positions are those in the whole sequence, and not in this rank's part of it. */
static rs_tensor *attention_forward(rs_module *self, rs_tensor *x)
{
    const llama *l = model_of(self);
    double base = rs_real(l->r, "rope-base");
    x = enter_tp(l, x);
    rs_tensor *q = rs_rotary(heads_of(self, Q_PROJ, x), l->positions, base);
    rs_tensor *k = rs_rotary(heads_of(self, K_PROJ, x), l->positions, base);
    rs_tensor *v = heads_of(self, V_PROJ, x);
    rs_tensor *context = rs_reshape(attend(l, q, k, v), RS_SHAPE(rs_dim(x, 0), rs_dim(x, 1), -1));
    return leave_tp(l, rs_linear(context, rs_param_at(self, O_PROJ), NULL));
}

static rs_module *llama_attention(llama *l, llama_name name)
{
    int64_t hidden = rs_int(l->r, "hidden"), kv = llama_kv_heads(l->r) * head_size(l->r);
    rs_module *attention = llama_module(l, name, attention_forward);
    add_weight(l, attention, "q_proj.weight", hidden, hidden, COLUMN);
    add_weight(l, attention, "k_proj.weight", kv, hidden, COLUMN);
    add_weight(l, attention, "v_proj.weight", kv, hidden, COLUMN);
    add_weight(l, attention, "o_proj.weight", hidden, hidden, ROW);
    return attention;
}

/* ---- A layer ---- */

static rs_tensor *mlp_forward(rs_module *self, rs_tensor *x)
{
    const llama *l = model_of(self);
    return leave_tp(l, swiglu(self, enter_tp(l, x)));
}

static rs_module *llama_mlp(llama *l, llama_name name)
{
    rs_module *mlp = llama_module(l, name, mlp_forward);
    add_mlp_weights(l, mlp, "gate_proj.weight", "up_proj.weight", "down_proj.weight");
    return mlp;
}

enum { INPUT_NORM, ATTENTION, MLP_NORM, MLP };

static rs_tensor *branch(rs_module *layer, int norm, int child, rs_tensor *x)
{
    return rs_forward(rs_child_at(layer, child), rs_forward(rs_child_at(layer, norm), x));
}

static rs_tensor *layer_forward(rs_module *self, rs_tensor *x)
{
    llama *l = model_of(self);
    /* When this is recomputed, other micro-batches have come between. */
    l->first_sample = rs_global_first(x, 1);
    x = rs_add(x, dropout(self, branch(self, INPUT_NORM, ATTENTION, x), "attention_dropout"));
    x = rs_add(x, dropout(self, branch(self, MLP_NORM, MLP, x), "mlp_dropout"));
    return llama_placed(l, x, l->outer_positions);
}

static rs_tensor *recomputing_forward(rs_module *self, rs_tensor *x)
{
    return rs_recompute(rs_child_at(self, 0), x);
}

static rs_module *llama_layer(llama *l, int64_t index)
{
    llama_name name;
    snprintf(name.text, sizeof name.text, "model.layers.%lld", (long long)index);
    rs_module *layer = llama_module(l, name, layer_forward);
    rs_add_child(layer, llama_norm(l, name_within(name, "input_layernorm")));
    rs_add_child(layer, llama_attention(l, name_within(name, "self_attn")));
    rs_add_child(layer, llama_norm(l, name_within(name, "post_attention_layernorm")));
    rs_add_child(layer, rs_int(l->r, "experts")
                            ? llama_experts(l, name_within(name, "block_sparse_moe"))
                            : llama_mlp(l, name_within(name, "mlp")));
    if (!l->tp || !rs_switch(l->r, "recompute"))
        return layer;
    rs_module *recomputing = rs_module_new(l->r, "", recomputing_forward, NULL, 0);
    rs_add_child(recomputing, layer);
    return recomputing;
}

/* ---- The embedding and the output layer ---- */

static rs_tensor *add_vocab_weight(const llama *l, rs_module *module, const char *name)
{
    return add_weight(l, module, name, rs_int(l->r, "vocab"), rs_int(l->r, "hidden"), COLUMN);
}

static rs_tensor *embedding_forward(rs_module *self, rs_tensor *tokens)
{
    const llama *l = model_of(self);
    rs_tensor *x = l->tp ? rs_vocab_parallel_embedding(tokens, l->embedding, l->tp)
                         : rs_embedding(tokens, l->embedding);
    x = llama_placed(l, l->sequence_parallel ? rs_split_across(x, l->tp, 0) : x,
                     l->outer_positions);
    return llama_placed(l, dropout(self, x, "dropout"), l->outer_positions);
}

static rs_module *llama_embedding(llama *l)
{
    rs_module *module = llama_module(l, (llama_name){"model.embed_tokens"}, embedding_forward);
    l->embedding = add_vocab_weight(l, module, "weight");
    return module;
}

static rs_tensor *logits_forward(rs_module *self, rs_tensor *x)
{
    return rs_linear(enter_tp(model_of(self), x), rs_param_at(self, 0), NULL);
}

static rs_module *llama_logits(llama *l)
{
    rs_module *module = llama_module(l, (llama_name){""}, logits_forward);
    if (!rs_switch(l->r, "tie-embeddings"))
        add_vocab_weight(l, module, "lm_head.weight");
    else if (l->embedding)
        rs_share_param(module, l->embedding);
    else /* a copy on the last stage, born equal because it has the same name */
        l->embedding = add_vocab_weight(l, module, "model.embed_tokens.weight");
    return module;
}

rs_module *llama_chunk(llama *l, int64_t index, int64_t count)
{
    int64_t layers = rs_int(l->r, "layers") / count;
    rs_module *chunk = rs_sequential(l->r, NULL, 0);
    if (index == 0)
        rs_add_child(chunk, llama_embedding(l));
    for (int64_t i = 0; i < layers && !rs_rank_status(l->r); i++)
        rs_add_child(chunk, llama_layer(l, index * layers + i));
    if (index == count - 1) {
        rs_add_child(chunk, llama_norm(l, (llama_name){"model.norm"}));
        rs_add_child(chunk, llama_logits(l));
    }
    return chunk;
}
