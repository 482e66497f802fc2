/* Preparing the operands of a linear layer's three products. Without FP8 these do nothing. */
#ifndef RSI_QUANTIZE_H
#define RSI_QUANTIZE_H

#include <ranksim/fp8.h>

#include "math_internal.h"

typedef enum { RSI_FOR_OUTPUT, RSI_FOR_INPUT_GRAD, RSI_FOR_WEIGHT_GRAD } rsi_product_role;

/* The scales of one forward and its backward. */
typedef struct {
    rs_fp8 *fp8; /* may be NULL */
    double scales[RS_FP8_GRAD + 1];
} rsi_quantizer;

/* See rsi_live. */
rs_fp8 *rsi_live_fp8(const rs_fp8 *fp8, const char *op);

/* Once for each tensor, before rsi_operand. It may communicate. */
void rsi_choose_scale(rsi_quantizer *q, rs_fp8_slot slot, rs_tensor *x);

/* `x` as that product sees it. */
rs_tensor *rsi_operand(const rsi_quantizer *q, rs_fp8_slot slot, rsi_product_role role,
                       rs_tensor *x);

/* The products, with operands prepared and results in the dtype of x or dy. The first chooses the
 * scales of x and weight; the caller chooses dy's. */
rs_tensor *rsi_quantized_output(rsi_quantizer *q, rs_tensor *x, rs_tensor *weight, rs_tensor *bias);
rs_tensor *rsi_quantized_input_grad(const rsi_quantizer *q, rs_tensor *dy, rs_tensor *weight);
rs_tensor *rsi_quantized_weight_grad(const rsi_quantizer *q, rs_tensor *dy, rs_tensor *x);

#endif
