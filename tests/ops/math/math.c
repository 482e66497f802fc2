/* Every op of math.h that indexing.c leaves has a row here: its values, and its backward against
 * finite differences. */
#include "in_ranks.h"

SUITE(math);

typedef rs_tensor *op_fn(rs_tensor **x);

#define OP(name, call)                                                                             \
    static rs_tensor *name##_op(rs_tensor **x)                                                     \
    {                                                                                              \
        return call;                                                                               \
    }

#define POINTWISE(name, call, formula)                                                             \
    OP(name, call)                                                                                 \
    static double name##_formula(double a, double b)                                               \
    {                                                                                              \
        return formula;                                                                            \
    }

POINTWISE(add, rs_add(x[0], x[1]), a + b)
POINTWISE(sub, rs_sub(x[0], x[1]), a - b)
POINTWISE(mul, rs_mul(x[0], x[1]), (a * b))
POINTWISE(div, rs_div(x[0], x[1]), a / b)
POINTWISE(add_scalar, rs_add_scalar(x[0], 0.3), a + 0.3)
POINTWISE(mul_scalar, rs_mul_scalar(x[0], -0.3), a * -0.3)
POINTWISE(abs, rs_abs(x[0]), fabs(a))
POINTWISE(sqrt, rs_sqrt(x[0]), sqrt(a))
POINTWISE(exp, rs_exp(x[0]), exp(a))
POINTWISE(log, rs_log(x[0]), log(a))
POINTWISE(tanh, rs_tanh(x[0]), tanh(a))
POINTWISE(relu, rs_relu(x[0]), fmax(a, 0))
POINTWISE(gelu, rs_gelu(x[0]), erfc(-a / sqrt(2)) * a / 2)
POINTWISE(maximum, rs_maximum(x[0], x[1]), fmax(a, b))
POINTWISE(sigmoid, rs_sigmoid(x[0]), 1 / (1 + exp(-a)))
POINTWISE(silu, rs_silu(x[0]), a / (1 + exp(-a)))
POINTWISE(sin, rs_sin(x[0]), sin(a))
POINTWISE(cos, rs_cos(x[0]), cos(a))
POINTWISE(pow, rs_pow(x[0], -1.5), pow(a, -1.5))
POINTWISE(cast, rs_cast(x[0], rs_dtype_of(x[0])), a)
POINTWISE(clone, rs_clone(x[0]), a)

#define NAMED(name) #name, name##_op, name##_formula

static const struct pointwise {
    const char *name;
    op_fn *op;
    double (*formula)(double a, double b);
    int operands;
    bool positive; /* is the first operand's domain */
} pointwise_ops[] = {
    {NAMED(add), 2},        {NAMED(sub), 2},        {NAMED(mul), 2},   {NAMED(div), 2},
    {NAMED(add_scalar), 1}, {NAMED(mul_scalar), 1}, {NAMED(abs), 1},   {NAMED(sqrt), 1, true},
    {NAMED(exp), 1},        {NAMED(log), 1, true},  {NAMED(tanh), 1},  {NAMED(relu), 1},
    {NAMED(gelu), 1},       {NAMED(cast), 1},       {NAMED(clone), 1}, {NAMED(maximum), 2},
    {NAMED(sigmoid), 1},    {NAMED(silu), 1},       {NAMED(sin), 1},   {NAMED(cos), 1},
    {NAMED(pow), 1, true},
};

static rs_tensor *operand(rs_rank *r, const char *name, rs_dtype dtype, rs_shape shape,
                          bool positive)
{
    return rs_init_uniform(rs_empty(r, dtype, shape), name, positive ? 0.5 : -3, 3);
}

