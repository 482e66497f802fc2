/* FP8 scaling recipes (Micikevicius et al. 2022; the OCP Microscaling formats).
 *
 * An operand is divided by its scale, rounded to FP8 and multiplied back, and transfers stay in the
 * input's dtype. That models FP8's rounding, and neither its speed nor any vendor kernel's bits. */
#include "quantize.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = RS_FP8_GRAD + 1, MOST_HISTORY = 1024 };

typedef enum {
    EXACT,       /* amax over the format's largest value */
    BY_EXPONENT, /* the same of their powers of two, as the OCP specifies; amax may saturate */
    ROUNDED_UP,  /* the exact one, up to a power of two */
} scale_rule;

typedef struct {
    bool delayed, starts_at_one;
    int history;                      /* by default */
    int side;                         /* of a block that shares a scale; 0 for the whole tensor */
    bool square_weight, square_input; /* the second only in the product for dW */
    scale_rule rule;
} recipe_traits;

static const recipe_traits RECIPES[] = {
    [RS_FP8_DELAYED] = {.delayed = true, .history = 1},
    [RS_FP8_CURRENT] = {.rule = EXACT},
    [RS_FP8_BLOCKWISE] = {.side = 128, .square_weight = true, .square_input = true},
    [RS_FP8_MX] = {.side = 32, .rule = BY_EXPONENT},
    [RS_FP8_MX_SQUARE] = {.side = 32, .square_weight = true, .rule = BY_EXPONENT},
    [RS_FP8_TE_DELAYED] = {.delayed = true, .starts_at_one = true, .history = MOST_HISTORY},
    [RS_FP8_TE_BLOCKWISE] = {.side = 128, .square_weight = true, .rule = ROUNDED_UP},
    [RS_FP8_TE_MX] = {.side = 32, .rule = ROUNDED_UP},
};

typedef struct {
    int64_t calls, noted;
    double used, next; /* scales */
    float history[MOST_HISTORY];
} slot_state;

struct rs_fp8 {
    rsi_owned owned;
    rs_rank *rank;
    rs_fp8_format format;
    const recipe_traits *recipe;
    rs_group *amax_group;
    int margin, interval, history;
    slot_state *slots;
};

static void release_fp8(void *object)
{
    free(((rs_fp8 *)object)->slots);
}

static const rsi_owned_kind fp8_kind = {
    .noun = "FP8 recipe", .advice = "; make it before the step loop", .release = release_fp8};

rs_fp8 *rsi_live_fp8(const rs_fp8 *fp8, const char *op)
{
    return rsi_live(fp8, &fp8_kind, op);
}

rs_fp8 *rs_fp8_new(rs_rank *rank, rs_fp8_format format, rs_fp8_recipe recipe, rs_group *amax_group)
{
    if ((unsigned)format > RS_FP8_E5M2 || (unsigned)recipe >= RSI_COUNT(RECIPES))
        return rsi_refuse(rank, "fp8_new: unknown format or recipe");
    rs_fp8 *fp8 = rsi_own(rank, sizeof *fp8, &fp8_kind);
    slot_state *slots = fp8 ? rsi_calloc(rank, SLOTS, sizeof *slots) : NULL;
    if (!slots)
        return NULL;
    *fp8 = (rs_fp8){
        .owned = fp8->owned,
        .rank = rank,
        .format = format,
        .recipe = &RECIPES[recipe],
        .amax_group = amax_group,
        .interval = 1,
        .history = RECIPES[recipe].history,
        .slots = slots,
    };
    for (int slot = 0; slot < SLOTS; slot++)
        fp8->slots[slot].used = fp8->slots[slot].next = 1;
    return fp8;
}

void rs_fp8_set_delay(rs_fp8 *fp8, int margin, int interval, int history)
{
    if (!rsi_live_fp8(fp8, "fp8_set_delay"))
        return;
    if (margin < -64 || margin > 64 || interval < 1 || history < 1 || history > MOST_HISTORY) {
        rsi_refuse(fp8->rank,
                   "fp8_set_delay: it needs a margin within 64, an interval from 1 and a history "
                   "of 1 to %d",
                   MOST_HISTORY);
        return;
    }
    fp8->margin = margin;
    fp8->interval = interval;
    fp8->history = history;
}

double rs_fp8_scale(const rs_fp8 *fp8, rs_fp8_slot slot)
{
    return rsi_live_fp8(fp8, "fp8_scale") && (unsigned)slot < SLOTS ? fp8->slots[slot].used : NAN;
}

static rs_dtype dtype_of(const rs_fp8 *fp8, rs_fp8_slot slot)
{
    bool wide_range =
        fp8->format == RS_FP8_E5M2 || (fp8->format == RS_FP8_HYBRID && slot == RS_FP8_GRAD);
    return wide_range ? RS_E5M2 : RS_E4M3;
}

static float largest_of(rs_dtype dtype)
{
    return dtype == RS_E5M2 ? 57344 : 448;
}

