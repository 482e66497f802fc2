/* FP8 products against a scalar model of the recipes that shares no code with them. */
#include "text.h"
#include "traced_calls.h"

SUITE(fp8);

typedef struct {
    int mantissa_bits, least_exponent, top_exponent;
    float largest;
} format;

static const format E4M3 = {3, -6, 8, 448}, E5M2 = {2, -14, 15, 57344};

static double rounded(double x, format f)
{
    double step = exp2(fmax(floor(log2(fabs(x))), f.least_exponent) - f.mantissa_bits);
    return fmax(-f.largest, fmin(f.largest, nearbyint(x / step) * step));
}

typedef struct {
    int64_t rows, columns;
} block;

static float scale_of(double amax, format f, rs_fp8_recipe recipe)
{
    switch (recipe) {
    case RS_FP8_MX:
    case RS_FP8_MX_SQUARE: return (float)exp2(floor(log2(amax)) - f.top_exponent);
    case RS_FP8_TE_DELAYED: return 1;
    case RS_FP8_TE_BLOCKWISE: return (float)(1 / exp2(floor(log2(f.largest / amax))));
    case RS_FP8_TE_MX: return (float)exp2(ceil(log2(amax / f.largest)));
    default: return (float)amax / f.largest;
    }
}

/* The matrix in f64, after quantising it in blocks. */
static rs_tensor *quantised(rs_tensor *x, format f, block b, rs_fp8_recipe recipe)
{
    rs_tensor *y = rs_cast(rs_detach(x), RS_F64);
    double *v = rs_mutable_data(y);
    int64_t rows = rs_dim(x, 0), columns = rs_dim(x, 1);
    for (int64_t top = 0; v && top < rows; top += b.rows) {
        for (int64_t left = 0; left < columns; left += b.columns) {
            double amax = 0;
            for (int64_t i = top; i < top + b.rows && i < rows; i++)
                for (int64_t j = left; j < left + b.columns && j < columns; j++)
                    amax = fmax(amax, fabs(v[i * columns + j]));
            float scale = scale_of(amax, f, recipe);
            for (int64_t i = top; i < top + b.rows && i < rows; i++)
                for (int64_t j = left; j < left + b.columns && j < columns; j++)
                    v[i * columns + j] = rounded((float)v[i * columns + j] / scale, f) * scale;
        }
    }
    return y;
}

/* Magnitudes vary widely, so that even a wrong power of two changes what underflows. */
static rs_tensor *uneven(rs_rank *r, const char *name, int64_t rows, int64_t columns)
{
    return rs_exp(rs_mul_scalar(rs_randn(r, name, RS_SHAPE(rows, columns)), 2));
}

RANK_TEST(fp8, every_recipe_and_format_follows_the_model_in_all_three_products, 1)
{
    const block all = {1000, 1000}, across = {1, 32}, down = {32, 1}, tile = {32, 32},
                big = {128, 128};
    const struct {
        block x_for_y, w_for_y, dy_for_dx, w_for_dx, dy_for_dw, x_for_dw;
    } blocks[] = {
        [RS_FP8_DELAYED] = {all, all, all, all, all, all},
        [RS_FP8_CURRENT] = {all, all, all, all, all, all},
        [RS_FP8_BLOCKWISE] = {{1, 128}, big, {1, 128}, big, {128, 1}, big},
        [RS_FP8_MX] = {across, across, across, down, down, down},
        [RS_FP8_MX_SQUARE] = {across, tile, across, tile, down, down},
        [RS_FP8_TE_DELAYED] = {all, all, all, all, all, all},
        [RS_FP8_TE_BLOCKWISE] = {{1, 128}, big, {1, 128}, big, {128, 1}, {128, 1}},
        [RS_FP8_TE_MX] = {across, across, across, down, down, down},
    };
    for (int i = 0; i < 3 * COUNT(blocks); i++) {
        rs_fp8_format mode = (rs_fp8_format)(i % 3);
        int recipe = i / 3;
        format f = mode == RS_FP8_E5M2 ? E5M2 : E4M3, g = mode == RS_FP8_E4M3 ? E4M3 : E5M2;
        rsi_phrase what = rsi_format("recipe %d, format %d", recipe, mode);
        rs_scope_begin(r);
        rs_tensor *x = rs_requires_grad(uneven(r, "x", 133, 140)),
                  *w = rs_requires_grad(uneven(r, "w", 131, 140)),
                  *bias = rs_requires_grad(rs_randn(r, "b", RS_SHAPE(131))),
                  *dy = rs_sub(uneven(r, "dy", 133, 131), uneven(r, "-dy", 133, 131));
        rs_tensor *y = rs_fp8_linear(x, w, bias, rs_fp8_new(r, mode, (rs_fp8_recipe)recipe, NULL));
        rs_backward_with(y, dy);
        check_close(r, what.text, y,
                    rs_linear(quantised(x, f, blocks[recipe].x_for_y, recipe),
                              quantised(w, f, blocks[recipe].w_for_y, recipe),
                              rs_cast(bias, RS_F64)),
                    1e-6);
        check_close(r, what.text, rs_grad(x),
                    rs_matmul(quantised(dy, g, blocks[recipe].dy_for_dx, recipe),
                              quantised(w, f, blocks[recipe].w_for_dx, recipe)),
                    1e-6);
        check_close(
            r, what.text, rs_grad(w),
            rs_matmul(rs_transpose(quantised(dy, g, blocks[recipe].dy_for_dw, recipe), 0, 1),
                      quantised(x, f, blocks[recipe].x_for_dw, recipe)),
            1e-6);
        check_close(r, what.text, rs_grad(bias), rs_sum_dim(dy, 0), 0);
        rs_scope_end(r, NULL);
    }
}

