/* The tiled and vectorised kernels against plain loops. Inputs are small whole numbers, so every
 * sum is exact in any order and a result must equal the plain one rounded once. */
#include "gemm.h"
#include "in_ranks.h"

SUITE(products);

static rs_tensor *whole_numbers(rs_rank *r, const char *name, rs_dtype dtype, rs_shape shape)
{
    rs_tensor *x = rs_init_integers(rs_empty(r, dtype, shape), name, 7);
    return rs_requires_grad(rs_add_scalar(x, -3));
}

/* A tensor in f64, and room for its gradient. */
typedef struct {
    const double *value;
    double *grad;
    rs_tensor *leaf, *gradient;
} plain;

static plain plain_copy(rs_rank *r, rs_tensor *x)
{
    rs_tensor *gradient = rs_full(r, RS_F64, rs_shape_of(x), 0);
    return (plain){rs_data(rs_cast(x, RS_F64)), rs_mutable_data(gradient), x, gradient};
}

/* The operands of y = x * weight + bias. For `dy`, the room receives y. */
typedef struct {
    plain x, weight, bias, dy;
} product;

static product plain_product(rs_rank *r, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                             rs_tensor *y)
{
    return (product){plain_copy(r, x), plain_copy(r, weight), plain_copy(r, bias),
                     plain_copy(r, whole_numbers(r, "dy", rs_dtype_of(y), rs_shape_of(y)))};
}

static void add_term(const product *p, int64_t y, int64_t x, int64_t weight)
{
    p->dy.grad[y] += p->x.value[x] * p->weight.value[weight];
    p->x.grad[x] += p->dy.value[y] * p->weight.value[weight];
    p->weight.grad[weight] += p->dy.value[y] * p->x.value[x];
}

static void add_bias(const product *p, int64_t y, int64_t bias)
{
    p->dy.grad[y] += p->bias.value[bias];
    p->bias.grad[bias] += p->dy.value[y];
}

static void check_product(rs_rank *r, const product *p, rs_tensor *y)
{
    rs_dtype dtype = rs_dtype_of(y);
    check_close(r, "y", y, rs_cast(p->dy.gradient, dtype), 0);
    rs_backward_with(y, p->dy.leaf);
    check_close(r, "dx", rs_grad(p->x.leaf), rs_cast(p->x.gradient, dtype), 0);
    check_close(r, "dweight", rs_grad(p->weight.leaf), rs_cast(p->weight.gradient, dtype), 0);
    check_close(r, "dbias", rs_grad(p->bias.leaf), rs_cast(p->bias.gradient, dtype), 0);
}

static void check_linear(rs_rank *r, rs_dtype dtype, int64_t rows, int64_t in, int64_t out)
{
    rs_tensor *x = whole_numbers(r, "x", dtype, RS_SHAPE(rows, in));
    rs_tensor *weight = whole_numbers(r, "weight", dtype, RS_SHAPE(out, in));
    rs_tensor *bias = whole_numbers(r, "bias", dtype, RS_SHAPE(out));
    rs_tensor *y = rs_linear(x, weight, bias);
    product p = plain_product(r, x, weight, bias, y);
    for (int64_t at = 0; at < rows * out && !rs_rank_status(r); at++) {
        add_bias(&p, at, at % out);
        for (int64_t k = 0; k < in; k++)
            add_term(&p, at, at / out * in + k, at % out * in + k);
    }
    check_product(r, &p, y);
}

RANK_TEST(products, linear_is_exact_across_tile_edges, 1)
{
    const int64_t TILE = RSI_GEMM_TILE;
    const int64_t sizes[][3] = {{1, 1, 1},           {TILE + 1, 3, TILE - 1}, {2, 2 * TILE + 1, 5},
                                {3, TILE, TILE + 1}, {2 * TILE + 3, 7, 2},    {4, 0, 3}};
    for (int i = 0; i < COUNT(sizes); i++)
        for (rs_dtype dtype = RS_F64; dtype <= RS_BF16; dtype++)
            check_linear(r, dtype, sizes[i][0], sizes[i][1], sizes[i][2]);
}

