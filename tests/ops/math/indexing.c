/* Masks, indices and sorting; and the tools for one's own ops. */
#include "in_ranks.h"

SUITE(indexing);

static rs_tensor *shaped(rs_tensor *x, rs_dtype dtype, rs_shape shape)
{
    return rs_reshape(rs_cast(x, dtype), shape);
}

#define INDICES(...) rs_cast(VECTOR(__VA_ARGS__), RS_I32)

RANK_TEST(indexing, values_are_pytorchs_in_every_dtype, 1)
{
    for (rs_dtype dtype = RS_F64; dtype <= RS_U8; dtype++) {
        rs_tensor *x = shaped(VECTOR(3, 1, 3, 0, 5, 2), dtype, RS_SHAPE(2, 3)), *at;
        rs_tensor *three = rs_full(r, dtype, RS_SCALAR, 3);
        CHECK_VALUES(rs_sort(x, -1, false, &at), 1, 3, 3, 0, 2, 5);
        CHECK_VALUES(at, 1, 0, 2, 0, 2, 1);
        CHECK_VALUES(rs_sort(x, 0, true, NULL), 3, 5, 3, 0, 1, 2);
        CHECK_VALUES(rs_topk(x, 2, 1, &at), 3, 3, 5, 2);
        CHECK_VALUES(at, 0, 2, 1, 2);
        CHECK_VALUES(rs_argmax(x, 0), 0, 1, 0);
        CHECK(rs_dtype_of(at) == RS_I64 && rs_ndim(rs_argmax(x, 1)) == 1);
        CHECK_VALUES(rs_gather(x, 0, rs_reshape(INDICES(1, 0, 1), RS_SHAPE(1, 3))), 0, 1, 2);
        CHECK_VALUES(rs_index_select(x, 1, INDICES(2, 2, 1)), 3, 3, 1, 2, 2, 5);
        rs_tensor *ones = rs_full(r, dtype, RS_SHAPE(2, 3), 1);
        CHECK_VALUES(rs_index_add(x, 1, INDICES(0, 1, 0), ones), 5, 2, 3, 2, 6, 2);
        CHECK_VALUES(rs_eq(x, three), 1, 0, 1, 0, 0, 0);
        CHECK_VALUES(rs_lt(x, three), 0, 1, 0, 1, 0, 1);
        CHECK_VALUES(rs_le(three, x), 1, 0, 1, 0, 1, 0);
        rs_tensor *many = rs_le(three, rs_full(r, dtype, RS_SHAPE(2, 300), 3));
        CHECK_VALUES(rs_sum(many), 600);
        CHECK_VALUES(rs_sum_dim(many, 1), 300, 300);
        CHECK(rs_dtype_of(rs_sum(rs_full(r, RS_U8, RS_SHAPE(5), 1))) == RS_U8);
        rs_tensor *rows = shaped(VECTOR(0, 7), RS_U8, RS_SHAPE(2, 1));
        CHECK_VALUES(rs_where(rows, x, three), 3, 3, 3, 0, 5, 2);
        CHECK(rs_dtype_of(rs_where(rows, x, three)) == dtype && rs_dtype_of(rs_eq(x, x)) == RS_U8);
    }
    CHECK_VALUES(rs_one_hot(INDICES(2, 0), 3), 0, 0, 1, 1, 0, 0);
    CHECK_VALUES(rs_arange(r, -1, 2), -1, 0, 1);
    CHECK_VALUES(rs_from_array(r, RS_F32, RS_SHAPE(2, 1), (float[]){1.5F, 2}), 1.5, 2);
}