RANK_TEST(math, pointwise_ops_follow_their_formulas_in_every_dtype, 1)
{
    enum { LENGTH = 2500 }; /* several of a kernel's blocks, and a tail */
    for (int i = 0; i < COUNT(pointwise_ops); i++) {
        const struct pointwise *row = &pointwise_ops[i];
        for (rs_dtype dtype = RS_F64; dtype <= RS_F16; dtype++) {
            rs_tensor *x[] = {operand(r, "a", dtype, RS_SHAPE(LENGTH), row->positive),
                              operand(r, "b", dtype, RS_SHAPE(LENGTH), true)};
            rs_tensor *y = row->op(x);
            /* One rounding to the dtype, and a few in the compute type. */
            double stored = rs_dtype_epsilon(dtype) / 2;
            double computed = 4 * rs_dtype_epsilon(rs_dtype_wide(dtype));
            CHECK(rs_dtype_of(y) == dtype);
            for (int j = 0; j < LENGTH; j++) {
                double exact = row->formula(rs_at(x[0], j), rs_at(x[1], j));
                double bound = stored * fabs(exact) + computed * fmax(fabs(exact), 1);
                rs_check(r, fabs(rs_at(y, j) - exact) <= bound, "%s in %s: %.17g, not %.17g",
                         row->name, rs_dtype_name(dtype), rs_at(y, j), exact);
            }
        }
    }
}

RANK_TEST(math, pointwise_gradients_match_finite_differences_with_broadcasting, 1)
{
    const rs_shape pairs[][2] = {{RS_SHAPE(3, 4), RS_SHAPE(3, 4)},
                                 {RS_SHAPE(2, 1, 4), RS_SHAPE(3, 1)},
                                 {RS_SCALAR, RS_SHAPE(2, 3)}};
    for (int i = 0; i < COUNT(pointwise_ops); i++) {
        const struct pointwise *row = &pointwise_ops[i];
        for (int j = 0; j < COUNT(pairs); j++) {
            rs_tensor *x[] = {operand(r, "a", RS_F64, pairs[j][0], row->positive),
                              operand(r, "b", RS_F64, pairs[j][1], true)};
            check_gradients(r, row->name, row->op, x, row->operands);
        }
    }
}

RANK_TEST(math, f32_gradients_are_the_f64_ones_rounded, 1)
{
    for (int i = 0; i < COUNT(pointwise_ops); i++) {
        const struct pointwise *row = &pointwise_ops[i];
        rs_tensor *grads[2];
        for (rs_dtype dtype = RS_F64; dtype <= RS_F32; dtype++) {
            rs_tensor *x[] = {
                rs_requires_grad(operand(r, "a", dtype, RS_SHAPE(999), row->positive)),
                operand(r, "b", dtype, RS_SHAPE(999), true)};
            rs_backward(rs_sum(row->op(x)));
            grads[dtype] = rs_grad(x[0]);
        }
        check_close(r, row->name, grads[RS_F32], grads[RS_F64], 4 * rs_dtype_epsilon(RS_F32));
    }
}

OP(broadcast, rs_sub(x[0], x[1]))
OP(sum, rs_sum(x[0]))
OP(mean, rs_mean(x[0]))
OP(amax, rs_amax(x[0]))
OP(sum_dim, rs_sum_dim(x[0], 1))
OP(mean_dim, rs_mean_dim(x[0], -1))
OP(amax_dim, rs_amax_dim(x[0], 0))
OP(dot, rs_dot(x[0], x[1]))
OP(mse_loss, rs_mse_loss(rs_mul_scalar(x[0], 2), x[1]))
OP(softmax, rs_softmax(x[0], 0))
OP(logsumexp, rs_logsumexp(x[0], 0))
OP(reshape, rs_reshape(x[0], RS_SHAPE(-1, 2)))
OP(slice_view, rs_slice(x[0], 0, 1, 1))
OP(slice_copy, rs_slice(x[0], 1, 1, 2))
OP(transpose, rs_transpose(x[0], 0, -1))
OP(cat, rs_cat(RS_TENSORS(x[0], rs_slice(x[0], 1, 0, 0), x[1]), 1))
OP(expand, rs_expand(x[0], RS_SHAPE(2, 2, 2)))
OP(matmul, rs_matmul(x[0], x[1]))
OP(linear, rs_linear(x[0], x[1], x[2]))
OP(bare_linear, rs_linear(x[0], x[1], NULL))
OP(conv, rs_conv(x[0], x[1], x[2], RS_SHAPE(1), RS_SHAPE(0), RS_SHAPE(1)))
OP(padded_conv, rs_conv(x[0], x[1], NULL, RS_SHAPE(2, 1), RS_SHAPE(2, 0), RS_SHAPE(2, 1)))

