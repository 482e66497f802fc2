#ifndef RSI_ELEMENTWISE_H
#define RSI_ELEMENTWISE_H

#include "array.h"

typedef enum {
    RSI_MAP_AFFINE,    /* alpha * a + beta */
    RSI_MAP_ADD,       /* alpha * a + beta * b */
    RSI_MAP_MUL,       /* alpha * a * b */
    RSI_MAP_DIV,       /* alpha * a / b */
    RSI_MAP_DIVIDE_BY, /* a / alpha */
    RSI_MAP_LERP,      /* a + alpha * (b - a) */
    RSI_MAP_CLAMP,     /* a, held between alpha and beta */
    RSI_MAP_EQUAL,     /* 1 where a is b, else 0 */
    RSI_MAP_LESS,
    RSI_MAP_LESS_OR_EQUAL,
    RSI_MAP_MAXIMUM,
    RSI_MAP_MAXIMUM_SHARE, /* a's share of the maximum's gradient */
    /* Functions of a, and their gradients given the same a and dy as b. */
    RSI_MAP_ABS,
    RSI_MAP_ABS_GRAD,
    RSI_MAP_SQRT,
    RSI_MAP_SQRT_GRAD,
    RSI_MAP_EXP,
    RSI_MAP_EXP_GRAD,
    RSI_MAP_LOG,
    RSI_MAP_LOG_GRAD,
    RSI_MAP_TANH,
    RSI_MAP_TANH_GRAD,
    RSI_MAP_RELU,
    RSI_MAP_RELU_GRAD,
    RSI_MAP_GELU,
    RSI_MAP_GELU_GRAD,
    RSI_MAP_SIGMOID,
    RSI_MAP_SIGMOID_GRAD,
    RSI_MAP_SILU,
    RSI_MAP_SILU_GRAD,
    RSI_MAP_SIN,
    RSI_MAP_SIN_GRAD,
    RSI_MAP_COS,
    RSI_MAP_COS_GRAD,
    RSI_MAP_POW, /* to the power of alpha */
    RSI_MAP_POW_GRAD,
} rsi_map_op;

typedef struct {
    rsi_map_op op;
    double alpha, beta;
    rsi_array out, a, b;
} rsi_mapping;

typedef struct {
    void (*map)(const rsi_mapping *mapping, int64_t first, int64_t count);
} rsi_elementwise_kernels;

extern const rsi_elementwise_kernels rsi_elementwise_f32, rsi_elementwise_f64;

#endif