RANK_TEST(indexing, nan_and_infinity_go_where_pytorch_puts_them, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(1, NAN, -INFINITY, 2)), *at;
    rs_sort(x, 0, false, &at);
    CHECK_VALUES(at, 2, 0, 3, 1);
    CHECK(rs_item(rs_argmax(x, 0)) == 1);
    rs_tensor *kept = rs_where(rs_lt(VECTOR(0), x), x, VECTOR(0));
    rs_backward(rs_sum(kept));
    CHECK_VALUES(kept, 1, 0, 0, 2);
    CHECK_VALUES(rs_grad(x), 1, 0, 0, 1);

    rs_tensor *rows =
        shaped(VECTOR(-INFINITY, -INFINITY, INFINITY, 0, 6e4, 0), RS_F16, RS_SHAPE(3, 2));
    rs_tensor *totals = rs_logsumexp(rows, 1);
    CHECK(rs_at(totals, 0) == -INFINITY && rs_at(totals, 1) == INFINITY && rs_at(totals, 2) == 6e4);
    int64_t large[] = {(INT64_C(1) << 60) + 1, INT64_C(1) << 60, (INT64_C(1) << 60) + 2};
    CHECK(rs_item(rs_argmax(rs_from_array(r, RS_I64, RS_SHAPE(3), large), 0)) == 2);
}

/* All of them in a row, for x [a, b, c]. The indices repeat. */
static rs_tensor *every_op(rs_tensor **x, void *arg)
{
    int dim = *(int *)arg;
    rs_rank *r = rs_rank_of(x[0]);
    int64_t size = rs_dim(x[0], dim);
    rs_tensor *index =
        rs_init_integers(rs_empty(r, RS_I64, RS_SHAPE(size ? 4 : 0)), "index", size ? size : 1);
    rs_tensor *y = rs_index_add(x[0], dim, index, rs_index_select(x[1], dim, index));
    y = rs_where(rs_lt(x[0], x[1]), rs_sort(y, dim, true, NULL), rs_maximum(x[0], rs_sin(x[1])));
    y = rs_topk(y, size ? size - 1 : 0, dim, NULL);
    return rs_dim(y, dim) ? rs_add(rs_sum(y), rs_logsumexp(y, dim)) : y;
}

RANK_TEST(indexing, gradients_match_finite_differences_also_on_empty_tensors, 1)
{
    const rs_shape shapes[] = {RS_SHAPE(3, 2, 4), RS_SHAPE(0, 2, 3), RS_SHAPE(2, 0, 0)};
    for (int i = 0; i < COUNT(shapes); i++)
        for (int dim = 0; dim < 3; dim++)
            rs_gradcheck(every_op, RS_TENSORS(normal(r, "a", shapes[i]), normal(r, "b", shapes[i])),
                         &dim, NULL);
    CHECK(rs_item(rs_logsumexp(normal(r, "none", RS_SHAPE(0)), 0)) == -INFINITY);
    CHECK(rs_numel(rs_one_hot(rs_arange(r, 0, 0), 3)) == 0);
    CHECK(rs_dim(rs_argmax(normal(r, "none", RS_SHAPE(0, 3)), 1), 0) == 0);
}

RANK_TEST(indexing, misuse_is_refused, 1)
{
    rs_tensor *x = counting(r, RS_SHAPE(2, 3));
    REFUSED(rs_index_select(x, 1, INDICES(3)), "index_select: index 3 is outside a dimension of 3");
    REFUSED(rs_index_select(x, 1, VECTOR(0)), "f64, not integers");
    REFUSED(rs_index_add(x, 0, INDICES(-1), rs_slice(x, 0, 0, 1)), "index -1 is outside");
    REFUSED(rs_index_add(x, 0, INDICES(0), x), "x and the index need [1, 3]");
    REFUSED(rs_gather(x, 0, INDICES(0)), "differ outside dimension 0");
    REFUSED(rs_topk(x, 4, 1, NULL), "has no 4 elements");
    REFUSED(rs_argmax(normal(r, "none", RS_SHAPE(0)), 0), "has no 1 elements");
    REFUSED(rs_one_hot(INDICES(2), 2), "one_hot: index 2");
    REFUSED(rs_where(x, x, x), "the mask is f64, not u8");
    REFUSED(rs_eq(x, VECTOR(1, 2)), "do not broadcast");
    REFUSED(rs_arange(r, 2, 1), "cannot count");
    REFUSED(rs_from_array(r, RS_F32, RS_SHAPE(1), NULL), "NULL");
    REFUSED(rs_retain_grad(x), "requires a gradient");
    REFUSED(rs_gradcheck(every_op, RS_TENSORS(rs_cast(x, RS_F32)), NULL, NULL), "need f64");
    REFUSED(rs_as_indices(x, 1, INDICES(0, 2, 4), 5), "one or two stretches");
    REFUSED(rs_as_indices(x, 1, INDICES(3, 0, 1), 5), "must ascend");
    REFUSED(rs_as_indices(x, 1, INDICES(0, 1, 5), 5), "within a dimension of 5");
    rs_tensor *placed = rs_as_indices(x, 1, INDICES(0, 1, 4), 5);
    REFUSED(rs_as_indices(placed, 0, INDICES(0, 2), 3), "dimension 1 has two stretches already");
    REFUSED(rs_add_param(rs_module_new(r, "", NULL, NULL, 0), "w", placed), "two stretches");
}