#define ROW(name) #name, name##_op
#define LOGISTIC_2 0.88079707797788244 /* 1 / (1 + e^-2) */

/* The values are for inputs that count 1, 2, 3 and so on. */
static const struct shaped {
    const char *name;
    op_fn *op;
    rs_shape inputs[3], output;
    double values[8];
} shaped_ops[] = {
    {ROW(broadcast), {{2, {2, 1}}, {1, {3}}}, {2, {2, 3}}, {0, -1, -2, 1, 0, -1}},
    {ROW(sum), {{2, {2, 3}}}, {0}, {21}},
    {ROW(mean), {{2, {2, 3}}}, {0}, {3.5}},
    {ROW(amax), {{2, {2, 3}}}, {0}, {6}},
    {ROW(sum_dim), {{3, {2, 3, 2}}}, {2, {2, 2}}, {9, 12, 27, 30}},
    {ROW(mean_dim), {{2, {2, 3}}}, {1, {2}}, {2, 5}},
    {ROW(amax_dim), {{2, {2, 3}}}, {1, {3}}, {4, 5, 6}},
    {ROW(dot), {{1, {3}}, {1, {3}}}, {0}, {14}},
    {ROW(mse_loss), {{2, {2, 2}}, {2, {2, 2}}}, {0}, {7.5}},
    {ROW(softmax),
     {{2, {2, 2}}},
     {2, {2, 2}},
     {1 - LOGISTIC_2, 1 - LOGISTIC_2, LOGISTIC_2, LOGISTIC_2}},
    {ROW(logsumexp), {{2, {2, 2}}}, {1, {2}}, {3.1269280110429727, 4.1269280110429727}},
    {ROW(reshape), {{2, {2, 3}}}, {2, {3, 2}}, {1, 2, 3, 4, 5, 6}},
    {ROW(slice_view), {{2, {3, 2}}}, {2, {1, 2}}, {3, 4}},
    {ROW(slice_copy), {{2, {2, 3}}}, {2, {2, 2}}, {2, 3, 5, 6}},
    {ROW(transpose), {{3, {2, 1, 3}}}, {3, {3, 1, 2}}, {1, 4, 2, 5, 3, 6}},
    {ROW(cat), {{2, {2, 2}}, {2, {2, 1}}}, {2, {2, 3}}, {1, 2, 1, 3, 4, 2}},
    {ROW(expand), {{2, {2, 1}}}, {3, {2, 2, 2}}, {1, 1, 2, 2, 1, 1, 2, 2}},
    {ROW(matmul), {{3, {2, 1, 3}}, {2, {3, 2}}}, {3, {2, 1, 2}}, {22, 28, 49, 64}},
    {ROW(matmul), {{3, {2, 1, 2}}, {3, {2, 2, 2}}}, {3, {2, 1, 2}}, {7, 10, 43, 50}},
    {ROW(linear), {{3, {2, 1, 3}}, {2, {2, 3}}, {1, {2}}}, {3, {2, 1, 2}}, {15, 34, 33, 79}},
    {ROW(bare_linear), {{1, {3}}, {2, {2, 3}}}, {1, {2}}, {14, 32}},
    {ROW(conv),
     {{5, {1, 1, 3, 1, 2}}, {5, {2, 1, 2, 1, 2}}, {1, {2}}},
     {5, {1, 2, 2, 1, 1}},
     {31, 51, 72, 124}},
    {ROW(padded_conv), {{4, {1, 1, 3, 1}}, {4, {1, 1, 2, 1}}}, {4, {1, 1, 3, 1}}, {2, 7, 3}},
};

