/* The parameters of plain layers, which their parallel twins share. */
#ifndef RSI_LAYER_PARAMS_H
#define RSI_LAYER_PARAMS_H

#include <ranksim/module.h>

typedef struct {
    rs_tensor *weight, *bias;
    rs_shape stride, padding, dilation;
} rsi_conv_layer;

/* Gives `module`, whose state begins with an rsi_conv_layer, its parameters. Returns it. */
rs_module *rsi_add_conv_params(rs_module *module, int64_t in, int64_t out, rs_shape kernel);

/* PyTorch's initial values for a layer with this many inputs to each output. Returns `param`. */
rs_tensor *rsi_init_by_fan_in(rs_tensor *param, int64_t fan_in);

#endif
