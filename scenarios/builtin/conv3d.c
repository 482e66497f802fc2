/* A chain of depth-parallel convolutions, trained by Adam to give all ones. It is modelled on
 * MindSpeed's test of its layer, which asserts nothing; here every record is held to one rank's. */
#include <math.h>
#include <stdio.h>

#include "bounds.h"

static rs_module *build(rs_rank *r, rs_group *group)
{
    rs_shape channels = rs_sizes(r, "channels"), kernel = rs_sizes(r, "kernel"),
             stride = rs_sizes(r, "stride");
    rs_shape padding = rs_sizes(r, "padding"), dilation = rs_sizes(r, "dilation");
    if (kernel.ndim == 1)
        kernel = RS_SHAPE(kernel.dims[0], kernel.dims[0], kernel.dims[0]);

    rs_module *layers[RS_MAX_DIMS];
    for (int i = 0; i < channels.ndim; i++) {
        char name[16];
        snprintf(name, sizeof name, "conv%d", i + 1);
        int64_t in = i ? channels.dims[i - 1] : rs_sizes(r, "shape").dims[1],
                out = channels.dims[i];
        layers[i] = group ? rs_nn_depth_parallel_conv(r, name, in, out, kernel, stride, padding,
                                                      dilation, group, rs_switch(r, "async"))
                          : rs_nn_conv(r, name, in, out, kernel, stride, padding, dilation);
    }
    return rs_sequential(r, layers, channels.ndim);
}

static void train(rs_rank *r, rs_module *model)
{
    rs_optim *adam = rs_adam(model, rs_real(r, "lr"));
    rs_tensor *x = rs_requires_grad(rs_randn(r, "input", rs_sizes(r, "shape")));

    while (rs_next_step(r)) {
        rs_zero_grad(adam);
        rs_clear_grad(x);
        rs_tensor *y = rs_forward(model, x);
        rs_tensor *loss = rs_mse_loss(y, rs_full(r, rs_dtype_of(y), rs_shape_of(y), 1));
        rs_record(r, "output", y);
        rs_record(r, "loss", loss);
        rs_backward(loss);
        rs_optim_step(adam);
        rs_record(r, "input.grad", rs_grad(x));
        rs_record_params(r, model);
    }
}

static void single(rs_rank *r)
{
    train(r, build(r, NULL));
}

static void parallel(rs_rank *r)
{
    train(r, build(r, rs_world_group(r)));
}

static int64_t along(rs_rank *r, const char *name, int axis)
{
    rs_shape sizes = rs_sizes(r, name);
    if (sizes.ndim != 1 && sizes.ndim != 3)
        rs_fail(r, "--%s needs one size or three, DxHxW, not %d", name, sizes.ndim);
    return sizes.ndim == 3 ? sizes.dims[axis] : sizes.dims[0];
}

/* Refuses layers that shrink the input to nothing. Returns the most terms in any one sum. */
static double check_sizes(rs_rank *r, rs_shape *output)
{
    rs_shape shape = rs_sizes(r, "shape"), channels = rs_sizes(r, "channels");
    if (shape.ndim != 5)
        rs_fail(r, "--shape needs five sizes, NxCxDxHxW, not %d", shape.ndim);
    double terms = 1;
    for (int layer = 0; layer < channels.ndim && !rs_rank_status(r); layer++) {
        double taps = (double)(shape.dims[1] + channels.dims[layer]),
               positions = (double)shape.dims[0];
        for (int axis = 0; axis < 3; axis++) {
            int64_t room = shape.dims[2 + axis] + 2 * along(r, "padding", axis);
            int64_t reach = along(r, "dilation", axis) * (along(r, "kernel", axis) - 1) + 1;
            if (reach > room)
                rs_fail(r,
                        "--shape is too small: conv%d gets a %s of %lld with its padding, but its "
                        "kernel reaches over %lld",
                        layer + 1, (const char *[]){"depth", "height", "width"}[axis],
                        (long long)room, (long long)reach);
            shape.dims[2 + axis] = (room - reach) / along(r, "stride", axis) + 1;
            taps *= (double)along(r, "kernel", axis);
            positions *= (double)shape.dims[2 + axis];
        }
        shape.dims[1] = channels.dims[layer];
        terms = fmax(terms, fmax(taps, positions));
    }
    *output = shape;
    return terms;
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    /* Beyond the reference's, a gradient has a rounding for each rank's term and each hop of their
     * sum, and one for each overlapping slice in each layer above it. */
    rs_shape y;
    double terms = check_sizes(r, &y), layers = rs_sizes(r, "channels").ndim;
    double bound =
        rounding_bound(rs_default_dtype(r), 2 * (double)rs_int(r, "ranks") + 2 * layers, terms);
    /* A parameter's gradient has a term for each position, and they may cancel. This is the size of
     * their sum with random signs, which the rounding errors keep. */
    double positions =
        (double)y.dims[0] * (double)y.dims[2] * (double)y.dims[3] * (double)y.dims[4];
    double gradient = 2 * typical_size(r, "input", 1) / (double)y.dims[1] / sqrt(positions);
    compare_training(s, bound, gradient);
}

RS_SCENARIO(conv3d, s, "Depth-parallel 3-D convolutions against plain ones")
{
    rs_defaults(s, "steps=20");
    rs_param_shape(s, "shape", "1x4x32x24x24", "the input, NxCxDxHxW");
    rs_param_shape(s, "channels", "4x2", "output channels of each layer");
    rs_param_shape(s, "kernel", "3x3x3", "kernel size, DxHxW or one for all");
    rs_param_shape(s, "stride", "1x1x1", "stride");
    rs_param_shape(s, "padding", "0x0x0", "zero padding");
    rs_param_shape(s, "dilation", "1x1x1", "dilation");
    rs_param_real(s, "lr", 1e-3, "Adam's learning rate");
    rs_param_switch(s, "async", false, "sum the parameters' gradients while backward goes on");
    rs_limits(s, "shape=1.. channels=1.. kernel=1..1048576 stride=1..1048576 padding=0..1048576 "
                 "dilation=1..1048576");
    rs_fuzz_ranges(s,
                   "shape=1..2x1..3x1..24x3..7x3..7 channels=1..3|1..3x1..3 kernel=1..4x1..3x1..2 "
                   "stride=1..4x1..2x1..2 padding=0..3x0..1x0..1 dilation=1..3x1x1..2");

    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_prepare(s, prepare);
}
