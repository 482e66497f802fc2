/* Seen in BioNeMo (github.com/NVIDIA-BioNeMo/bionemo-recipes/pull/1449). A position's label is the
 * next token, and the loss shifts the tokens to get it. But context parallelism has cut them into
 * zigzag shards by then. Of the tokens 0 to 7, rank 0 has 0 1 6 7 and learns that 6 follows 1, and
 * rank 1 has 2 3 4 5 and no label for 5. */
#include "bug_options.h"
#include "small_model.h"

enum { EMBEDDING = 0, HEAD = 1 };

static int64_t sequence_length(rs_rank *r)
{
    return 2 * batch_rows(r);
}

/* The next token for each, and -1 for the last. */
static rs_tensor *labels_of(rs_tensor *tokens)
{
    rs_tensor *none = rs_full(rs_rank_of(tokens), RS_I64, RS_SHAPE(1), -1);
    return rs_cat(RS_TENSORS(rs_slice(tokens, 0, 1, rs_numel(tokens) - 1), none), 0);
}

/* The vocabulary has `width` words. `cp` is NULL on one rank. */
static rs_tensor *summed_loss(rs_module *model, rs_tensor *tokens, rs_tensor *labels, rs_group *cp)
{
    rs_rank *r = rs_rank_of(tokens);
    rs_tensor *x = rs_embedding(tokens, rs_param_at(model, EMBEDDING));
    rs_tensor *qkv = rs_reshape(x, RS_SHAPE(rs_dim(x, 0), 1, 1, -1));
    rs_tensor *context =
        cp ? rs_ring_attention(qkv, qkv, qkv, cp) : rs_attention(qkv, qkv, qkv, true, NULL);
    rs_tensor *logits =
        rs_linear(rs_add(x, rs_reshape(context, rs_shape_of(x))), rs_param_at(model, HEAD), NULL);

    rs_tensor *zero = rs_full(r, RS_I64, RS_SCALAR, 0);
    rs_tensor *losses = rs_cross_entropy(logits, rs_maximum(labels, zero));
    return rs_dot(losses, rs_cast(rs_le(zero, labels), rs_dtype_of(losses)));
}

static void train(rs_rank *r, rs_group *cp)
{
    rs_module *model = rs_sequential(r, NULL, 0);
    for (int i = 1; i <= 2; i++)
        rs_add_child(model, new_layer(r, i));
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));
    int64_t length = sequence_length(r);
    rs_tensor *own = cp ? rs_zigzag_positions(cp, length) : rs_arange(r, 0, length);

    while (rs_next_step(r)) {
        rs_tensor *all =
            rs_init_integers(rs_empty(r, RS_I64, RS_SHAPE(length)), "tokens", rs_int(r, "width"));
        rs_tensor *tokens = rs_index_select(all, 0, own);
        rs_tensor *labels =
            rs_switch(r, "fixed") ? rs_index_select(labels_of(all), 0, own) : labels_of(tokens);
        rs_tensor *loss = rs_mul_scalar(summed_loss(model, tokens, labels, cp),
                                        rs_group_size(cp) / (double)(length - 1));
        rs_backward(loss);
        for (int i = 0; cp && i < rs_param_count(model); i++)
            rs_all_reduce(rs_grad(rs_param_at(model, i)), cp, RS_AVG);
        finish_step(optim, loss, rs_world_group(r));
    }
}

static void single(rs_rank *r)
{
    train(r, NULL);
}

static void parallel(rs_rank *r)
{
    train(r, rs_mesh_group(rs_mesh_new(rs_world_group(r), "cp", (int[]){-1}), "cp"));
}

RS_SCENARIO(bug_labels_shifted_after_split, s,
            "Labels are shifted within each rank's shard of the sequence")
{
    declare_training_bug(s, single, parallel);
}