/* The product of `value` and 1. */
static double through(rs_rank *r, rs_fp8 *fp8, double value)
{
    return rs_item(rs_fp8_linear(rs_full(r, RS_F32, RS_SHAPE(1, 1), value),
                                 rs_full(r, RS_F32, RS_SHAPE(1, 1), 1), NULL, fp8));
}

static rs_fp8 *delayed(rs_rank *r, int margin, int interval, int history)
{
    rs_fp8 *fp8 = rs_fp8_new(r, RS_FP8_E4M3, RS_FP8_DELAYED, NULL);
    rs_fp8_set_delay(fp8, margin, interval, history);
    return fp8;
}

/* The scale used at each call. Inputs are in units of the format's largest value. */
static rs_tensor *scales(rs_fp8 *fp8, rs_tensor *amaxes)
{
    double *values = rs_mutable_data(amaxes);
    for (int64_t i = 0; values && i < rs_numel(amaxes); i++) {
        through(rs_rank_of(amaxes), fp8, -448 * values[i]);
        values[i] = rs_fp8_scale(fp8, RS_FP8_INPUT);
    }
    return amaxes;
}

RANK_TEST(fp8, delayed_scales_lag_by_one_call_and_never_become_zero, 1)
{
    rs_fp8 *defaults = rs_fp8_new(r, RS_FP8_HYBRID, RS_FP8_DELAYED, NULL);
    CHECK_VALUES(scales(defaults, VECTOR(8, 4, 2, 0, 1, 1)), 8, 8, 4, 2, 2, 1);
    CHECK_VALUES(scales(delayed(r, 0, 1, 1), VECTOR(0, 4, INFINITY, NAN, 2, 2)), 1, 1, 4, 4, 4, 2);
}

RANK_TEST(fp8, the_history_slides_and_margin_and_interval_apply, 1)
{
    CHECK_VALUES(scales(delayed(r, 0, 1, 2), VECTOR(8, 1, 1, 1, 1)), 8, 8, 8, 1, 1);
    CHECK_VALUES(scales(delayed(r, 2, 1, 1), VECTOR(8, 4, 2)), 32, 32, 16);
    CHECK_VALUES(scales(delayed(r, 0, 2, 1), VECTOR(8, 4, 2, 1, 16, 1)), 8, 8, 8, 2, 2, 16);
}

RANK_TEST(fp8, transformer_engines_delayed_scale_starts_at_one_and_remembers_1024_calls, 1)
{
    rs_fp8 *fp8 = rs_fp8_new(r, RS_FP8_E4M3, RS_FP8_TE_DELAYED, NULL);
    CHECK_VALUES(scales(fp8, VECTOR(4, 8, 2, 2)), 1, 4, 8, 8);
    scales(fp8, rs_full(r, RS_F64, RS_SHAPE(1021), 2));
    CHECK_VALUES(scales(fp8, VECTOR(2, 2)), 8, 2);
}

RANK_TEST(fp8, transformer_engines_block_scales_round_up_to_a_power_of_two, 1)
{
    CHECK(through(r, rs_fp8_new(r, RS_FP8_E4M3, RS_FP8_MX, NULL), 500) == 448);
    CHECK(fabs(through(r, rs_fp8_new(r, RS_FP8_E4M3, RS_FP8_BLOCKWISE, NULL), 500) - 500) < 1e-3);
    for (int recipe = RS_FP8_TE_BLOCKWISE; recipe <= RS_FP8_TE_MX; recipe++) {
        rs_fp8 *fp8 = rs_fp8_new(r, RS_FP8_E4M3, recipe, NULL);
        CHECK(through(r, fp8, 500) == 512);
        CHECK(through(r, fp8, 448) == 448);
    }
}