/* Each of a linear layer's three products has these sizes in another role. */
RANK_TEST(products, bf16_linear_is_exact_over_random_sizes_around_the_kernels_blocks, 1)
{
    const int64_t edges[] = {8, 16, 32, 64, 512};
    dice d = {2};
    for (int i = 0; i < 120; i++) {
        int64_t sizes[3];
        for (int axis = 0; axis < 3; axis++)
            sizes[axis] = edges[roll(&d, 0, axis == i % 3 ? 4 : 3)] + roll(&d, -7, 9);
        rs_scope_begin(r);
        check_linear(r, RS_BF16, sizes[0], sizes[1], sizes[2]);
        rs_scope_end(r, NULL);
    }
}

RANK_TEST(products, an_infinity_spoils_only_its_own_row_of_a_bf16_product, 1)
{
    rs_tensor *x = rs_full(r, RS_BF16, RS_SHAPE(3, 5), 1);
    rs_fill_(rs_slice(rs_reshape(x, RS_SHAPE(-1)), 0, 5, 1), INFINITY);
    rs_tensor *y = rs_linear(x, rs_full(r, RS_BF16, RS_SHAPE(1, 5), 2), NULL);
    CHECK(rs_at(y, 0) == 10 && rs_at(y, 1) == INFINITY && rs_at(y, 2) == 10);
}

RANK_TEST(products, a_bf16_product_keeps_subnormal_operands_and_results, 1)
{
    const double factors[][2] = {{0x1p-66, 0x1p-66}, {0x1p-130, 0x1p10}, {0x1p10, 0x1p-130}};
    for (int i = 0; i < COUNT(factors); i++) {
        rs_tensor *y = rs_linear(rs_full(r, RS_BF16, RS_SHAPE(2, 4), factors[i][0]),
                                 rs_full(r, RS_BF16, RS_SHAPE(3, 4), factors[i][1]), NULL);
        CHECK(rs_at(y, 5) == 4 * factors[i][0] * factors[i][1]);
    }
}

static void multiply_whole_and_in_part(rs_rank *r, void *arg)
{
    rs_tensor *x = rs_init_normal(rs_empty(r, RS_BF16, RS_SHAPE(1100, 701)), "x", 0, 1);
    rs_tensor *weight = rs_init_normal(rs_empty(r, RS_BF16, RS_SHAPE(600, 701)), "w", 0, 1);
    rs_tensor *y = rs_linear(x, weight, NULL);
    rs_tensor *part = rs_linear(rs_slice(x, 0, 3, 1090), rs_slice(weight, 0, 5, 590), NULL);
    check_close(r, "part", part, rs_slice(rs_slice(y, 0, 3, 1090), 1, 5, 590), 0);
    check_close(r, "y", rs_cast(y, RS_F64),
                rs_linear(rs_cast(x, RS_F64), rs_cast(weight, RS_F64), NULL), 0x1p-8);
}

Test(products, with_bf16_instructions_no_cut_of_rows_or_columns_changes_a_bit)
{
    if (!rsi_bf16_instructions_name())
        cr_skip_test("this build or CPU multiplies bf16 with OpenBLAS");
    run_ranks(1, multiply_whole_and_in_part, NULL);
}

typedef struct {
    rs_shape x, weight, stride, padding, dilation;
} geometry;

/* The flat position in one channel of x under a tap of an output position, or -1 in the padding. */
static int64_t position_under(const geometry *g, rs_shape y, int64_t position, int64_t tap)
{
    int64_t at = 0, scale = 1;
    for (int axis = g->stride.ndim - 1; axis >= 0; axis--) {
        int64_t size = g->x.dims[2 + axis], taps = g->weight.dims[2 + axis];
        int64_t index = position % y.dims[2 + axis] * g->stride.dims[axis] +
                        tap % taps * g->dilation.dims[axis] - g->padding.dims[axis];
        if (index < 0 || index >= size)
            return -1;
        at += index * scale;
        scale *= size, position /= y.dims[2 + axis], tap /= taps;
    }
    return at;
}

