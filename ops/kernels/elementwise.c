#include "elementwise.h"

#include "real.h"

RSI_INLINE real gelu_slope(real x)
{
    return normal_cdf(x) + x * real_exp((real)-0.5 * x * x) * (real)(M_2_SQRTPI * M_SQRT1_2 / 2);
}

RSI_INLINE real tanh_slope(real x)
{
    real y = (real)tanh(x);
    return 1 - y * y;
}

RSI_INLINE real sigmoid(real x)
{
    return 1 / (1 + real_exp(-x));
}

RSI_INLINE real sigmoid_slope(real x)
{
    real tail = sigmoid(-real_abs(x));
    return tail * (1 - tail);
}

RSI_INLINE real silu_slope(real x)
{
    real y = sigmoid(x);
    return y * (1 + x * (1 - y));
}

#define EACH(value)                                                                                \
    for (int64_t i = 0; i < count; i++)                                                            \
        y[i] = (value);                                                                            \
    break

RSI_VECTORIZED static void apply(const rsi_mapping *mapping, real *y, const real *a, const real *b,
                                 int64_t count)
{
    real alpha = (real)mapping->alpha, beta = (real)mapping->beta;
    switch (mapping->op) {
    case RSI_MAP_AFFINE: EACH(alpha * a[i] + beta);
    case RSI_MAP_ADD: EACH(alpha * a[i] + beta * b[i]);
    case RSI_MAP_MUL: EACH(alpha * a[i] * b[i]);
    case RSI_MAP_DIV: EACH(alpha * a[i] / b[i]);
    case RSI_MAP_DIVIDE_BY: EACH(a[i] / alpha);
    case RSI_MAP_LERP: EACH(a[i] + alpha * (b[i] - a[i]));
    case RSI_MAP_CLAMP: EACH(a[i] < alpha ? alpha : a[i] > beta ? beta : a[i]);
    case RSI_MAP_EQUAL: EACH(a[i] == b[i] ? 1 : 0);
    case RSI_MAP_LESS: EACH(a[i] < b[i] ? 1 : 0);
    case RSI_MAP_LESS_OR_EQUAL: EACH(a[i] <= b[i] ? 1 : 0);
    case RSI_MAP_MAXIMUM: EACH(a[i] > b[i] || isnan(a[i]) ? a[i] : b[i]);
    case RSI_MAP_MAXIMUM_SHARE: EACH(a[i] < b[i] ? 0 : a[i] == b[i] ? (real)0.5 : 1);
    case RSI_MAP_ABS: EACH(real_abs(a[i]));
    case RSI_MAP_ABS_GRAD: EACH(a[i] > 0 ? b[i] : a[i] < 0 ? -b[i] : 0);
    case RSI_MAP_SQRT: EACH(real_sqrt(a[i]));
    case RSI_MAP_SQRT_GRAD: EACH(b[i] / (2 * real_sqrt(a[i])));
    case RSI_MAP_EXP: EACH(real_exp(a[i]));
    case RSI_MAP_EXP_GRAD: EACH(b[i] * real_exp(a[i]));
    case RSI_MAP_LOG: EACH((real)log(a[i]));
    case RSI_MAP_LOG_GRAD: EACH(b[i] / a[i]);
    case RSI_MAP_TANH: EACH((real)tanh(a[i]));
    case RSI_MAP_TANH_GRAD: EACH(b[i] * tanh_slope(a[i]));
    case RSI_MAP_RELU: EACH(a[i] < 0 ? 0 : a[i]);
    case RSI_MAP_RELU_GRAD: EACH(a[i] <= 0 ? 0 : b[i]);
    case RSI_MAP_GELU: EACH(a[i] * normal_cdf(a[i]));
    case RSI_MAP_GELU_GRAD: EACH(b[i] * gelu_slope(a[i]));
    case RSI_MAP_SIGMOID: EACH(sigmoid(a[i]));
    case RSI_MAP_SIGMOID_GRAD: EACH(b[i] * sigmoid_slope(a[i]));
    case RSI_MAP_SILU: EACH(a[i] * sigmoid(a[i]));
    case RSI_MAP_SILU_GRAD: EACH(b[i] * silu_slope(a[i]));
    case RSI_MAP_SIN: EACH((real)sin(a[i]));
    case RSI_MAP_SIN_GRAD: EACH(b[i] * (real)cos(a[i]));
    case RSI_MAP_COS: EACH((real)cos(a[i]));
    case RSI_MAP_COS_GRAD: EACH(-b[i] * (real)sin(a[i]));
    case RSI_MAP_POW: EACH((real)pow(a[i], alpha));
    case RSI_MAP_POW_GRAD: EACH(alpha == 0 ? 0 : b[i] * alpha * (real)pow(a[i], alpha - 1.0));
    }
}

static void map(const rsi_mapping *mapping, int64_t first, int64_t count)
{
    enum { PIECE = 512 };
    _Alignas(RSI_CACHE_LINE) real a_buffer[PIECE], b_buffer[PIECE], y_buffer[PIECE];
    for (int64_t at = first; at < first + count; at += PIECE) {
        int64_t length = rsi_min(PIECE, first + count - at);
        rsi_prefetch_after(mapping->a, at, length);
        rsi_prefetch_after(mapping->b, at, length);
        if (mapping->out.data != mapping->a.data)
            rsi_prefetch_after(mapping->out, at, length);
        const real *a = load(a_buffer, mapping->a, at, length);
        const real *b = mapping->b.data ? load(b_buffer, mapping->b, at, length) : a;
        real *y = destination(y_buffer, mapping->out, at);
        apply(mapping, y, a, b, length);
        store(mapping->out, at, y, length);
    }
}

const rsi_elementwise_kernels RSI_PER_TYPE(rsi_elementwise_f32, rsi_elementwise_f64) = {map};
