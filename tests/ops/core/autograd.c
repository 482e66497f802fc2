#include "in_ranks.h"

SUITE(autograd);

static void scaled_square_backward(rs_node *node, rs_tensor *dy)
{
    double scale = *(const double *)rs_saved_state(node);
    rs_add_grad(node, 0, rs_mul(dy, rs_mul_scalar(rs_saved(node, 0), 2 * scale)));
    rs_add_grad(node, 1, dy); /* absent, so ignored */
}

static rs_tensor *scaled_square(rs_tensor **x)
{
    double scale = 3;
    rs_tensor *y = rs_mul_scalar(rs_mul(x[0], x[0]), scale);
    y = rs_track(y, "scaled_square", RS_TENSORS(x[0], NULL), scaled_square_backward);
    return rs_save_state(rs_save_for_backward(y, x, 1), &scale, sizeof scale);
}

RANK_TEST(autograd, a_users_node_replaces_the_history_of_its_result, 1)
{
    check_gradients(r, "scaled_square", scaled_square, RS_TENSORS(normal(r, "x", RS_SHAPE(5))));
}

static void negate_in_place(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, rs_mul_scalar_(dy, -1));
}

RANK_TEST(autograd, a_node_may_overwrite_a_gradient_that_others_share, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(1, 2)), *z = rs_requires_grad(VECTOR(3, 4));
    rs_tensor *reversed = rs_track(x, "reverse", RS_TENSORS(x), negate_in_place);
    rs_tensor *dy = VECTOR(5, 6);
    rs_backward_with(rs_add(reversed, z), dy);
    CHECK_VALUES(rs_grad(x), -5, -6);
    rs_fill_(rs_grad(x), 0);
    CHECK_VALUES(rs_grad(z), 5, 6);
    rs_fill_(rs_grad(z), 0);
    CHECK_VALUES(dy, 5, 6);
}

RANK_TEST(autograd, gradients_accumulate_until_cleared, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(1, 2));
    for (int pass = 0; pass < 3; pass++)
        rs_backward(rs_dot(x, x));
    CHECK_VALUES(rs_grad(x), 6, 12);
    rs_clear_grad(x);
    CHECK(!rs_has_grad(x));
}

RANK_TEST(autograd, a_wide_buffer_collects_what_bf16_would_lose, 1)
{
    rs_tensor *x = rs_requires_grad(rs_full(r, RS_BF16, RS_SHAPE(1), 1));
    rs_tensor *buffer = rs_full(r, RS_F32, RS_SHAPE(1), 256);
    rs_set_grad(x, buffer);
    rs_backward(rs_sum(x));
    CHECK(rs_item(buffer) == 257 && rs_item(rs_grad(x)) == 257);
}

RANK_TEST(autograd, detach_and_disabling_cut_the_graph, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(3));
    CHECK(rs_set_grad_enabled(r, false));
    rs_tensor *constant = rs_mul(x, x);
    CHECK(!rs_set_grad_enabled(r, true));
    rs_backward(rs_mul(rs_mul(constant, rs_detach(x)), x));
    CHECK_VALUES(rs_grad(x), 27);
}

/* Hooks append what they see to a log. */
typedef struct {
    double seen[8];
    int count;
} hook_log;

typedef struct {
    hook_log *log;
    rs_tensor *leaf;
} watcher;

static void note_gradient(void *arg)
{
    const watcher *w = arg;
    w->log->seen[w->log->count++] = rs_item(rs_grad(w->leaf));
}

RANK_TEST(autograd, hooks_fire_once_when_a_tied_leaf_is_complete_and_after_backward, 1)
{
    hook_log log = {0};
    watcher tied = {&log, rs_requires_grad(VECTOR(2))}, inner = {&log, rs_requires_grad(VECTOR(5))};
    rs_on_grad(tied.leaf, note_gradient, &tied);
    rs_on_grad(inner.leaf, note_gradient, &inner);
    rs_after_backward(r, note_gradient, &inner);
    for (int pass = 0; pass < 2; pass++)
        rs_backward(rs_mul(rs_mul(rs_clone(tied.leaf), inner.leaf), tied.leaf));
    CHECK_VALUES(tensor_of(r, log.seen, log.count), 4, 20, 4, 8, 40);
}

