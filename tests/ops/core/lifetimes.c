/* Scopes, and the memory counts that show what they free. */
#include "in_ranks.h"

SUITE(lifetimes);

static int64_t live(rs_rank *r)
{
    return rs_memory_live(r, RS_MEMORY_TOTAL);
}

static rs_tensor *bytes(rs_rank *r, int64_t count)
{
    return rs_full(r, RS_U8, RS_SHAPE(count), 1);
}

RANK_TEST(lifetimes, a_scope_frees_all_but_its_result, 1)
{
    rs_scope_begin(r);
    rs_scope_begin(r);
    bytes(r, 100);
    rs_tensor *kept = rs_scope_end(r, bytes(r, 10));
    CHECK(live(r) == 10 && rs_at(kept, 9) == 1);
    rs_scope_end(r, NULL);
    CHECK(live(r) == 0 && rs_memory_peak(r, RS_MEMORY_TOTAL) == 110);
}

RANK_TEST(lifetimes, a_result_from_an_outer_scope_stays_there, 1)
{
    rs_tensor *outer = bytes(r, 10);
    rs_scope_begin(r);
    rs_scope_begin(r);
    rs_scope_end(r, outer);
    rs_scope_end(r, NULL);
    CHECK(live(r) == 10);
}

RANK_TEST(lifetimes, a_kept_view_holds_its_storage_until_released, 1)
{
    rs_scope_begin(r);
    rs_tensor *view = rs_keep(rs_slice(bytes(r, 100), 0, 90, 10));
    rs_scope_end(r, NULL);
    CHECK(live(r) == 100 && rs_at(view, 9) == 1);
    rs_release(view);
    CHECK(live(r) == 0);
}

RANK_TEST(lifetimes, backward_frees_what_the_graph_saved, 1)
{
    rs_tensor *x = rs_requires_grad(normal(r, "x", RS_SHAPE(100)));
    rs_scope_begin(r);
    rs_tensor *loss = rs_scope_end(r, rs_sum(rs_tanh(rs_exp(x))));
    CHECK(live(r) == 800 + 800 + 8); /* x, tanh's input and the loss */
    rs_backward(loss);
    CHECK(rs_memory_live(r, RS_MEMORY_GRADIENTS) == 800 && live(r) < 3 * 800);
}

RANK_TEST(lifetimes, training_counts_memory_by_kind_and_does_not_grow, 1)
{
    const int64_t size = (8 * 4 + 4) * 2;
    rs_set_default_dtype(r, RS_BF16);
    rs_module *layer = rs_nn_linear(r, "layer", 8, 4);
    rs_optim *adam = rs_adam(layer, 0.1);
    for (int step = 0; step < 3; step++) {
        rs_scope_begin(r);
        rs_zero_grad(adam);
        CHECK(rs_memory_live(r, RS_MEMORY_GRADIENTS) == 0);
        rs_backward(rs_sum(rs_forward(layer, rs_randn(r, "x", RS_SHAPE(3, 8)))));
        rs_optim_step(adam);
        rs_scope_end(r, NULL);
        CHECK(rs_memory_peak(r, RS_MEMORY_PARAMETERS) == size);
        CHECK(rs_memory_peak(r, RS_MEMORY_GRADIENTS) == size);
        CHECK(rs_memory_peak(r, RS_MEMORY_OPTIMIZER) == 2 * size);
        CHECK(rs_memory_live(r, RS_MEMORY_ACTIVATIONS) == 0 && live(r) == 4 * size);
    }
}