RANK_TEST(fp8, a_stale_scale_saturates, 1)
{
    rs_fp8 *fp8 = rs_fp8_new(r, RS_FP8_E5M2, RS_FP8_DELAYED, NULL);
    through(r, fp8, 1);
    CHECK(fabs(through(r, fp8, -100) + 1) < 1e-6);
}

RANK_TEST(fp8, zeros_stay_zeros_and_faults_stay_faults, 1)
{
    for (int i = 0; i < 3 * (RS_FP8_TE_MX + 1); i++) {
        rs_fp8 *fp8 = rs_fp8_new(r, (rs_fp8_format)(i % 3), (rs_fp8_recipe)(i / 3), NULL);
        CHECK(through(r, fp8, 0) == 0);
        CHECK(isnan(through(r, fp8, NAN)));
        CHECK(isnan(through(r, fp8, INFINITY)));
    }
}

RANK_TEST(fp8, backward_uses_the_scales_of_its_own_forward, 1)
{
    rs_fp8 *fp8 = rs_fp8_new(r, RS_FP8_E4M3, RS_FP8_CURRENT, NULL);
    rs_tensor *w = rs_requires_grad(rs_full(r, RS_F32, RS_SHAPE(1, 1), 448));
    rs_tensor *y = rs_fp8_linear(rs_full(r, RS_F32, RS_SHAPE(1, 1), 896), w, NULL, fp8);
    through(r, fp8, 1);
    rs_backward_with(y, rs_full(r, RS_F32, RS_SHAPE(1, 1), 448));
    CHECK_VALUES(rs_grad(w), 896 * 448);
}

RANK_TEST(fp8, the_amax_is_agreed_over_its_group_and_no_further, 4)
{
    rs_group *pair = rs_mesh_group(rs_mesh_megatron(rs_world_group(r), 2, 1), "tp");
    double own = rs_rank_index(r) + 1, pairs = own <= 2 ? 2 : 4;
    for (int recipe = RS_FP8_DELAYED; recipe <= RS_FP8_CURRENT; recipe++) {
        CHECK_VALUES(scales(rs_fp8_new(r, RS_FP8_E4M3, recipe, pair), VECTOR(own)), pairs);
        CHECK_VALUES(scales(rs_fp8_new(r, RS_FP8_E4M3, recipe, NULL), VECTOR(own)), own);
    }
}

RANK_TEST(fp8, the_sequence_parallel_column_layer_keeps_its_bias, 2)
{
    rs_group *world = rs_world_group(r);
    for (unsigned i = 0; i < 8; i++) {
        unsigned flags =
            RS_SEQUENCE_PARALLEL | (i & 1 ? RS_FUSED : 0) | (i & 2 ? RS_KEEP_GATHERED : 0);
        rs_fp8 *fp8 = i & 4 ? rs_fp8_new(r, RS_FP8_HYBRID, RS_FP8_DELAYED, world) : NULL;
        rs_module *layer = rs_nn_column_linear_with(r, "fc", 3, 2, world, flags, fp8);
        rs_fill_(rs_param_at(layer, 1), 1);
        CHECK_VALUES(rs_forward(layer, rs_full(r, RS_F32, RS_SHAPE(1, 3), 0)), 1, 1);
    }
}

RANK_TEST(fp8, autocast_applies_as_it_does_to_linear, 1)
{
    rs_tensor *x = rs_randn(r, "x", RS_SHAPE(2, 2));
    rs_autocast_begin(r, RS_BF16);
    rs_tensor *y = rs_fp8_linear(x, x, NULL, rs_fp8_new(r, RS_FP8_E4M3, RS_FP8_MX, NULL));
    rs_autocast_end(r);
    CHECK(rs_dtype_of(y) == RS_BF16);
}

RANK_TEST(fp8, bad_settings_are_refused, 1)
{
    rs_tensor *x = normal(r, "x", RS_SHAPE(2, 2));
    REFUSED(rs_fp8_linear(x, x, NULL, delayed(r, 0, 1, 1)), "not f64");
    REFUSED(delayed(r, 65, 1, 1), "a margin within 64");
    REFUSED(delayed(r, 0, 0, 1), "an interval from 1");
    REFUSED(delayed(r, 0, 1, 1025), "a history of 1 to 1024");
}
