/* Elementwise ops. */
#include "math_internal.h"

/* ---- Two operands ---- */

static rs_tensor *binary(const char *op, rsi_map_op f, double beta, rs_tensor *a, rs_tensor *b,
                         rs_backward_fn *backward)
{
    a = rsi_live_tensor(a, op);
    b = rsi_live_tensor(b, op);
    rs_rank *rank = rs_rank_of(a ? a : b);
    rs_scope_begin(rank);
    bool fits = rsi_check_operands(op, RS_TENSORS(a, b)) && rsi_broadcast(op, &a, &b);
    rs_tensor *y = fits ? rsi_map(f, a, b, 1, beta, op) : NULL;
    y = rsi_infer_placement(rsi_infer_placement(y, b, -1), a, -1);
    y = rs_track(y, op, RS_TENSORS(a, b), backward);
    return rs_scope_end(rank, f == RSI_MAP_ADD ? y : rs_save_for_backward(y, RS_TENSORS(a, b)));
}

static void add_backward(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, dy);
    rs_add_grad(node, 1, dy);
}

rs_tensor *rs_add(rs_tensor *a, rs_tensor *b)
{
    return binary("add", RSI_MAP_ADD, 1, a, b, add_backward);
}

static void sub_backward(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, dy);
    if (rs_needs_grad(node, 1))
        rs_add_grad(node, 1, rs_mul_scalar(dy, -1));
}

rs_tensor *rs_sub(rs_tensor *a, rs_tensor *b)
{
    return binary("sub", RSI_MAP_ADD, -1, a, b, sub_backward);
}

static void mul_backward(rs_node *node, rs_tensor *dy)
{
    for (int i = 0; i < 2; i++)
        if (rs_needs_grad(node, i))
            rs_add_grad(node, i, rs_mul(dy, rs_saved(node, 1 - i)));
}

rs_tensor *rs_mul(rs_tensor *a, rs_tensor *b)
{
    return binary("mul", RSI_MAP_MUL, 0, a, b, mul_backward);
}

static void div_backward(rs_node *node, rs_tensor *dy)
{
    rs_tensor *b = rs_saved(node, 1), *da = rs_div(dy, b);
    rs_add_grad(node, 0, da);
    if (rs_needs_grad(node, 1))
        rs_add_grad(node, 1, rsi_map(RSI_MAP_MUL, da, rs_div(rs_saved(node, 0), b), -1, 0, "div"));
}

rs_tensor *rs_div(rs_tensor *a, rs_tensor *b)
{
    return binary("div", RSI_MAP_DIV, 0, a, b, div_backward);
}

static void maximum_backward(rs_node *node, rs_tensor *dy)
{
    for (int i = 0; i < 2; i++) {
        if (!rs_needs_grad(node, i))
            continue;
        rs_tensor *own = rs_saved(node, i), *other = rs_saved(node, 1 - i);
        rs_add_grad(node, i,
                    rs_mul(dy, rsi_map(RSI_MAP_MAXIMUM_SHARE, own, other, 0, 0, "maximum")));
    }
}

rs_tensor *rs_maximum(rs_tensor *a, rs_tensor *b)
{
    return binary("maximum", RSI_MAP_MAXIMUM, 0, a, b, maximum_backward);
}

/* ---- One operand ---- */

static void pass_backward(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, dy);
}

static rs_tensor *track_like(rs_tensor *y, const char *op, rs_tensor *x, rs_backward_fn *backward)
{
    return rs_track(rsi_infer_placement(y, x, -1), op, RS_TENSORS(x), backward);
}

rs_tensor *rs_add_scalar(rs_tensor *x, double value)
{
    rs_tensor *y = rsi_map(RSI_MAP_AFFINE, x, NULL, 1, value, "add_scalar");
    return track_like(y, "add_scalar", x, pass_backward);
}

static void mul_scalar_backward(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, rs_mul_scalar_(dy, *(const double *)rs_saved_state(node)));
}

rs_tensor *rs_mul_scalar(rs_tensor *x, double value)
{
    rs_tensor *y = rsi_map(RSI_MAP_AFFINE, x, NULL, value, -0.0, "mul_scalar");
    return rs_save_state(track_like(y, "mul_scalar", x, mul_scalar_backward), &value, sizeof value);
}

static void function_backward(rs_node *node, rs_tensor *dy)
{
    const rsi_map_op *slope = rs_saved_state(node);
    rs_add_grad(node, 0, rsi_map_into(dy, *slope, rs_saved(node, 0), dy, 0, 0, "backward"));
}

static rs_tensor *function(const char *op, rsi_map_op f, rsi_map_op slope, rs_tensor *x)
{
    rs_tensor *y = track_like(rsi_map(f, x, NULL, 0, 0, op), op, x, function_backward);
    return rs_save_state(rs_save_for_backward(y, RS_TENSORS(x)), &slope, sizeof slope);
}

