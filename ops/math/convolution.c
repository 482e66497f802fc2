/* The convolution op. A 2-D one is a 3-D one of depth 1. */
#include "math_internal.h"

enum { MOST_STEP = 1 << 20 };

/* Spreads one entry, or one for each spatial axis, over depth, height and width. */
static bool read_triple(rs_rank *rank, const char *what, rs_shape given, int axes, int64_t least,
                        int64_t *triple)
{
    bool valid = given.ndim == 1 || given.ndim == axes;
    triple[0] = least;
    for (int i = 0; valid && i < axes; i++) {
        triple[3 - axes + i] = given.dims[given.ndim == 1 ? 0 : i];
        valid = triple[3 - axes + i] >= least && triple[3 - axes + i] <= MOST_STEP;
    }
    return valid ||
           rsi_refuse(rank, "conv: the %s is %s but needs 1 or %d entries from %" PRId64 " to %d",
                      what, rsi_shape_text(given).text, axes, least, MOST_STEP);
}

bool rsi_plan_conv(rsi_conv_geometry *g, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                   rs_shape stride, rs_shape padding, rs_shape dilation)
{
    if (!rsi_check_operands("conv", (rs_tensor *[]){x, weight, bias}, bias ? 3 : 2))
        return false;
    rs_shape in = x->shape, w = weight->shape;
    int axes = w.ndim - 2;
    if ((axes != 2 && axes != 3) || in.ndim != w.ndim || in.dims[1] != w.dims[1] ||
        weight->numel == 0 || !rs_dtype_is_float(x->dtype))
        return rsi_refuse(x->rank, "conv: x is %s %s, which does not fit weight %s",
                          rs_dtype_name(x->dtype), rsi_shape_text(in).text, rsi_shape_text(w).text);
    if (bias && !rsi_same_shape(bias->shape, RS_SHAPE(w.dims[0])))
        return rsi_refuse(x->rank, "conv: bias is %s but weight is %s",
                          rsi_shape_text(bias->shape).text, rsi_shape_text(w).text);

    *g = (rsi_conv_geometry){in.dims[0], in.dims[1], w.dims[0], .in = {1}};
    rs_shape kernel = {axes, {w.dims[2], w.dims[3], w.dims[axes + 1]}};
    if (!read_triple(x->rank, "kernel", kernel, axes, 1, g->kernel) ||
        !read_triple(x->rank, "stride", stride, axes, 1, g->stride) ||
        !read_triple(x->rank, "padding", padding, axes, 0, g->before) ||
        !read_triple(x->rank, "dilation", dilation, axes, 1, g->dilation))
        return false;
    for (int i = 0; i < 3; i++) {
        g->in[i] = i < 3 - axes ? 1 : in.dims[i + axes - 1];
        int64_t window = g->dilation[i] * (g->kernel[i] - 1) + 1,
                room = g->in[i] + 2 * g->before[i];
        if (window > room)
            return rsi_refuse(x->rank,
                              "conv: x is %s, whose padded %s of %" PRId64
                              " is less than the kernel's reach of %" PRId64,
                              rsi_shape_text(in).text,
                              (const char *[]){"depth", "height", "width"}[i], room, window);
        g->out[i] = (room - window) / g->stride[i] + 1;
        g->padded |= g->before[i] > 0;
    }
    return true;
}

static const rsi_conv_kernels *kernels_for(const rs_tensor *x)
{
    return x->dtype == RS_F64 ? &rsi_conv_f64 : &rsi_conv_f32;
}