RANK_TEST(math, shaped_ops_give_known_values_and_match_finite_differences, 1)
{
    for (const struct shaped *row = shaped_ops; row < shaped_ops + COUNT(shaped_ops); row++) {
        rs_tensor *counted[3], *drawn[3];
        int count = 0;
        for (; count < 3 && row->inputs[count].ndim; count++) {
            counted[count] = counting(r, row->inputs[count]);
            drawn[count] = normal(r, (const char *[]){"a", "b", "c"}[count], row->inputs[count]);
        }
        rs_tensor *expected = rs_empty(r, RS_F64, row->output);
        rs_copy_(expected, tensor_of(r, row->values, (int)rs_numel(expected)));
        check_close(r, row->name, row->op(counted), expected, 2 * rs_dtype_epsilon(RS_F64));
        check_gradients(r, row->name, row->op, drawn, count);
    }
}

RANK_TEST(math, f32_exp_is_accurate_over_its_whole_range, 1)
{
    rs_tensor *x = rs_init_uniform(rs_empty(r, RS_F32, RS_SHAPE(100000)), "x", -87, 88.7);
    rs_tensor *y = rs_exp(x);
    for (int64_t i = 0; i < rs_numel(x); i++)
        CHECK(fabs(rs_at(y, i) / exp(rs_at(x, i)) - 1) <= 2 * rs_dtype_epsilon(RS_F32));

    y = rs_exp(rs_cast(VECTOR(0, -INFINITY, -200, 89, INFINITY, NAN), RS_F32));
    CHECK(rs_at(y, 0) == 1 && rs_at(y, 1) == 0 && rs_at(y, 2) == 0);
    CHECK(rs_at(y, 3) == INFINITY && rs_at(y, 4) == INFINITY && isnan(rs_at(y, 5)));
}

RANK_TEST(math, f32_gelu_is_accurate_into_both_tails, 1)
{
    /* The normal distribution's error: half that of the series for erfc, and the rounding of its
     * five alternating terms, whose sizes add up to 4.5 before they are halved. */
    const double bound = 1.5e-7 / 2 + 4.5 / 2 * rs_dtype_epsilon(RS_F32);
    rs_tensor *x = rs_init_uniform(rs_empty(r, RS_F32, RS_SHAPE(100000)), "x", -12, 12);
    rs_tensor *y = rs_gelu(x);
    for (int64_t i = 0; i < rs_numel(x); i++)
        CHECK(fabs(rs_at(y, i) - gelu_formula(rs_at(x, i), 0)) <= bound * fabs(rs_at(x, i)));
    CHECK_VALUES(rs_gelu(rs_cast(VECTOR(0, -0x1p100, 0x1p100), RS_F32)), 0, 0, 0x1p100);
}

RANK_TEST(math, no_op_hides_a_nan, 1)
{
    for (rs_dtype dtype = RS_F64; dtype <= RS_F16; dtype++) {
        rs_tensor *x = rs_cast(VECTOR(1, NAN, 2), dtype);
        for (int i = 0; i < COUNT(pointwise_ops); i++)
            rs_check(r, isnan(rs_at(pointwise_ops[i].op((rs_tensor *[]){x, x}), 1)), "%s in %s",
                     pointwise_ops[i].name, rs_dtype_name(dtype));
        CHECK(isnan(rs_item(rs_amax(x))) && isnan(rs_item(rs_sum(x))));
        CHECK(isnan(
            rs_at(rs_amax_dim(rs_expand(rs_reshape(x, RS_SHAPE(3, 1)), RS_SHAPE(3, 2)), 0), 1)));
        CHECK(isnan(rs_at(rs_clamp_(x, 0, 1), 1)));
    }
}

RANK_TEST(math, equal_maxima_share_the_gradient, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(3, 1, 3));
    rs_backward(rs_amax(x));
    CHECK_VALUES(rs_grad(x), 0.5, 0, 0.5);
}

