/* Depth-parallel 3-D convolution.
 *
 * Every member holds the whole input and the whole parameters, and computes some of the output's
 * planes from the input planes under them:
 *
 *     y = gather(conv(slice(x), copy(weight), copy(bias)))
 *
 * Backward undoes each step. A member keeps its planes of dy. The slices' gradients are gathered,
 * and added where slices overlap. The parameters' gradients are partial, so they are summed.
 *
 * The sum belongs to the graph, as the backward of copy(). So it covers this pass's gradient and
 * not what has accumulated, and it happens whether or not x needs a gradient.
 *
 * MindSpeed's layer, the model for this one, skips or repeats the sum in those two cases. It also
 * divides the input, which leaves some ranks without a window, ignores dilation and cannot pad. */
#include <ranksim/depth_parallel.h>

#include "exchange.h"
#include "layer_params.h"
#include "module.h"

enum { DEPTH = 2 }; /* of [N, C, D, H, W] */

typedef struct {
    rsi_conv_layer conv;
    rs_group *group;
    bool async;
} layer;

typedef struct {
    rs_group *group;
    rsi_conv_geometry whole;
} division;

/* One member's output planes, and its input planes. */
typedef struct {
    int64_t out_begin, out_end, in_begin, in_end;
} share;

/* The first input plane under an output plane; negative in the padding. */
static int64_t window_start(const rsi_conv_geometry *g, int64_t plane)
{
    return plane * g->stride[0] - g->before[0];
}

static int64_t within_input(const rsi_conv_geometry *g, int64_t plane)
{
    return rsi_min(rsi_max(plane, 0), g->in[0]);
}

/* Dividing the output, not the input, leaves nobody without work. A slice also takes the planes
 * that no window reads, up to the next slice, so that together they cover the input. */
static share share_of(const division *d, int member)
{
    const rsi_conv_geometry *g = &d->whole;
    int members = rs_group_size(d->group);
    share s = {member * g->out[0] / members, (member + 1) * g->out[0] / members};
    int64_t reach = g->dilation[0] * (g->kernel[0] - 1) + 1;
    int64_t end = window_start(g, s.out_end - 1) + rsi_max(reach, g->stride[0]);
    s.in_begin = within_input(g, window_start(g, s.out_begin));
    s.in_end = member == members - 1 ? g->in[0] : within_input(g, end);
    return s;
}

static const int64_t *plane_counts(const division *d, bool of_input)
{
    int64_t *counts = rsi_per_member(d->group);
    for (int i = 0; counts && i < rs_group_size(d->group); i++) {
        share s = share_of(d, i);
        counts[i] = of_input ? s.in_end - s.in_begin : s.out_end - s.out_begin;
    }
    return counts;
}

static void slice_backward(rs_node *node, rs_tensor *dy)
{
    const division *d = rs_saved_state(node);
    rs_tensor *joined = rsi_gather_dim(dy, d->group, DEPTH, plane_counts(d, true));
    if (rs_dim(joined, DEPTH) == d->whole.in[0]) { /* no slices overlap */
        rs_add_grad(node, 0, joined);
        return;
    }
    rs_tensor *dx = rs_full(dy->rank, dy->dtype, rsi_input_shape(node, 0), 0);
    for (int64_t i = 0, first = 0; i < rs_group_size(d->group); i++) {
        share s = share_of(d, (int)i);
        rsi_copy_slice(dx, s.in_begin, joined, first, DEPTH, s.in_end - s.in_begin, true, "conv");
        first += s.in_end - s.in_begin;
    }
    rs_add_grad(node, 0, dx);
}

static rs_tensor *slice_input(rs_tensor *x, const division *d, share mine)
{
    rs_tensor *slice = rs_slice(x, DEPTH, mine.in_begin, mine.in_end - mine.in_begin);
    return rs_save_state(rs_track(slice, "depth slice", RS_TENSORS(x), slice_backward), d,
                         sizeof *d);
}

/* Every member computes the same loss from the same y, so there is nothing to sum. */
static void gather_backward(rs_node *node, rs_tensor *dy)
{
    const division *d = rs_saved_state(node);
    rs_add_grad(node, 0, rsi_own_part(dy, d->group, DEPTH, plane_counts(d, false)));
}

static rs_tensor *gather_output(rs_tensor *planes, const division *d)
{
    rs_tensor *y = rsi_gather_dim(planes, d->group, DEPTH, plane_counts(d, false));
    return rs_save_state(rs_track(y, "depth gather", RS_TENSORS(planes), gather_backward), d,
                         sizeof *d);
}

typedef struct {
    const layer *self;
    const char *name;
} copied_param;

static void copy_backward(rs_node *node, rs_tensor *dy)
{
    const copied_param *param = rs_saved_state(node);
    rs_label(dy->rank, param->name);
    if (param->self->async) {
        rs_add_grad_async(node, 0, dy, rs_all_reduce_async(dy, param->self->group, RS_SUM));
    } else {
        rs_all_reduce(dy, param->self->group, RS_SUM);
        rs_add_grad(node, 0, dy);
    }
}

static rs_tensor *copy_param(rs_tensor *value, const rs_module *module, const char *name)
{
    rs_tensor *copy = rs_track(value, "parameter copy", RS_TENSORS(value), copy_backward);
    rsi_guard_node(copy, module);
    return rs_save_state(copy, &(copied_param){module->state, name}, sizeof(copied_param));
}

static rs_tensor *forward(rs_module *module, rs_tensor *x)
{
    const layer *self = module->state;
    const rsi_conv_layer *conv = &self->conv;
    rs_tensor *weight = rsi_autocast(conv->weight), *bias = rsi_autocast(conv->bias);
    x = rsi_autocast(x);
    division d = {self->group};
    if (!rsi_plan_conv(&d.whole, x, weight, bias, conv->stride, conv->padding, conv->dilation))
        return NULL;
    int members = rs_group_size(self->group);
    if (members == 1 || d.whole.out[0] < members)
        return rsi_run_conv(&d.whole, x, weight, bias);

    share mine = share_of(&d, rs_group_index(self->group));
    rsi_conv_geometry local = d.whole;
    local.in[0] = mine.in_end - mine.in_begin;
    local.out[0] = mine.out_end - mine.out_begin;
    local.before[0] = mine.in_begin - window_start(&d.whole, mine.out_begin);

    rs_tensor *slice = slice_input(x, &d, mine);
    bias = copy_param(bias, module, conv->bias->name);
    weight = copy_param(weight, module, conv->weight->name);
    return gather_output(rsi_run_conv(&local, slice, weight, bias), &d);
}

rs_module *rs_nn_depth_parallel_conv(rs_rank *rank, const char *name, int64_t in, int64_t out,
                                     rs_shape kernel, rs_shape stride, rs_shape padding,
                                     rs_shape dilation, rs_group *group, bool async)
{
    if (!group)
        return rsi_refuse(rank, "depth_parallel_conv: the group is NULL");
    if (kernel.ndim == 1)
        kernel = RS_SHAPE(kernel.dims[0], kernel.dims[0], kernel.dims[0]);
    if (kernel.ndim != 3)
        return rsi_refuse(rank, "depth_parallel_conv: the kernel is %s but needs 1 or 3 entries",
                          rsi_shape_text(kernel).text);
    layer self = {{.stride = stride, .padding = padding, .dilation = dilation}, group, async};
    return rsi_add_conv_params(rs_module_new(rank, name, forward, &self, sizeof self), in, out,
                               kernel);
}
