/* A mistake gets a message that names the call, and sticks to the rank. */
#include "in_ranks.h"

SUITE(errors);

#define ONES(...) rs_full(r, RS_F32, RS_SHAPE(__VA_ARGS__), 1)

RANK_TEST(errors, bad_tensors_are_refused, 1)
{
    REFUSED(rs_empty(r, (rs_dtype)99, RS_SCALAR), "99 is not a dtype");
    REFUSED(rs_empty(r, RS_F32, (rs_shape){9}), "0 to 8 dimensions, not 9");
    REFUSED(ONES(2, -1), "negative size");
    REFUSED(ONES(1LL << 32, 1LL << 32), "more than 2^48 elements");
    REFUSED(rs_item(ONES(2)), "item: x is [2] but needs one element");
    REFUSED(rs_at(ONES(2), 2), "index 2 is outside");
    REFUSED(rs_dim(ONES(2), -2), "has no dimension -2");
    REFUSED(rs_set_default_dtype(r, RS_I32), "i32 is not a float type");
    REFUSED(rs_scope_end(r, NULL), "no scope has begun");
    REFUSED(rs_scope_alloc(r, -1), "negative");
    REFUSED(rs_init_integers(ONES(2), "x", 0), "the bound 0");
    REFUSED(rs_init_normal(ONES(2), NULL, 0, 1), "without a name");
}

FAILING_TEST(errors, a_tensor_beyond_memory_is_the_machines_failure, 1, RS_ERR_SYSTEM, "memory")
{
    ONES(1LL << 47);
}

RANK_TEST(errors, bad_operands_are_refused, 1)
{
    rs_tensor *x = ONES(2, 3), *integers = rs_cast(x, RS_I32);
    REFUSED(rs_add(x, ONES(2)), "add: the shapes [2, 3] and [2] do not broadcast");
    REFUSED(rs_mul(x, rs_cast(x, RS_BF16)), "mul: the operands are f32 and bf16");
    REFUSED(rs_sub(x, NULL), "sub: operand 2 is NULL");
    REFUSED(rs_copy_(x, ONES(5)), "copy_: y is [2, 3] but x is [5]");
    REFUSED(rs_add_(x, ONES(5), 1), "add_: y is [2, 3] but x is [5]");
    REFUSED(rs_sum_dim(x, 2), "sum_dim: a tensor of shape [2, 3] has no dimension 2");
    REFUSED(rs_softmax(x, 2), "softmax: ");
    REFUSED(rs_mse_loss(x, ONES(3, 2)), "mse_loss: the shapes [2, 3] and [3, 2] differ");
    REFUSED(rs_reshape(x, RS_SHAPE(4, -1)), "invalid for 6 elements");
    REFUSED(rs_reshape(x, RS_SHAPE(-1, -1)), "only one size may be inferred");
    REFUSED(rs_reshape(x, RS_SHAPE(-2, 3)), "invalid dimension -2");
    REFUSED(rs_reshape(x, RS_SHAPE(0, -1)), "beside a 0");
    REFUSED(rs_reshape(x, (rs_shape){9}), "0 to 8 dimensions");
    REFUSED(rs_slice(x, 1, 2, 2), "slice: 2 indices from 2 do not lie in dimension 1 of [2, 3]");
    REFUSED(rs_cat(RS_TENSORS(x, ONES(3, 3)), 1), "differ outside dimension 1");
    REFUSED(rs_expand(x, RS_SHAPE(4, 3)), "expand: [2, 3] cannot become [4, 3]");
    REFUSED(rs_matmul(x, x), "matmul: [2, 3] cannot be multiplied by [2, 3]");
    REFUSED(rs_matmul(integers, integers), "i32 is not a float type");
    REFUSED(rs_linear(x, ONES(4, 2), NULL),
            "linear: x is [2, 3] but weight [4, 2] needs 2 columns");
    REFUSED(rs_linear(x, ONES(3), NULL), "needs to be [out, in]");
    REFUSED(rs_linear(x, x, ONES(3)), "bias is [3] but weight is [2, 3]");
    REFUSED(rs_autocast_begin(r, RS_U8), "u8 is not a float type");
}

RANK_TEST(errors, bad_convolutions_are_refused, 1)
{
    rs_tensor *x = ONES(1, 2, 4, 4, 4), *weight = ONES(3, 2, 3, 3, 3);
    rs_shape one = RS_SHAPE(1), zero = RS_SHAPE(0);
    REFUSED(rs_conv(x, ONES(3, 1, 3, 3, 3), NULL, one, zero, one), "does not fit weight");
    REFUSED(rs_conv(x, weight, ONES(2), one, zero, one), "bias is [2]");
    REFUSED(rs_conv(x, weight, NULL, zero, zero, one), "the stride is [0]");
    REFUSED(rs_conv(x, weight, NULL, one, RS_SHAPE(1, 1), one), "the padding is [1, 1]");
    REFUSED(rs_conv(x, weight, NULL, one, zero, RS_SHAPE(1, 2, 1)),
            "padded height of 4 is less than the kernel's reach of 5");
    REFUSED(rs_nn_conv(r, "c", 1, 1, one, one, zero, one), "needs 2 or 3 entries");
    REFUSED(rs_nn_depth_parallel_conv(r, "c", 1, 1, one, one, zero, one, NULL, false),
            "the group is NULL");
}

