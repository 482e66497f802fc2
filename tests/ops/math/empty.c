/* Every op on operands without elements, forward and backward, with PyTorch's results. */
#include "in_ranks.h"

SUITE(empty);

typedef struct {
    rs_rank *rank;
    rs_tensor *leaves[4];
    int count;
} operands;

/* A leaf of ones. */
static rs_tensor *leaf(operands *all, rs_shape shape)
{
    rs_tensor *x = rs_full(all->rank, rs_default_dtype(all->rank), shape, 1);
    return all->leaves[all->count++] = rs_requires_grad(x);
}

static bool is_all(rs_tensor *x, rs_shape shape, double value)
{
    bool same = rs_ndim(x) == shape.ndim;
    for (int dim = 0; same && dim < shape.ndim; dim++)
        same = rs_dim(x, dim) == shape.dims[dim];
    for (int64_t i = 0; same && i < rs_numel(x); i++)
        same = rs_at(x, i) == value || (isnan(value) && isnan(rs_at(x, i)));
    return same;
}

/* So that an element which an op leaves unwritten is not zero by luck. */
static void dirty_the_heap(rs_rank *r)
{
    rs_scope_begin(r);
    for (int i = 0; i < 128; i++)
        rs_full(r, RS_U8, RS_SHAPE(8 * (i / 8 + 1)), 0x7b);
    rs_scope_end(r, NULL);
}

/* Every leaf gets a gradient from ones; those that have elements, `grad` in each. */
static void check_op(operands *all, const char *what, rs_tensor *y, rs_shape shape, double value,
                     double grad)
{
    rs_rank *r = all->rank;
    rs_check(r, is_all(y, shape, value), "%s: the result is wrong", what);
    dirty_the_heap(r);
    rs_backward_with(y, rs_full(r, rs_dtype_of(y), shape, 1));
    for (int i = 0; i < all->count; i++) {
        rs_tensor *x = all->leaves[i];
        rs_check(r, rs_has_grad(x) && is_all(rs_grad(x), rs_shape_of(x), grad),
                 "%s: a gradient is missing or wrong", what);
    }
    all->count = 0;
    dirty_the_heap(r);
}

#define X(...) leaf(&all, RS_SHAPE(__VA_ARGS__))
#define IDS(...) rs_full(r, RS_I64, RS_SHAPE(__VA_ARGS__), 0)
#define GIVES(y, shape, value, grad) check_op(&all, #y, y, shape, value, grad)
#define GIVES_NOTHING(y, ...) check_op(&all, #y, y, RS_SHAPE(__VA_ARGS__), 0, 0)

/* Begins a test that runs in three dtypes. */
#define EMPTY_TEST(name, ranks)                                                                    \
    static void name##_in_dtype(rs_rank *r, operands all);                                         \
    RANK_TEST(empty, name, ranks)                                                                  \
    {                                                                                              \
        const rs_dtype dtypes[] = {RS_F32, RS_BF16, RS_F64};                                       \
        for (int i = 0; i < COUNT(dtypes); i++) {                                                  \
            rs_set_default_dtype(r, dtypes[i]);                                                    \
            name##_in_dtype(r, (operands){r});                                                     \
        }                                                                                          \
    }                                                                                              \
    static void name##_in_dtype(rs_rank *r, operands all)

EMPTY_TEST(cat_gives_a_gradient_to_empty_parts_anywhere, 1)
{
    GIVES(rs_cat(RS_TENSORS(X(2, 3), X(0, 3), X(0, 3)), 0), RS_SHAPE(2, 3), 1, 1);
    GIVES(rs_cat(RS_TENSORS(X(2, 0), X(2, 3), X(2, 0)), 1), RS_SHAPE(2, 3), 1, 1);
    GIVES_NOTHING(rs_cat(RS_TENSORS(X(0, 3), X(0, 3)), 0), 0, 3);
    GIVES_NOTHING(rs_cat(RS_TENSORS(X(0, 3), X(0, 2)), 1), 0, 5);

    rs_tensor *none = rs_linear(X(0, 2), X(3, 2), NULL);
    rs_tensor *rows = rs_full(r, rs_default_dtype(r), RS_SHAPE(2, 3), 1);
    GIVES(rs_cat(RS_TENSORS(rows, none), 0), RS_SHAPE(2, 3), 1, 0);
}

