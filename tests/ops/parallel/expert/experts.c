/* Spread experts and their optimizer, against every expert on every token of one rank. */
#include <stdio.h>

#include "in_ranks.h"

SUITE(experts);

enum { WIDTH = 3, MOST_TOKENS = 4 };

static rs_module *new_experts(rs_rank *r, int64_t first, int64_t count)
{
    rs_module *experts = rs_module_new(r, "", NULL, NULL, 0);
    for (int64_t e = first; e < first + count; e++) {
        char name[32];
        snprintf(name, sizeof name, "expert%d", (int)e);
        rs_add_child(experts, rs_nn_linear(r, name, WIDTH, 2));
    }
    return experts;
}

static rs_tensor *dense_mixture(rs_module *experts, rs_tensor *x, rs_tensor *choices,
                                rs_tensor *weights)
{
    rs_tensor *hot = rs_cast(rs_one_hot(choices, rs_child_count(experts)), RS_F64), *y = NULL;
    rs_tensor *gates = rs_sum_dim(
        rs_mul(hot, rs_reshape(weights, RS_SHAPE(rs_dim(x, 0), rs_dim(choices, 1), 1))), 1);
    for (int e = 0; e < rs_child_count(experts); e++) {
        rs_tensor *term = rs_mul(rs_forward(rs_child_at(experts, e), x), rs_slice(gates, 1, e, 1));
        y = y ? rs_add(y, term) : term;
    }
    return y;
}

typedef struct {
    int ep;
    int64_t own, k, in_use; /* the experts from `in_use` on are idle */
    unsigned flags;
} trial;

/* Rank i has i % MOST_TOKENS tokens, so some have none. */
static int64_t tokens_before(int rank)
{
    return rank ? tokens_before(rank - 1) + (rank - 1) % MOST_TOKENS : 0;
}

static void against_dense(rs_rank *r, void *arg)
{
    const trial *t = arg;
    rs_set_default_dtype(r, RS_F64);
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "replica,ep", (int[]){-1, t->ep});
    rs_group *ep = rs_mesh_group(mesh, "ep");
    int ranks = rs_group_size(rs_world_group(r)), self = rs_rank_index(r);
    int64_t tokens = tokens_before(ranks), first = tokens_before(self), count = self % MOST_TOKENS;
    rs_tensor *x = rs_requires_grad(normal(r, "x", RS_SHAPE(tokens, WIDTH)));
    rs_tensor *weights = rs_requires_grad(normal(r, "weights", RS_SHAPE(tokens, t->k)));
    rs_tensor *choices =
        rs_init_integers(rs_empty(r, RS_I32, RS_SHAPE(tokens, t->k)), "choices", t->in_use);
    rs_tensor *dy = normal(r, "dy", RS_SHAPE(tokens, 2));

    rs_module *all = new_experts(r, 0, t->own * t->ep);
    rs_tensor *expected = dense_mixture(all, x, choices, weights);
    rs_backward_with(expected, dy);
    double norm = rs_grad_norm(all) / ranks;

    rs_module *own = new_experts(r, t->own * rs_group_index(ep), t->own);
    for (int i = 0; i < rs_param_count(own); i++)
        rs_grid_mark_replicas(rs_param_at(own, i), rs_mesh_group(mesh, "replica"));
    rs_optim *optim = rs_grid_adamw(&own, 1, mesh, 0.1, t->flags, 0);
    rs_tensor *own_x = rs_requires_grad(rs_slice(rs_detach(x), 0, first, count));
    rs_tensor *own_weights = rs_requires_grad(rs_slice(rs_detach(weights), 0, first, count));
    rs_tensor *y = rs_mix_experts(own, own_x, rs_slice(choices, 0, first, count), own_weights, ep);
    rs_backward_with(y, rs_slice(dy, 0, first, count));
    rs_optim_step(optim);

    check_close(r, "y", y, rs_slice(expected, 0, first, count), 1e-13);
    check_close(r, "dx", rs_grad(own_x), rs_slice(rs_grad(x), 0, first, count), 1e-13);
    check_close(r, "dweights", rs_grad(own_weights), rs_slice(rs_grad(weights), 0, first, count),
                1e-13);
    CHECK(fabs(rs_grid_grad_norm(optim) - norm) <= 1e-13 * norm);
    rs_module *shards = rs_optim_params(optim);
    for (int i = 0; i < rs_param_count(shards); i++) {
        rs_tensor *shard = rs_param_at(shards, i),
                  *whole = rs_grad(rs_param_named(all, rs_name_of(shard)));
        whole = rs_slice(rs_reshape(whole, RS_SHAPE(-1)), 0, rs_flat_first(shard, NULL),
                         rs_numel(shard));
        check_close(r, rs_name_of(shard), rs_grad(shard), rs_mul_scalar(whole, 1.0 / ranks), 1e-13);
    }
}

Test(experts, results_gradients_and_the_norm_are_one_ranks_also_with_idle_experts)
{
    const unsigned flags[] = {0, RS_GRID_DISTRIBUTED, RS_GRID_OVERLAP_GRAD_REDUCE};
    dice d = {2};
    for (int i = 0; i < 60; i++) {
        trial t = {.ep = (int)roll(&d, 1, 4), .own = roll(&d, 1, 3), .flags = flags[i % 3]};
        t.k = roll(&d, 1, 3);
        t.in_use = roll(&d, 1, t.own * t.ep);
        run_ranks(t.ep * (int)roll(&d, 1, 3), against_dense, &t);
    }
}

/* Experts in one tensor are cut over ep, which must not pass for a cut over tp. */
RANK_TEST(experts, the_norm_counts_stacked_experts_once_whether_tp_cuts_them_or_not, 8)
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "dp,ep,tp", (int[]){2, 2, 2});
    for (unsigned flags = 0; flags <= RS_GRID_DISTRIBUTED; flags++) {
        rs_module *model = rs_module_new(r, "", NULL, NULL, 0);
        for (int cut = 0; cut < 2; cut++) {
            rs_tensor *x =
                rs_as_shard(rs_full(r, RS_F64, RS_SHAPE(1, 100), 0), rs_mesh_group(mesh, "ep"), 0);
            x = rs_add_param(model, cut ? "cut" : "copied",
                             cut ? rs_as_shard(x, rs_mesh_group(mesh, "tp"), 1) : x);
            rs_grid_mark_replicas(x, rs_mesh_group(mesh, "dp"));
        }
        rs_optim *optim = rs_grid_adamw(&model, 1, mesh, 0.1, flags, 0);
        for (int i = 0; i < 2; i++)
            rs_backward_with(rs_param_at(model, i), rs_full(r, RS_F64, RS_SHAPE(1, 100), 2));
        rs_optim_step(optim);
        CHECK(rs_grid_grad_norm(optim) == sqrt(200 + 400));
    }
}

RANK_TEST(experts, misuse_is_refused, 1)
{
    rs_module *experts = new_experts(r, 0, 2);
    rs_tensor *x = rs_randn(r, "x", RS_SHAPE(1, WIDTH)),
              *weights = rs_randn(r, "w", RS_SHAPE(1, 1));
    rs_tensor *third = rs_full(r, RS_I64, RS_SHAPE(1, 1), 2);
    REFUSED(rs_mix_experts(experts, x, third, weights, NULL),
            "index 2 is outside a dimension of 2");
    REFUSED(rs_mix_experts(experts, x, rs_arange(r, 0, 1), weights, NULL), "need its shape");
    REFUSED(rs_mix_experts(NULL, x, third, weights, NULL), "there are none");
}
