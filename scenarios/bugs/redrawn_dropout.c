/* Seen in OLMo-core (github.com/allenai/OLMo-core/pull/828). To save memory, backward runs a
 * block's forward again, but the generator has moved on since, so dropout draws another mask. The
 * loss is right, and the gradient is that of a network that never ran. */
#include <stdio.h>

#include "bug_options.h"
#include "small_model.h"

static const double DROPOUT = 0.1;

/* As in PyTorch, each use draws something new. */
typedef struct {
    rs_group *dp;
    int draws;
} generator;

static rs_tensor *next_mask(generator *g, const rs_tensor *x)
{
    char name[32];
    snprintf(name, sizeof name, "draw %d", ++g->draws);
    rs_tensor *ones = rs_full(rs_rank_of(x), rs_dtype_of(x), rs_shape_of(x), 1);
    return rs_dropout(rs_as_shard(ones, g->dp, 0), DROPOUT, name);
}

/* The block is linear(dropout(x)). */
static rs_tensor *block(generator *g, rs_tensor *x, rs_tensor *weight)
{
    return rs_linear(rs_mul(x, next_mask(g, x)), weight, NULL);
}

typedef struct {
    generator *live, before_forward;
} generator_states;

static void recomputing_backward(rs_node *node, rs_tensor *dy)
{
    generator_states states = *(const generator_states *)rs_saved_state(node);
    rs_tensor *x = rs_saved(node, 0), *weight = rs_saved(node, 1);
    bool restores = rs_switch(rs_rank_of(dy), "fixed");
    rs_tensor *mask = next_mask(restores ? &states.before_forward : states.live, x);
    rs_add_grad(node, 0, rs_mul(rs_matmul(dy, weight), mask));
    rs_add_grad(node, 1, rs_matmul(rs_transpose(dy, 0, 1), rs_mul(x, mask)));
}

/* It keeps neither the mask nor what that leaves of x. */
static rs_tensor *recomputing_block(generator *g, rs_tensor *x, rs_tensor *weight)
{
    generator_states states = {g, *g};
    rs_tensor *y =
        rs_track(block(g, x, weight), "block", RS_TENSORS(x, weight), recomputing_backward);
    return rs_save_state(rs_save_for_backward(y, RS_TENSORS(x, weight)), &states, sizeof states);
}

static void train(rs_rank *r,
                  rs_tensor *(*run_block)(generator *g, rs_tensor *x, rs_tensor *weight))
{
    rs_group *dp = rs_world_group(r);
    rs_module *first = new_layer(r, 1),
              *model = rs_sequential(r, RS_MODULES(first, new_layer(r, 2)));
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));
    while (rs_next_step(r)) {
        generator g = {dp};
        rs_tensor *y = run_block(&g, rs_forward(first, own_rows(dp, "x")), rs_param_at(model, 1));
        rs_tensor *loss = rs_mse_loss(y, own_rows(dp, "target"));
        rs_backward(loss);
        for (int i = 0; i < rs_param_count(model); i++)
            rs_all_reduce(rs_grad(rs_param_at(model, i)), dp, RS_AVG);
        finish_step(optim, loss, dp);
    }
}

static void single(rs_rank *r)
{
    train(r, block);
}

static void parallel(rs_rank *r)
{
    train(r, recomputing_block);
}

RS_SCENARIO(bug_redrawn_dropout, s, "Recomputation draws another dropout mask than the forward did")
{
    declare_training_bug(s, single, parallel);
}