EMPTY_TEST(elementwise_and_shape_ops, 1)
{
    rs_tensor *(*const unary[])(rs_tensor *) = {rs_abs,  rs_sqrt, rs_exp,  rs_log,
                                                rs_tanh, rs_relu, rs_gelu, rs_clone};
    for (int i = 0; i < COUNT(unary); i++)
        GIVES_NOTHING(unary[i](X(2, 0)), 2, 0);
    rs_tensor *(*const binary[])(rs_tensor *, rs_tensor *) = {rs_add, rs_sub, rs_mul, rs_div};
    for (int i = 0; i < COUNT(binary); i++) {
        GIVES_NOTHING(binary[i](X(0, 3), X(3)), 0, 3);
        GIVES_NOTHING(binary[i](X(2, 1), X(1, 0)), 2, 0);
    }
    GIVES_NOTHING(rs_add_scalar(rs_mul_scalar(rs_cast(X(0), RS_F16), 2), 1), 0);
    GIVES_NOTHING(rs_reshape(X(2, 0), RS_SHAPE(-1, 5)), 0, 5);
    GIVES_NOTHING(rs_transpose(X(2, 0, 3), 0, 1), 0, 2, 3);
    GIVES_NOTHING(rs_expand(X(1, 3), RS_SHAPE(0, 2, 3)), 0, 2, 3);
    GIVES_NOTHING(rs_expand(X(0), RS_SHAPE(2, 0)), 2, 0);
    GIVES_NOTHING(rs_slice(X(2, 3), 0, 2, 0), 0, 3);
    GIVES_NOTHING(rs_slice(X(2, 3), 1, 3, 0), 2, 0);
    GIVES_NOTHING(rs_slice(X(0, 3), 1, 1, 2), 0, 2);
    GIVES_NOTHING(rs_clamp_(rs_mul_scalar_(rs_fill_(X(0), 1), 2), 0, 1), 0);
    GIVES_NOTHING(rs_add_(rs_copy_(X(0), IDS(2, 0)), IDS(0), 1), 0);
}

EMPTY_TEST(reductions, 1)
{
    GIVES(rs_sum(X(2, 0)), RS_SCALAR, 0, 0);
    GIVES(rs_mean(X(2, 0)), RS_SCALAR, NAN, 0);
    GIVES(rs_amax(X(2, 0)), RS_SCALAR, -INFINITY, 0);
    for (int dim = 0; dim < 2; dim++) {
        rs_shape shape = dim ? RS_SHAPE(3, 0) : RS_SHAPE(0, 3);
        GIVES(rs_sum_dim(leaf(&all, shape), dim), RS_SHAPE(3), 0, 0);
        GIVES(rs_mean_dim(leaf(&all, shape), dim), RS_SHAPE(3), NAN, 0);
        GIVES(rs_amax_dim(leaf(&all, shape), dim), RS_SHAPE(3), -INFINITY, 0);
        GIVES_NOTHING(rs_sum_dim(leaf(&all, shape), 1 - dim), 0);
        GIVES_NOTHING(rs_mean_dim(leaf(&all, shape), 1 - dim), 0);
        GIVES_NOTHING(rs_amax_dim(leaf(&all, shape), 1 - dim), 0);
        GIVES_NOTHING(rs_softmax(X(3, 0), dim), 3, 0);
    }
    GIVES(rs_dot(X(0), X(0)), RS_SCALAR, 0, 0);
    GIVES(rs_mse_loss(X(0), X(0)), RS_SCALAR, NAN, 0);
}

EMPTY_TEST(products, 1)
{
    GIVES_NOTHING(rs_matmul(X(0, 3), X(3, 2)), 0, 2);
    GIVES_NOTHING(rs_matmul(X(2, 3), X(3, 0)), 2, 0);
    GIVES_NOTHING(rs_matmul(X(0, 2, 3), X(3, 2)), 0, 2, 2);
    GIVES_NOTHING(rs_matmul(X(0, 2, 3), X(0, 3, 2)), 0, 2, 2);
    GIVES_NOTHING(rs_matmul(X(2, 0, 3), X(2, 3, 2)), 2, 0, 2);
    GIVES(rs_matmul(X(2, 0), X(0, 3)), RS_SHAPE(2, 3), 0, 0);
    GIVES(rs_matmul(X(2, 2, 0), X(2, 0, 3)), RS_SHAPE(2, 2, 3), 0, 0);
    GIVES_NOTHING(rs_linear(X(0, 3), X(2, 3), X(2)), 0, 2);
    GIVES_NOTHING(rs_linear(X(2, 3), X(0, 3), X(0)), 2, 0);
    GIVES(rs_linear(X(4, 0), X(2, 0), X(2)), RS_SHAPE(4, 2), 1, 4);

    rs_shape one = RS_SHAPE(1), zero = RS_SHAPE(0);
    GIVES_NOTHING(rs_conv(X(0, 2, 3, 3), X(4, 2, 2, 2), X(4), one, zero, one), 0, 4, 2, 2);
    GIVES_NOTHING(rs_conv(X(0, 2, 3, 3, 3), X(4, 2, 2, 2, 2), X(4), one, one, one), 0, 4, 4, 4, 4);
    GIVES(rs_conv(X(1, 2, 0, 1), X(1, 2, 1, 1), NULL, one, one, one), RS_SHAPE(1, 1, 2, 3), 0, 0);
    GIVES(rs_conv(X(1, 2, 1, 0), X(1, 2, 1, 1), NULL, one, one, one), RS_SHAPE(1, 1, 3, 2), 0, 0);

    for (int recipe = 0; recipe <= RS_FP8_TE_MX && rs_default_dtype(r) != RS_F64; recipe++) {
        rs_fp8 *fp8 = rs_fp8_new(r, RS_FP8_HYBRID, recipe, NULL);
        GIVES_NOTHING(rs_fp8_linear(X(0, 3), X(2, 3), X(2), fp8), 0, 2);
        GIVES_NOTHING(rs_fp8_linear(X(2, 3), X(0, 3), X(0), fp8), 2, 0);
        GIVES(rs_fp8_linear(X(4, 0), X(2, 0), X(2), fp8), RS_SHAPE(4, 2), 1, 4);
    }
}

