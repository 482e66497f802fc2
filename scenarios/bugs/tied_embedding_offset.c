/* Seen in Megatron-LM. The first and last pipeline stages each hold a copy of the embedding, and
 * add their gradients. By then each stage's gradient buffer has been reduce-scattered in place, so
 * only a rank's own shard of it is reduced. The copies lie at different offsets in the two buffers:
 * what one rank has reduced its partner has not, and the sum mixes the two. */
#include "bug_options.h"
#include "option_checks.h"
#include "recording.h"
#include "small_model.h"

enum { STAGES = 2, VOCAB = 36 };

static rs_tensor *new_embedding(rs_rank *r)
{
    rs_tensor *weight = rs_empty(r, rs_default_dtype(r), RS_SHAPE(VOCAB, rs_int(r, "width")));
    rs_module *embedding = rs_module_new(r, "embedding", NULL, NULL, 0);
    return rs_init_normal(rs_add_param(embedding, "weight", weight), NULL, 0, 0.5);
}

static rs_tensor *own_tokens(rs_group *dp, const char *name)
{
    rs_rank *r = rs_group_owner(dp);
    rs_tensor *ids = rs_empty(r, RS_I64, RS_SHAPE(batch_rows(r) / rs_group_size(dp)));
    return rs_init_integers(rs_as_shard(ids, dp, 0), name, VOCAB);
}

static rs_tensor *first_stage(rs_tensor *embedding, rs_module *layer, rs_group *dp)
{
    return rs_forward(layer, rs_embedding(own_tokens(dp, "tokens"), embedding));
}

static void last_stage(rs_tensor *embedding, rs_module *layer, rs_tensor *x, rs_group *dp)
{
    rs_tensor *logits = rs_linear(rs_forward(layer, x), embedding, NULL);
    rs_backward(rs_mean(rs_cross_entropy(logits, own_tokens(dp, "labels"))));
}

static void single(rs_rank *r)
{
    rs_group *alone = rs_world_group(r);
    rs_tensor *embedding = new_embedding(r);
    rs_module *first = new_layer(r, 1), *last = new_layer(r, 2);
    while (rs_next_step(r)) {
        last_stage(embedding, last, first_stage(embedding, first, alone), alone);
        record_grad(embedding, rs_grad(embedding));
        rs_clear_grad(embedding);
    }
}

static void keep_grad_in(rs_tensor *buffer, int64_t offset, rs_tensor *param)
{
    rs_set_grad(param,
                rs_reshape(rs_slice(buffer, 0, offset, rs_numel(param)), rs_shape_of(param)));
}

static void parallel(rs_rank *r)
{
    rs_mesh *mesh = rs_mesh_megatron(rs_world_group(r), 1, STAGES);
    rs_group *dp = rs_mesh_group(mesh, "dp"), *pp = rs_mesh_group(mesh, "pp");
    bool is_first = rs_group_index(pp) == 0;
    rs_tensor *embedding = new_embedding(r);
    rs_module *layer = new_layer(r, is_first ? 1 : 2);

    /* Gradients lie in the order of their parameters, and the last stage's embedding comes last. */
    int64_t tied = rs_numel(embedding), own = rs_numel(rs_param_at(layer, 0));
    int64_t shard = (tied + own - 1) / rs_group_size(dp) + 1;
    rs_tensor *buffer = rs_empty(r, rs_default_dtype(r), RS_SHAPE(shard * rs_group_size(dp)));
    bool embedding_leads = is_first || rs_switch(r, "fixed");
    keep_grad_in(buffer, embedding_leads ? 0 : own, embedding);
    keep_grad_in(buffer, embedding_leads ? tied : 0, rs_param_at(layer, 0));

    while (rs_next_step(r)) {
        rs_fill_(buffer, 0);
        rs_tensor *received =
            rs_empty(r, rs_default_dtype(r),
                     RS_SHAPE(batch_rows(r) / rs_group_size(dp), rs_int(r, "width")));
        if (is_first) {
            rs_tensor *y = first_stage(embedding, layer, dp);
            rs_send(y, pp, 1);
            rs_recv(received, pp, 1);
            rs_backward_with(y, received);
        } else {
            rs_recv(received, pp, 0);
            last_stage(embedding, layer, rs_requires_grad(received), dp);
            rs_send(rs_grad(received), pp, 0);
        }
        rs_reduce_scatter(own_shard(buffer, dp), buffer, dp, RS_AVG);
        rs_all_reduce(rs_grad(embedding), pp, RS_SUM);

        /* What this rank's optimizer would read. */
        int64_t first = shard * rs_group_index(dp),
                end = first + shard < tied ? first + shard : tied;
        if (is_first && first < end)
            record_grad(embedding, rs_as_flat_piece(rs_slice(buffer, 0, first, end - first),
                                                    embedding, first));
    }
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    require_multiple(r, "ranks", "the pipeline stages", STAGES);
    prepare_bug(s, r);
}

RS_SCENARIO(bug_tied_embedding_offset, s, "Two copies of a tied weight lie at different offsets")
{
    declare_bug(s, single, parallel);
    rs_defaults(s, "ranks=4");
    rs_limits(s, "ranks=4..");
    rs_prepare(s, prepare);
}