RANK_TEST(errors, bad_placements_are_refused, 2)
{
    rs_group *world = rs_world_group(r);
    rs_tensor *x = ONES(4), *piece = rs_as_flat_piece(x, ONES(2, 3), 2);
    REFUSED(rs_as_slice(x, 0, 3, 6), "4 indices from 3 do not lie in a dimension of 6");
    REFUSED(rs_as_slice(ONES(4, 4), 0, 0, 1LL << 47), "more than 2^48 elements");
    REFUSED(rs_as_flat_piece(x, ONES(2, 3), 3), "is no stretch of [2, 3]");
    REFUSED(rs_as_shard(piece, world, 0), "cannot be placed again");
    REFUSED(rs_as_partial(x, world, RS_BXOR), "cannot reduce");
    REFUSED(rs_as_partial(rs_as_partial(x, world, RS_SUM), world, RS_MAX), "cannot reduce");
}

FAILING_TEST(errors, the_first_error_sticks_and_later_ops_do_nothing, 1, RS_ERR_INVALID,
             "matmul: [2] cannot be multiplied by [2]")
{
    rs_tensor *x = rs_requires_grad(ONES(2));
    const float *data = rs_data(x);
    rs_module *layer = rs_nn_linear(r, "layer", 2, 2);
    rs_shape one = RS_SHAPE(1);
    rs_group *world = rs_world_group(r);
    rs_tensor *failed = rs_matmul(x, x);

    for (int i = 0; i < 2; i++) {
        rs_tensor *y = i ? x : failed;
        const void *results[] = {
            rs_add(y, y),
            rs_div(x, y),
            rs_add_scalar(y, 1),
            rs_mul_scalar(y, 2),
            rs_gelu(y),
            rs_cast(y, RS_F64),
            rs_clone(y),
            rs_copy_(x, y),
            rs_add_(y, x, 1),
            rs_mul_scalar_(y, 2),
            rs_clamp_(y, 0, 0),
            rs_fill_(y, 0),
            rs_sum(y),
            rs_amax_dim(y, 0),
            rs_dot(y, y),
            rs_softmax(y, 0),
            rs_reshape(y, one),
            rs_slice(y, 0, 0, 1),
            rs_transpose(y, 0, 0),
            rs_cat(RS_TENSORS(y, y), 0),
            rs_expand(y, one),
            rs_linear(y, y, y),
            rs_detach(y),
            rs_conv(y, y, y, one, one, one),
            rs_keep(y),
            rs_requires_grad(y),
            rs_grad(y),
            rs_init_constant(y, "y", 0),
            rs_data(y),
            rs_mutable_data(y),
            rs_forward(layer, y),
            rs_as_shard(y, world, 0),
            rs_sum_across(y, world),
            rs_as_partial(y, world, RS_SUM),
            rs_sgd(layer, 1),
            rs_all_reduce_async(y, world, RS_SUM),
            rs_randn(r, "z", one),
            rs_nn_relu(r),
        };
        rs_backward(y);
        bool inert = isnan(rs_at(y, 0)) && rs_dim(y, 0) == 0 && data[0] == 1;
        for (int j = 0; j < COUNT(results); j++)
            inert &= !results[j];
        if (!inert) { /* a check would be hidden behind the first error */
            rs_expect_error(r, "matmul");
            rs_check(r, false, "an op worked after the error");
        }
    }
}

Test(errors, null_handles_are_harmless_without_a_rank)
{
    cr_assert(!rs_add(NULL, NULL) && !rs_forward(NULL, NULL) && !rs_adam(NULL, 1));
    cr_assert(!rs_empty(NULL, RS_F32, RS_SCALAR) && !rs_nn_linear(NULL, "layer", 1, 1));
    cr_assert(isnan(rs_item(NULL)) && rs_numel(NULL) == 0 && rs_param_count(NULL) == 0);
    cr_assert(!rs_add_param(NULL, "p", NULL) && !rs_share_param(NULL, NULL) &&
              !rs_add_child(NULL, NULL));
    cr_assert(!rs_saved(NULL, 0) && !rs_saved_state(NULL) && !rs_optim_params(NULL));
    rs_optim_set(NULL, RS_LR, 1);
    rs_optim_step(NULL);
    rs_zero_grad(NULL);
    rs_release(NULL);
}

static void multiplies_wrongly(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, rs_matmul(dy, dy));
}

static void gives_a_transposed_gradient(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, rs_transpose(dy, 0, 1));
}

static bool backward_fails_with(rs_rank *r, rs_backward_fn *backward, const char *message)
{
    rs_tensor *x = rs_requires_grad(normal(r, "x", RS_SHAPE(2, 3)));
    rs_backward(rs_sum(rs_track(rs_exp(x), "mine", RS_TENSORS(x), backward)));
    return strcmp(rs_rank_error(r), message) == 0 && rs_expect_error(r, message);
}

RANK_TEST(errors, an_error_in_a_backward_names_its_op_once, 1)
{
    CHECK(backward_fails_with(r, multiplies_wrongly,
                              "backward of mine: matmul: [2, 3] cannot be multiplied by [2, 3]"));
    CHECK(backward_fails_with(r, gives_a_transposed_gradient,
                              "backward of mine: the gradient is [3, 2] but input 0 is [2, 3]"));
}
