/* Under tp each expert is cut like an MLP. Every tp rank runs the router, and weighs its own terms
 * of the experts' results with it, so the router's gradient is a term of a sum too. */
#include "llama_experts.h"

#include <stdio.h>

/* The reference, as Transformers has it: each expert takes the tokens that chose it. */
static rs_tensor *plain_mixture(rs_module *experts, rs_tensor *x, rs_tensor *choices,
                                rs_tensor *weights)
{
    rs_rank *r = rs_rank_of(x);
    int64_t all = rs_numel(choices), k = rs_dim(choices, -1);
    const int64_t *chosen = rs_data(choices);
    int64_t *places = rs_scope_alloc(r, 2 * all * (int64_t)sizeof *places);
    if (!chosen || !places)
        return NULL;
    int64_t *tokens = places + all;
    rs_tensor *rows = rs_reshape(x, RS_SHAPE(all / k, -1));
    rs_tensor *y = rs_full(r, rs_dtype_of(weights), rs_shape_of(rows), 0);
    for (int e = 0; e < rs_child_count(experts); e++) {
        int64_t count = 0;
        for (int64_t i = 0; i < all; i++) {
            places[count] = i;
            tokens[count] = i / k;
            count += chosen[i] == e;
        }
        rs_tensor *taken = rs_from_array(r, RS_I64, RS_SHAPE(count), tokens);
        rs_tensor *result = rs_cast(
            rs_forward(rs_child_at(experts, e), rs_index_select(rows, 0, taken)), rs_dtype_of(y));
        rs_tensor *weight = rs_index_select(rs_reshape(weights, RS_SHAPE(all, 1)), 0,
                                            rs_from_array(r, RS_I64, RS_SHAPE(count), places));
        y = rs_index_add(y, 0, taken, rs_mul(result, weight));
    }
    return rs_reshape(rs_cast(y, rs_dtype_of(x)), rs_shape_of(x));
}

/* ---- The balance loss (Fedus et al. 2021) ----
 *
 * For each sample: the number of experts times the sum of each one's load and mean probability.
 * Over a whole batch, as in Transformers, it would depend on how that is cut into micro-batches. */

static rs_tensor *balance_loss(const llama *l, rs_tensor *scores, rs_tensor *choices)
{
    int64_t experts = rs_dim(scores, -1);
    rs_tensor *loads =
        rs_mean_dim(rs_sum_dim(rs_cast(rs_one_hot(choices, experts), rs_dtype_of(scores)), 2), 0);
    if (l->cp)
        rs_all_reduce(loads, l->cp, RS_AVG);
    rs_tensor *total = rs_dot(loads, rs_mean_dim(rs_softmax(scores, -1), 0));
    return rs_mul_scalar(total, rs_real(l->r, "balance-loss") * (double)experts /
                                    (double)(rs_dim(scores, 1) * rs_int(l->r, "layers")));
}

static void carried_loss_backward(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, dy);
    rs_add_grad(
        node, 1,
        rs_full(rs_rank_of(dy), rs_dtype_of(dy), RS_SCALAR, *(const double *)rs_saved_state(node)));
}

/* Only a pipeline's last stage has a loss to add this one to. So, as in Megatron, the weights carry
 * it, and their backward starts its own. */
static rs_tensor *with_balance_loss(llama *l, rs_tensor *weights, rs_tensor *loss)
{
    if (!l->tp) {
        rs_tensor *earlier = l->balance_loss;
        l->balance_loss = rs_keep(earlier ? rs_add(earlier, loss) : loss);
        rs_release(earlier);
        return weights;
    }
    double share = 1 / (double)(l->micro_batches * rs_group_size(l->tp));
    return rs_save_state(
        rs_track(weights, "balance loss", RS_TENSORS(weights, loss), carried_loss_backward), &share,
        sizeof share);
}

/* ---- The module ---- */

static rs_tensor *mixture_forward(rs_module *self, rs_tensor *x)
{
    const llama_state *state = rs_module_state(self);
    llama *l = state->l;
    x = enter_tp(l, x);
    rs_tensor *scores = rs_linear(x, rs_param_at(self, 0), NULL);
    rs_tensor *choices =
        rs_route(l->r, name_within(state->name, "gate").text, scores, rs_int(l->r, "top-k"));

    /* This equals a softmax over all experts, of which the chosen are divided by their sum. */
    scores = rs_cast(scores, rs_dtype_wide(rs_dtype_of(scores)));
    rs_tensor *weights = rs_softmax(rs_gather(scores, -1, choices), -1);
    if (rs_real(l->r, "balance-loss") > 0)
        weights = with_balance_loss(l, weights, balance_loss(l, scores, choices));

    rs_module *experts = rs_child_at(self, 0);
    return leave_tp(l, l->ep ? rs_mix_experts(experts, x, choices, weights, l->ep)
                             : plain_mixture(experts, x, choices, weights));
}

/* It has no name, since the rows of its output are in an order that no other layout has. */
static rs_module *new_expert(const llama *l, llama_name mixture, int64_t number)
{
    char part[32];
    snprintf(part, sizeof part, "experts.%lld", (long long)number);
    llama_name name = name_within(mixture, part);
    rs_module *expert = rs_module_new(l->r, "", swiglu, NULL, 0);
    add_mlp_weights(l, expert, name_within(name, "w1.weight").text,
                    name_within(name, "w3.weight").text, name_within(name, "w2.weight").text);
    for (int i = 0; rs_group_size(l->ep) > 1 && i < rs_param_count(expert); i++)
        rs_grid_mark_replicas(rs_param_at(expert, i), l->expert_replicas);
    return expert;
}

rs_module *llama_experts(llama *l, llama_name name)
{
    int64_t all = rs_int(l->r, "experts"), own = all / rs_group_size(l->ep);
    rs_module *mixture = llama_module(l, name, mixture_forward),
              *experts = rs_module_new(l->r, "", NULL, NULL, 0);
    rs_tensor *router = add_weight(l, mixture, "gate.weight", all, rs_int(l->r, "hidden"), WHOLE);
    if (l->tp)
        rs_grid_mark_partial(router);
    for (int64_t i = 0; i < own && !rs_rank_status(l->r); i++)
        rs_add_child(experts, new_expert(l, name, own * rs_group_index(l->ep) + i));
    rs_add_child(mixture, experts);
    return mixture;
}