EMPTY_TEST(transformer_ops, 1)
{
    GIVES_NOTHING(rs_embedding(IDS(0), X(5, 3)), 0, 3);
    GIVES_NOTHING(rs_embedding(IDS(2), X(5, 0)), 2, 0);
    GIVES_NOTHING(rs_layer_norm(X(0, 3), X(3), X(3)), 0, 3);
    GIVES_NOTHING(rs_layer_norm(X(2, 0), X(0), X(0)), 2, 0);
    GIVES_NOTHING(rs_dropout(X(2, 0), 0.5, "mask"), 2, 0);
    GIVES_NOTHING(rs_causal_attention(X(0, 2, 12), 2, 0.5, "mask"), 0, 2, 4);
    GIVES_NOTHING(rs_causal_attention(X(3, 0, 12), 2, 0.5, "mask"), 3, 0, 4);
    GIVES_NOTHING(rs_cross_entropy(X(0, 5), IDS(0)), 0);
}

EMPTY_TEST(parallel_ops, 2)
{
    rs_group *world = rs_world_group(r);
    GIVES_NOTHING(rs_sum_across(rs_copy_across(X(0, 2), world), world), 0, 2);
    for (int dim = 0; dim < 2; dim++) {
        GIVES_NOTHING(rs_split_across(X(0, 2), world, dim), 0, 2 - dim);
        GIVES_NOTHING(rs_sum_scatter_across(X(0, 2), world, dim), 0, 2 - dim);
        GIVES_NOTHING(rs_gather_across(X(0, 1), world, dim), 0, 1 + dim);
        GIVES_NOTHING(rs_gather_sum_across(X(0, 1), world, dim), 0, 1 + dim);
    }
    for (unsigned flags = 0; flags <= RS_FUSED; flags += RS_FUSED) {
        GIVES_NOTHING(rs_all_gather_matmul(X(0, 3), X(2, 3), X(2), world, flags, NULL), 0, 2);
        GIVES_NOTHING(rs_all_gather_matmul(X(2, 3), X(0, 3), X(0), world, flags, NULL), 4, 0);
        GIVES_NOTHING(rs_matmul_reduce_scatter(X(0, 3), X(2, 3), X(2), world, flags, NULL), 0, 2);
        GIVES_NOTHING(rs_matmul_all_reduce(X(0, 3), X(2, 3), X(2), world, flags, NULL), 0, 2);
        GIVES(rs_all_gather_matmul(X(2, 0), X(2, 0), X(2), world, flags, NULL), RS_SHAPE(4, 2), 1,
              4);
        GIVES(rs_matmul_reduce_scatter(X(4, 0), X(2, 0), X(2), world, flags, NULL), RS_SHAPE(2, 2),
              1, 4);
        GIVES(rs_matmul_all_reduce(X(4, 0), X(2, 0), X(2), world, flags, NULL), RS_SHAPE(4, 2), 1,
              4);
    }
    GIVES_NOTHING(rs_vocab_parallel_embedding(IDS(0), X(5, 3), world), 0, 3);
    GIVES_NOTHING(rs_vocab_parallel_cross_entropy(X(0, 5), IDS(0), world), 0);

    const char *layouts[] = {"R", "S0", "S1", "P"};
    rs_mesh *mesh = rs_mesh_new(world, "all", (int[]){2});
    for (int i = 0; i < 4 * 4; i++) {
        rs_sharded *x =
            rs_redistribute(rs_distribute(X(0, 3), mesh, layouts[i / 4]), layouts[i % 4]);
        GIVES_NOTHING(rs_full_tensor(rs_view(x, RS_SHAPE(3, 0), RS_VIEW_DTENSOR)), 3, 0);
    }
}

/* Rank 1 has no rows, so the average of the weights' gradients is half of rank 0's. */
RANK_TEST(empty, a_rank_without_rows_takes_part_in_ddp_and_fsdp, 2)
{
    rs_group *world = rs_world_group(r);
    rs_module *models[] = {rs_ddp(rs_nn_linear(r, "a", 3, 2), world),
                           rs_fsdp(rs_nn_linear(r, "b", 3, 2), world, RS_FULL_SHARD)};
    for (int i = 0; i < 2; i++) {
        rs_tensor *x = rs_full(r, RS_F32, RS_SHAPE(rs_rank_index(r) ? 0 : 4, 3), 1);
        rs_backward(rs_sum(rs_forward(models[i], x)));
        rs_tensor *weight = rs_param_at(models[i], 0);
        CHECK(is_all(rs_grad(weight), rs_shape_of(weight), 2));
    }
}