RANK_TEST(autograd, overlapping_graphs_run_backward_in_any_order, 1)
{
    rs_tensor *weight = rs_requires_grad(VECTOR(2));
    rs_tensor *first = rs_mul(weight, VECTOR(1)), *second = rs_mul(weight, VECTOR(10));
    rs_backward(first);
    CHECK_VALUES(rs_grad(weight), 1);
    rs_tensor *third = rs_mul(weight, VECTOR(100));
    rs_backward(third);
    rs_backward(second);
    CHECK_VALUES(rs_grad(weight), 111);
}

RANK_TEST(autograd, a_chain_deeper_than_the_stack_runs_and_is_freed, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(0));
    rs_scope_begin(r);
    rs_tensor *y = x;
    for (int i = 0; i < 50000; i++)
        y = rs_add_scalar(y, 1);
    rs_backward(y);
    CHECK(rs_item(y) == 50000 && rs_item(rs_grad(x)) == 1);
    rs_scope_end(r, NULL);
    CHECK(rs_memory_live(r, RS_MEMORY_ACTIVATIONS) == 8);
}

RANK_TEST(autograd, a_saved_tensor_that_was_overwritten_is_refused, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(1, 2)), *y = rs_sum(rs_exp(x));
    rs_fill_(rs_slice(x, 0, 1, 1), 0);
    REFUSED(rs_backward(y), "backward of exp: a saved tensor was overwritten");
    CHECK(!rs_has_grad(x));
}

RANK_TEST(autograd, a_leaf_from_another_pass_gets_no_stale_gradient_after_an_error, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(1)), *stale = VECTOR(2);
    rs_tensor *y = rs_add(rs_mul(x, stale), x);
    rs_fill_(stale, 0);
    REFUSED(rs_backward(y), "overwritten");
    rs_clear_grad(x);
    rs_backward(rs_mul_scalar(x, 7));
    CHECK_VALUES(rs_grad(x), 7);
}

static void wrong_shape(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, rs_sum(dy));
}

static void reads_unsaved(rs_node *node, rs_tensor *dy)
{
    rs_saved(node, 1);
}

static void backward_again(void *leaf)
{
    rs_backward_with(leaf, leaf);
}

RANK_TEST(autograd, misuse_is_refused, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(1, 2)), *loss = rs_sum(x);
    REFUSED(rs_grad(x), "has no gradient");
    REFUSED(rs_grad(loss), "is not a leaf");
    REFUSED(rs_requires_grad(rs_cast(x, RS_I64)), "i64, not a float type");
    REFUSED(rs_backward(x), "needs one element");
    REFUSED(rs_backward(VECTOR(1)), "nothing that y depends on requires a gradient");
    REFUSED(rs_backward_with(x, VECTOR(1)), "y is [2] but its gradient is [1]");
    REFUSED(rs_set_grad(x, VECTOR(1)), "the buffer is f64 [1] but the leaf is [2]");
    REFUSED(rs_track(x, "op", RS_TENSORS(x), NULL), "a backward function");
    REFUSED(rs_save_for_backward(loss, RS_TENSORS(x, x, x, x, x, x, x)), "at most 6");
    REFUSED(rs_save_state(loss, NULL, 8), "the state is NULL");
    REFUSED(rs_backward(rs_sum(rs_track(x, "mine", RS_TENSORS(x), wrong_shape))),
            "backward of mine: the gradient is [] but input 0 is [2]");
    REFUSED(rs_backward(rs_sum(rs_track(x, "mine", RS_TENSORS(x), reads_unsaved))),
            "tensor 1 was not saved");
    rs_backward(loss);
    REFUSED(rs_backward(loss), "sum has been through backward already");
    rs_after_backward(r, backward_again, x);
    REFUSED(rs_backward(rs_sum(x)), "another backward is running");
}