/* A tensor of zeros, or one that has overflowed, says nothing about the scale. MindSpeed
 * gives the first a scale of 0. */
static double scale_for(double amax, rs_dtype dtype, double otherwise)
{
    float scale = (float)amax / largest_of(dtype);
    return scale >= FLT_MIN && isfinite(scale) ? scale : otherwise;
}

/* Over the group, so that shards are rounded as the whole tensor would be. In MindSpeed the group
 * never reaches the recipe. */
static float amax_of(const rs_fp8 *fp8, rs_tensor *x)
{
    rs_scope_begin(fp8->rank);
    float amax = rs_numel(x) ? (float)rs_item(rs_amax(rs_abs(rs_detach(x)))) : 0;
    rs_scope_end(fp8->rank, NULL);
    if (rs_group_size(fp8->amax_group) > 1) {
        rs_label(fp8->rank, "fp8 amax");
        rs_bus_all_reduce(fp8->amax_group, &amax, &amax, 1, RS_F32, RS_MAX, NULL);
    }
    return amax;
}

/* The history slides: with a length of 2, amaxes of 8, 1, 1, 1, 1 are scaled for 8, 8, 8, 1, 1.
 * MindSpeed keeps the 8 for good. */
static void renew_delayed_scale(rs_fp8 *fp8, rs_fp8_slot slot, rs_tensor *x)
{
    slot_state *state = &fp8->slots[slot];
    state->history[state->noted++ % MOST_HISTORY] = amax_of(fp8, x);
    float amax = 0;
    for (int64_t i = rsi_max(state->noted - fp8->history, 0); i < state->noted; i++)
        amax = fmaxf(amax, state->history[i % MOST_HISTORY]);
    state->next = scale_for(ldexp(amax, fp8->margin), dtype_of(fp8, slot), state->next);
}

void rsi_choose_scale(rsi_quantizer *q, rs_fp8_slot slot, rs_tensor *x)
{
    q->fp8 = rsi_live_fp8(q->fp8, "fp8");
    if (!q->fp8 || !x)
        return;
    slot_state *state = &q->fp8->slots[slot];
    if (x->dtype == RS_F64)
        rsi_refuse(x->rank, "FP8 products take f32, bf16 or f16, not f64");
    const recipe_traits *recipe = q->fp8->recipe;
    if (recipe->delayed) {
        double stored = state->next;
        if (state->calls % q->fp8->interval == 0)
            renew_delayed_scale(q->fp8, slot, x);
        state->used = state->calls++ == 0 && !recipe->starts_at_one ? state->next : stored;
    } else if (recipe->side == 0) {
        state->used = scale_for(amax_of(q->fp8, x), dtype_of(q->fp8, slot), 1);
    }
    q->scales[slot] = state->used;
}

typedef struct {
    int64_t rows, columns;
} extent;

/* The part of a matrix that shares a scale. */
static extent block_of(const recipe_traits *recipe, rs_fp8_slot slot, rsi_product_role role,
                       extent whole)
{
    int64_t side = recipe->side;
    if (side == 0)
        return whole;
    bool square = slot == RS_FP8_WEIGHT
                      ? recipe->square_weight
                      : recipe->square_input && slot == RS_FP8_INPUT && role == RSI_FOR_WEIGHT_GRAD;
    bool sums_rows =
        role == RSI_FOR_WEIGHT_GRAD || (role == RSI_FOR_INPUT_GRAD && slot == RS_FP8_WEIGHT);
    return (extent){square || sums_rows ? side : 1, square || !sums_rows ? side : 1};
}

static float block_scale(scale_rule rule, rs_dtype dtype, const float *values, extent block,
                         int64_t stride)
{
    float amax = 0;
    for (int64_t row = 0; row < block.rows; row++)
        for (int64_t column = 0; column < block.columns; column++)
            amax = fmaxf(amax, fabsf(values[row * stride + column]));
    if (rule == EXACT || amax == 0 || isinf(amax))
        return (float)scale_for(amax, dtype, 1);
    /* MX: the power of two that gives amax the exponent of the largest FP8 value. */
    int exponent = ilogbf(amax) - ilogbf(largest_of(dtype));
    if (rule == ROUNDED_UP && ldexpf(amax, -exponent) > largest_of(dtype))
        exponent++;
    return ldexpf(1, (int)rsi_max(exponent, -127));
}

/* Values beyond the format's range saturate, as they do on hardware; infinity stays a fault. */
static void round_row(float *values, int64_t count, rs_dtype dtype, float scale)
{
    enum { CHUNK = 512 };
    float most = largest_of(dtype), scaled[CHUNK];
    uint8_t codes[CHUNK];
    for (; count > 0; values += CHUNK, count -= CHUNK) {
        int64_t length = rsi_min(count, CHUNK);
        for (int64_t i = 0; i < length; i++) {
            float quotient = values[i] / scale;
            scaled[i] = isinf(values[i])   ? NAN
                        : quotient > most  ? most
                        : quotient < -most ? -most
                                           : quotient;
        }
        rs_convert(codes, dtype, scaled, RS_F32, length);
        rs_convert(values, RS_F32, codes, dtype, length);
        for (int64_t i = 0; i < length; i++)
            values[i] *= scale;
    }
}