static void slightly_wrong_backward(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, rs_mul_scalar(dy, 2.0001));
}

static rs_tensor *slightly_wrong(rs_tensor **x, void *arg)
{
    return rs_track(rs_mul_scalar(rs_detach(x[0]), 2), "twice", x, 1, slightly_wrong_backward);
}

FAILING_TEST(indexing, gradcheck_finds_a_small_error, 1, RS_ERR_CHECK, "element 0 of input 0")
{
    rs_gradcheck(slightly_wrong, RS_TENSORS(VECTOR(1, 2)), NULL, NULL);
}

static rs_tensor *untracked(rs_tensor **x, void *arg)
{
    return rs_exp(rs_detach(x[0]));
}

FAILING_TEST(indexing, gradcheck_finds_a_missing_backward, 1, RS_ERR_CHECK, "the slope 0, but")
{
    rs_gradcheck(untracked, RS_TENSORS(VECTOR(1)), NULL, NULL);
}

RANK_TEST(indexing, an_intermediate_tensor_retains_its_gradient, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(1, 2)), *y = rs_retain_grad(rs_mul_scalar(x, 3));
    CHECK(!rs_has_grad(y));
    rs_backward(rs_dot(y, y));
    CHECK_VALUES(rs_grad(y), 6, 12);
    CHECK_VALUES(rs_grad(x), 18, 36);
}

RANK_TEST(indexing, a_tensor_becomes_text, 1)
{
    rs_tensor *x = shaped(VECTOR(1, 0.1, -INFINITY, 4), RS_F32, RS_SHAPE(2, 2));
    CHECK(strcmp(rs_to_text(x), "f32 [2, 2] [[1, 0.100000001], [-inf, 4]]") == 0);
    CHECK(strcmp(rs_to_text(rs_arange(r, 0, 2000)),
                 "i64 [2000] [0, 1, 2, ..., 1997, 1998, 1999]") == 0);
    CHECK(strcmp(rs_to_text(rs_full(r, RS_U8, RS_SCALAR, 7)), "u8 [] 7") == 0);
    CHECK(strcmp(rs_to_text(rs_arange(r, 0, 0)), "i64 [0] []") == 0 && !*rs_to_text(NULL));
}

RANK_TEST(indexing, two_stretches_draw_and_drop_what_the_whole_does, 1)
{
    rs_tensor *whole = normal(r, "x", RS_SHAPE(7, 7, 7)), *held = INDICES(1, 2, 5, 6);
    for (int dim = 0; dim < 3; dim++) {
        rs_tensor *part = rs_index_select(whole, dim, held),
                  *dropped = rs_index_select(rs_dropout(whole, 0.5, "d"), dim, held);
        rs_tensor *placed = rs_init_normal(rs_as_indices(rs_clone(part), dim, held, 7), "x", 0, 1);
        check_close(r, "drawn", placed, part, 0);
        for (int first = 0; first < 3; first++) /* slices across the gap, and on either side */
            check_close(r, "dropped",
                        rs_dropout(rs_mul_scalar(rs_slice(placed, dim, first, 2), 1), 0.5, "d"),
                        rs_slice(dropped, dim, first, 2), 0);
    }
}

RANK_TEST(indexing, a_flat_piece_tells_its_place, 1)
{
    rs_shape shape;
    rs_tensor *whole = counting(r, RS_SHAPE(2, 3));
    CHECK(rs_flat_first(rs_as_flat_piece(VECTOR(5, 6), whole, 4), &shape) == 4);
    CHECK(shape.ndim == 2 && shape.dims[0] == 2 && shape.dims[1] == 3);
    CHECK(rs_flat_first(whole, NULL) == -1);
}