RANK_TEST(math, softmax_survives_large_and_masked_inputs, 1)
{
    CHECK_VALUES(rs_softmax(rs_cast(VECTOR(6e4, -INFINITY, 6e4), RS_F16), 0), 0.5, 0, 0.5);
}

RANK_TEST(math, sums_are_rounded_once, 1)
{
    rs_tensor *ones = rs_full(r, RS_BF16, RS_SHAPE(4096), 1); /* in bf16, 256 + 1 is 256 */
    CHECK(rs_item(rs_sum(ones)) == 4096);
    CHECK(rs_dtype_of(rs_dot(ones, ones)) == RS_F32);
    CHECK(rs_item(rs_sum(rs_cast(VECTOR(0x1p40, 1, -0x1p40), RS_F32))) == 1);
}

RANK_TEST(math, a_cast_rounds_to_even_and_its_gradient_has_the_input_dtype, 1)
{
    rs_tensor *x = rs_requires_grad(VECTOR(257, 259)), *y = rs_cast(x, RS_BF16);
    CHECK_VALUES(y, 256, 260);
    rs_backward(rs_sum(y));
    CHECK(rs_dtype_of(rs_grad(x)) == RS_F64);
    CHECK_VALUES(rs_grad(x), 1, 1);
}

RANK_TEST(math, in_place_ops_work_across_dtypes_and_overlaps, 1)
{
    rs_tensor *y = rs_empty(r, RS_F32, RS_SHAPE(2, 2));
    CHECK_VALUES(rs_fill_(y, 7), 7, 7, 7, 7);
    CHECK_VALUES(rs_copy_(y, VECTOR(1, 2, 3, 4)), 1, 2, 3, 4);
    CHECK_VALUES(rs_add_(y, VECTOR(2, 2, 2, 4), -0.5), 0, 1, 2, 2);
    CHECK_VALUES(rs_mul_scalar_(y, 3), 0, 3, 6, 6);
    CHECK_VALUES(rs_clamp_(y, 1, 5), 1, 3, 5, 5);

    rs_tensor *x = VECTOR(1, 2, 3, 4);
    rs_add_(rs_slice(x, 0, 1, 3), rs_slice(x, 0, 0, 3), 1);
    CHECK_VALUES(x, 1, 3, 5, 7);
    rs_copy_(rs_slice(x, 0, 1, 3), rs_slice(x, 0, 0, 3));
    CHECK_VALUES(x, 1, 1, 3, 5);
}

RANK_TEST(math, empty_tensors_pass_forward_and_backward, 1)
{
    rs_tensor *x = rs_requires_grad(normal(r, "x", RS_SHAPE(0, 3)));
    rs_tensor *weight = rs_requires_grad(normal(r, "weight", RS_SHAPE(2, 3)));
    rs_tensor *y = rs_softmax(rs_gelu(rs_linear(x, weight, VECTOR(1, 2))), 1);
    rs_tensor *total = rs_sum(rs_transpose(y, 0, 1));
    rs_backward(total);
    CHECK(rs_item(total) == 0 && rs_numel(rs_grad(x)) == 0);
    CHECK_VALUES(rs_grad(weight), 0, 0, 0, 0, 0, 0);
}

RANK_TEST(math, autocast_narrows_products_only, 1)
{
    rs_tensor *x = rs_requires_grad(rs_full(r, RS_F32, RS_SHAPE(1, 1), 257));
    rs_autocast_begin(r, RS_BF16);
    rs_tensor *product = rs_matmul(x, x);
    CHECK(rs_dtype_of(product) == RS_BF16 && rs_item(product) == 256 * 256);
    CHECK(rs_item(rs_mul(x, x)) == 257 * 257);
    rs_autocast_end(r);
    CHECK(rs_item(rs_matmul(x, x)) == 257 * 257);
    rs_backward(product);
    CHECK(rs_dtype_of(rs_grad(x)) == RS_F32 && rs_item(rs_grad(x)) == 512);
}