rs_tensor *rsi_operand(const rsi_quantizer *q, rs_fp8_slot slot, rsi_product_role role,
                       rs_tensor *x)
{
    if (!q->fp8)
        return x;
    rs_tensor *rounded = rsi_converted(x, RS_F32, "fp8");
    float *values = rsi_write(rounded, "fp8");
    if (!values)
        return NULL;
    rsi_fold3 fold = rsi_around(x->shape, x->shape.ndim - 1);
    extent whole = {fold.outer, fold.size}, most = block_of(q->fp8->recipe, slot, role, whole);
    rs_dtype dtype = dtype_of(q->fp8, slot);
    for (int64_t top = 0; top < whole.rows; top += most.rows) {
        for (int64_t left = 0; left < whole.columns; left += most.columns) {
            extent block = {rsi_min(most.rows, whole.rows - top),
                            rsi_min(most.columns, whole.columns - left)};
            float *corner = values + top * whole.columns + left;
            float scale = q->fp8->recipe->side == 0 ? (float)q->scales[slot]
                                                    : block_scale(q->fp8->recipe->rule, dtype,
                                                                  corner, block, whole.columns);
            for (int64_t row = 0; row < block.rows; row++)
                round_row(corner + row * whole.columns, block.columns, dtype, scale);
        }
    }
    return rounded;
}

rs_tensor *rsi_quantized_output(rsi_quantizer *q, rs_tensor *x, rs_tensor *weight, rs_tensor *bias)
{
    rsi_choose_scale(q, RS_FP8_INPUT, x);
    rsi_choose_scale(q, RS_FP8_WEIGHT, weight);
    return rsi_product_into(rsi_with_columns(x, rs_dim(weight, 0)), "NT",
                            rsi_operand(q, RS_FP8_INPUT, RSI_FOR_OUTPUT, x),
                            rsi_operand(q, RS_FP8_WEIGHT, RSI_FOR_OUTPUT, weight), bias, "linear");
}

rs_tensor *rsi_quantized_input_grad(const rsi_quantizer *q, rs_tensor *dy, rs_tensor *weight)
{
    return rsi_product_into(rsi_with_columns(dy, rs_dim(weight, 1)), "NN",
                            rsi_operand(q, RS_FP8_GRAD, RSI_FOR_INPUT_GRAD, dy),
                            rsi_operand(q, RS_FP8_WEIGHT, RSI_FOR_INPUT_GRAD, weight), NULL,
                            "linear");
}

rs_tensor *rsi_quantized_weight_grad(const rsi_quantizer *q, rs_tensor *dy, rs_tensor *x)
{
    return rsi_product_into(
        rs_empty(rs_rank_of(dy), rs_dtype_of(dy), RS_SHAPE(rs_dim(dy, -1), rs_dim(x, -1))), "TN",
        rsi_operand(q, RS_FP8_GRAD, RSI_FOR_WEIGHT_GRAD, dy),
        rsi_operand(q, RS_FP8_INPUT, RSI_FOR_WEIGHT_GRAD, x), NULL, "linear");
}

static void fp8_linear_backward(rs_node *node, rs_tensor *dy)
{
    rsi_quantizer q = *(const rsi_quantizer *)rs_saved_state(node);
    rsi_choose_scale(&q, RS_FP8_GRAD, dy);
    if (rs_needs_grad(node, 0))
        rs_add_grad(node, 0, rsi_quantized_input_grad(&q, dy, rs_saved(node, 1)));
    if (rs_needs_grad(node, 1))
        rs_add_grad(node, 1, rsi_quantized_weight_grad(&q, dy, rs_saved(node, 0)));
    if (rs_needs_grad(node, 2))
        rs_add_grad(node, 2, rsi_sum_rows(dy));
}

rs_tensor *rs_fp8_linear(rs_tensor *x, rs_tensor *weight, rs_tensor *bias, rs_fp8 *fp8)
{
    x = rsi_autocast(x), weight = rsi_autocast(weight), bias = rsi_autocast(bias);
    if (!rsi_check_linear("fp8_linear", x, weight, bias))
        return NULL;
    rsi_quantizer q = {fp8};
    rs_scope_begin(x->rank);
    rs_tensor *y = rsi_place_linear_output(rsi_quantized_output(&q, x, weight, bias), x, weight);
    y = rs_track(y, "fp8_linear", RS_TENSORS(x, weight, bias), fp8_linear_backward);
    return rs_scope_end(
        x->rank, rs_save_state(rs_save_for_backward(y, RS_TENSORS(x, weight)), &q, sizeof q));
}