rs_tensor *rs_abs(rs_tensor *x)
{
    return function("abs", RSI_MAP_ABS, RSI_MAP_ABS_GRAD, x);
}

rs_tensor *rs_sqrt(rs_tensor *x)
{
    return function("sqrt", RSI_MAP_SQRT, RSI_MAP_SQRT_GRAD, x);
}

rs_tensor *rs_exp(rs_tensor *x)
{
    return function("exp", RSI_MAP_EXP, RSI_MAP_EXP_GRAD, x);
}

rs_tensor *rs_log(rs_tensor *x)
{
    return function("log", RSI_MAP_LOG, RSI_MAP_LOG_GRAD, x);
}

rs_tensor *rs_tanh(rs_tensor *x)
{
    return function("tanh", RSI_MAP_TANH, RSI_MAP_TANH_GRAD, x);
}

rs_tensor *rs_relu(rs_tensor *x)
{
    return function("relu", RSI_MAP_RELU, RSI_MAP_RELU_GRAD, x);
}

rs_tensor *rs_gelu(rs_tensor *x)
{
    return function("gelu", RSI_MAP_GELU, RSI_MAP_GELU_GRAD, x);
}

rs_tensor *rs_sigmoid(rs_tensor *x)
{
    return function("sigmoid", RSI_MAP_SIGMOID, RSI_MAP_SIGMOID_GRAD, x);
}

rs_tensor *rs_silu(rs_tensor *x)
{
    return function("silu", RSI_MAP_SILU, RSI_MAP_SILU_GRAD, x);
}

rs_tensor *rs_sin(rs_tensor *x)
{
    return function("sin", RSI_MAP_SIN, RSI_MAP_SIN_GRAD, x);
}

rs_tensor *rs_cos(rs_tensor *x)
{
    return function("cos", RSI_MAP_COS, RSI_MAP_COS_GRAD, x);
}

static void pow_backward(rs_node *node, rs_tensor *dy)
{
    double exponent = *(const double *)rs_saved_state(node);
    rs_add_grad(node, 0,
                rsi_map_into(dy, RSI_MAP_POW_GRAD, rs_saved(node, 0), dy, exponent, 0, "pow"));
}

rs_tensor *rs_pow(rs_tensor *x, double exponent)
{
    rs_tensor *y =
        track_like(rsi_map(RSI_MAP_POW, x, NULL, exponent, 0, "pow"), "pow", x, pow_backward);
    return rs_save_state(rs_save_for_backward(y, RS_TENSORS(x)), &exponent, sizeof exponent);
}

rs_tensor *rs_cast(rs_tensor *x, rs_dtype dtype)
{
    rs_tensor *y = rsi_converted(x, dtype, "cast");
    if (y)
        y->placement = x->placement;
    return rs_track(y, "cast", RS_TENSORS(x), pass_backward);
}

rs_tensor *rs_clone(rs_tensor *x)
{
    return rsi_live_tensor(x, "clone") ? rs_cast(x, x->dtype) : NULL;
}

/* ---- In place ---- */

static bool same_size(const char *op, rs_tensor *y, rs_tensor *x)
{
    if (!rsi_all_usable(op, RS_TENSORS(y, x)))
        return false;
    return y->numel == x->numel ||
           rsi_refuse(y->rank, "%s: y is %s but x is %s", op, rsi_shape_text(y->shape).text,
                      rsi_shape_text(x->shape).text);
}

rs_tensor *rs_copy_(rs_tensor *y, rs_tensor *x)
{
    return same_size("copy_", y, x) ? rsi_copy_into(y, x, "copy_") : NULL;
}

rs_tensor *rs_add_(rs_tensor *y, rs_tensor *x, double alpha)
{
    if (!same_size("add_", y, x))
        return NULL;
    if (x->storage == y->storage && x->offset != y->offset) /* they may overlap */
        x = rsi_converted(x, x->dtype, "add_");
    return x ? rsi_map_into(y, RSI_MAP_ADD, y, x, 1, alpha, "add_") : NULL;
}

rs_tensor *rs_mul_scalar_(rs_tensor *y, double value)
{
    return rsi_map_into(y, RSI_MAP_AFFINE, y, NULL, value, -0.0, "mul_scalar_");
}

rs_tensor *rs_clamp_(rs_tensor *y, double low, double high)
{
    return rsi_map_into(y, RSI_MAP_CLAMP, y, NULL, low, high, "clamp_");
}

rs_tensor *rs_fill_(rs_tensor *y, double value)
{
    return rsi_fill(y, value, "fill_");
}