static bool run_tasks(const rs_tensor *like, rsi_conv_job *job, int64_t tasks,
                      void (*kernel)(void *, int64_t, void *))
{
    enum { WORTH_SHARING = 1 << 20 }; /* multiply-adds */
    const rsi_conv_geometry *g = &job->geometry;
    int64_t scratch_bytes = kernels_for(like)->scratch_bytes(g);
    if (scratch_bytes < 0)
        return rsi_refuse(like->rank, "conv: the kernel times the output's width overflows");
    double work = (double)(g->batch * g->out_channels) * (double)rsi_product(g->out, 3) *
                  (double)(g->in_channels * rsi_product(g->kernel, 3));
    if (work >= WORTH_SHARING)
        return !rs_parallel_for(like->rank, tasks, scratch_bytes, kernel, job);
    void *scratch = rs_alloc(like->rank, scratch_bytes);
    for (int64_t i = 0; scratch && i < tasks; i++)
        kernel(job, i, scratch);
    rs_free(scratch);
    return scratch != NULL;
}

static void conv_backward(rs_node *node, rs_tensor *dy)
{
    rsi_conv_job job = {*(const rsi_conv_geometry *)rs_saved_state(node),
                        .y = rsi_reading(dy, "conv")};
    const rsi_conv_geometry *g = &job.geometry;
    rs_dtype wide = rs_dtype_wide(dy->dtype);

    if (rs_needs_grad(node, 0)) {
        rs_tensor *dx = rs_empty(dy->rank, dy->dtype, rsi_input_shape(node, 0));
        job.x = rsi_writing(dx, "conv");
        job.weight = rsi_widened(rs_saved(node, 1), "conv");
        run_tasks(dy, &job, g->batch * g->in_channels * g->in[0],
                  kernels_for(dy)->input_grad_plane);
        rs_add_grad(node, 0, dx);
    }
    if (rs_needs_grad(node, 1)) {
        rs_tensor *dw = rs_empty(dy->rank, wide, rsi_input_shape(node, 1));
        job.x = rsi_reading(rs_saved(node, 0), "conv");
        job.weight = rsi_write(dw, "conv");
        run_tasks(dy, &job, g->in_channels, kernels_for(dy)->weight_grad_channel);
        rs_add_grad(node, 1, dw);
    }
    if (rs_needs_grad(node, 2)) {
        rsi_fold3 planes = {g->batch * g->out_channels, rsi_product(g->out, 3), 1};
        rs_shape each_sample = RS_SHAPE(g->batch, g->out_channels);
        rs_add_grad(node, 2, rsi_sum_rows(rsi_sum_middle(dy, planes, 1, wide, each_sample)));
    }
}

rs_tensor *rsi_run_conv(const rsi_conv_geometry *g, rs_tensor *x, rs_tensor *weight,
                        rs_tensor *bias)
{
    if (!rsi_usable(x) || !weight)
        return NULL;
    rs_shape shape = x->shape.ndim == 5
                         ? RS_SHAPE(g->batch, g->out_channels, g->out[0], g->out[1], g->out[2])
                         : RS_SHAPE(g->batch, g->out_channels, g->out[1], g->out[2]);
    rs_scope_begin(x->rank);
    rs_tensor *y = rs_empty(x->rank, x->dtype, shape);
    rsi_conv_job job = {*g, .x = rsi_reading(x, "conv")};
    job.y = rsi_writing(y, "conv");
    job.weight = rsi_widened(weight, "conv");
    job.bias = rsi_widened(bias, "conv");
    if (rsi_usable(y))
        run_tasks(x, &job, g->batch * g->out[0], kernels_for(x)->output_plane);
    rsi_infer_dim(y, 0, x, 0);
    y = rs_track(y, "conv", RS_TENSORS(x, weight, bias), conv_backward);
    return rs_scope_end(
        x->rank, rs_save_state(rs_save_for_backward(y, RS_TENSORS(x, weight)), g, sizeof *g));
}

rs_tensor *rs_conv(rs_tensor *x, rs_tensor *weight, rs_tensor *bias, rs_shape stride,
                   rs_shape padding, rs_shape dilation)
{
    x = rsi_autocast(x), weight = rsi_autocast(weight), bias = rsi_autocast(bias);
    rsi_conv_geometry geometry;
    if (!rsi_plan_conv(&geometry, x, weight, bias, stride, padding, dilation))
        return NULL;
    return rsi_run_conv(&geometry, x, weight, bias);
}
