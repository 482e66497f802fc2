/* Plain layers: what a reference variant is made of. */
#include <math.h>
#include <ranksim/math.h>
#include <ranksim/transformer.h>

#include "layer_params.h"
#include "module.h"

static rs_tensor *sequential_forward(rs_module *self, rs_tensor *x)
{
    for (int i = 0; i < rs_child_count(self); i++)
        x = rs_forward(rs_child_at(self, i), x);
    return x;
}

rs_module *rs_sequential(rs_rank *rank, rs_module *const *children, int count)
{
    rs_module *module = rs_module_new(rank, "", sequential_forward, NULL, 0);
    for (int i = 0; children && i < count; i++)
        rs_add_child(module, children[i]);
    return rs_rank_status(rank) ? NULL : module;
}

static rs_tensor *relu_forward(rs_module *self, rs_tensor *x)
{
    return rs_relu(x);
}

rs_module *rs_nn_relu(rs_rank *rank)
{
    return rs_module_new(rank, "", relu_forward, NULL, 0);
}

static rs_tensor *gelu_forward(rs_module *self, rs_tensor *x)
{
    return rs_gelu(x);
}

rs_module *rs_nn_gelu(rs_rank *rank)
{
    return rs_module_new(rank, "", gelu_forward, NULL, 0);
}

rs_tensor *rsi_init_by_fan_in(rs_tensor *param, int64_t fan_in)
{
    double bound = fan_in > 0 ? 1 / sqrt((double)fan_in) : 0;
    return rs_init_uniform(param, NULL, -bound, bound);
}

static rs_tensor *add_by_fan_in(rs_module *module, const char *name, rs_shape shape, int64_t fan_in)
{
    rs_rank *rank = module ? module->rank : NULL;
    rs_tensor *value = rs_empty(rank, rs_default_dtype(rank), shape);
    return rsi_init_by_fan_in(rs_add_param(module, name, value), fan_in);
}

static rs_tensor *linear_forward(rs_module *self, rs_tensor *x)
{
    return rs_linear(x, rs_param_at(self, 0), rs_param_at(self, 1));
}

rs_module *rs_nn_linear(rs_rank *rank, const char *name, int64_t in, int64_t out)
{
    rs_module *module = rs_module_new(rank, name, linear_forward, NULL, 0);
    add_by_fan_in(module, "weight", RS_SHAPE(out, in), in);
    return add_by_fan_in(module, "bias", RS_SHAPE(out), in) ? module : NULL;
}

rs_module *rsi_add_conv_params(rs_module *module, int64_t in, int64_t out, rs_shape kernel)
{
    if (!module)
        return NULL;
    if (kernel.ndim != 2 && kernel.ndim != 3)
        return rsi_refuse(module->rank, "conv: the kernel is %s but needs 2 or 3 entries",
                          rsi_shape_text(kernel).text);
    rs_shape shape = {kernel.ndim + 2, {out, in, kernel.dims[0], kernel.dims[1], kernel.dims[2]}};
    int64_t fan_in = rsi_product(shape.dims + 1, shape.ndim - 1);
    rsi_conv_layer *layer = module->state;
    layer->weight = add_by_fan_in(module, "weight", shape, fan_in);
    layer->bias = add_by_fan_in(module, "bias", RS_SHAPE(out), fan_in);
    return layer->bias ? module : NULL;
}

static rs_tensor *conv_forward(rs_module *self, rs_tensor *x)
{
    const rsi_conv_layer *layer = self->state;
    return rs_conv(x, layer->weight, layer->bias, layer->stride, layer->padding, layer->dilation);
}

rs_module *rs_nn_conv(rs_rank *rank, const char *name, int64_t in, int64_t out, rs_shape kernel,
                      rs_shape stride, rs_shape padding, rs_shape dilation)
{
    rsi_conv_layer layer = {.stride = stride, .padding = padding, .dilation = dilation};
    return rsi_add_conv_params(rs_module_new(rank, name, conv_forward, &layer, sizeof layer), in,
                               out, kernel);
}

static rs_tensor *layer_norm_forward(rs_module *self, rs_tensor *x)
{
    return rs_layer_norm(x, rs_param_at(self, 0), rs_param_at(self, 1));
}

rs_module *rs_nn_layer_norm(rs_rank *rank, const char *name, int64_t width)
{
    rs_module *module = rs_module_new(rank, name, layer_norm_forward, NULL, 0);
    rs_dtype dtype = rs_default_dtype(rank);
    rs_tensor *weight = rs_add_param(module, "weight", rs_empty(rank, dtype, RS_SHAPE(width)));
    rs_init_constant(weight, NULL, 1);
    rs_tensor *bias = rs_add_param(module, "bias", rs_empty(rank, dtype, RS_SHAPE(width)));
    return rs_init_constant(bias, NULL, 0) ? module : NULL;
}