static void check_conv(rs_rank *r, rs_dtype dtype, const geometry *g)
{
    int64_t batch = g->x.dims[0], in = g->x.dims[1], out = g->weight.dims[0];
    rs_tensor *x = whole_numbers(r, "x", dtype, g->x);
    rs_tensor *weight = whole_numbers(r, "weight", dtype, g->weight);
    rs_tensor *bias = whole_numbers(r, "bias", dtype, RS_SHAPE(out));
    rs_tensor *y = rs_conv(x, weight, bias, g->stride, g->padding, g->dilation);
    for (int axis = 0; axis < g->stride.ndim; axis++) {
        int64_t reach = g->dilation.dims[axis] * (g->weight.dims[2 + axis] - 1) + 1;
        int64_t room = g->x.dims[2 + axis] + 2 * g->padding.dims[axis];
        CHECK(rs_dim(y, 2 + axis) == (room - reach) / g->stride.dims[axis] + 1);
    }
    product p = plain_product(r, x, weight, bias, y);
    int64_t positions = rs_numel(y) / (batch * out), taps = rs_numel(weight) / (out * in);
    int64_t volume = rs_numel(x) / (batch * in);
    for (int64_t at = 0; at < rs_numel(y) && !rs_rank_status(r); at++) {
        int64_t sample = at / positions / out, filter = at / positions % out;
        add_bias(&p, at, filter);
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t under = position_under(g, rs_shape_of(y), at % positions, tap);
            for (int64_t c = 0; under >= 0 && c < in; c++)
                add_term(&p, at, (sample * in + c) * volume + under,
                         (filter * in + c) * taps + tap);
        }
    }
    check_product(r, &p, y);
}

static geometry random_geometry(dice *d, int axes)
{
    geometry g = {{axes + 2}, {axes + 2}, {axes}, {axes}, {axes}};
    g.x.dims[0] = roll(d, 1, 2);
    g.x.dims[1] = g.weight.dims[1] = roll(d, 1, 3);
    g.weight.dims[0] = roll(d, 1, 9);
    for (int axis = 0; axis < axes; axis++) {
        g.weight.dims[2 + axis] = roll(d, 1, 3);
        g.stride.dims[axis] = roll(d, 1, 4);
        g.padding.dims[axis] = roll(d, 0, 1) ? roll(d, 0, 3) : 0;
        g.dilation.dims[axis] = roll(d, 1, 3);
        int64_t least =
            g.dilation.dims[axis] * (g.weight.dims[2 + axis] - 1) + 1 - 2 * g.padding.dims[axis];
        g.x.dims[2 + axis] = (least > 1 ? least : 1) + roll(d, 0, axis == axes - 1 ? 40 : 5);
    }
    return g;
}

RANK_TEST(products, conv_is_exact_over_random_geometry_in_2d_and_3d, 1)
{
    dice d = {1};
    for (int i = 0; i < 400; i++) {
        rs_scope_begin(r);
        geometry g = random_geometry(&d, i % 3 ? 3 : 2);
        check_conv(r, (rs_dtype)(i % 4), &g);
        rs_scope_end(r, NULL);
    }
}

RANK_TEST(products, conv_is_exact_on_bf16_rows_that_divide_into_2_or_4_phases, 1)
{
    dice d = {3};
    for (int i = 0; i < 100; i++) {
        rs_scope_begin(r);
        geometry g = random_geometry(&d, 2);
        g.stride.dims[1] = i % 2 ? 2 : 4;
        g.x.dims[3] = g.stride.dims[1] * roll(&d, 4, 50);
        check_conv(r, RS_BF16, &g);
        rs_scope_end(r, NULL);
    }
}

RANK_TEST(products, conv_is_exact_when_large_enough_to_share_between_cores, 1)
{
    check_conv(r, RS_F32,
               &(geometry){RS_SHAPE(1, 4, 6, 40, 70), RS_SHAPE(5, 4, 3, 3, 3), RS_SHAPE(1, 1, 1),
                           RS_SHAPE(1, 0, 1), RS_SHAPE(1, 1, 1)});
    check_conv(r, RS_BF16,
               &(geometry){RS_SHAPE(1, 2, 3, 9000), RS_SHAPE(3, 2, 2, 3), RS_SHAPE(1, 2),
                           RS_SHAPE(0, 1), RS_SHAPE(1, 1)});
}
