/* Depth-parallel convolution against the plain layer, and where MindSpeed's layer fails. */
#include "in_ranks.h"

SUITE(depth_parallel);

typedef struct {
    rs_shape input, kernel, stride, padding, dilation;
    int group_size; /* 0 for the world */
    int passes;
    bool async, constant_input, two_layers;
} setup;

static rs_module *layer(rs_rank *r, const setup *s, const char *name, int64_t in, rs_group *group)
{
    rs_shape k = s->kernel, kernel = k.ndim == 1 ? RS_SHAPE(k.dims[0], k.dims[0], k.dims[0]) : k;
    return group ? rs_nn_depth_parallel_conv(r, name, in, 2, s->kernel, s->stride, s->padding,
                                             s->dilation, group, s->async)
                 : rs_nn_conv(r, name, in, 2, kernel, s->stride, s->padding, s->dilation);
}

typedef struct {
    rs_module *model;
    rs_tensor *x, *y;
} outcome;

static outcome differentiate(rs_rank *r, const setup *s, rs_group *group)
{
    outcome o = {layer(r, s, "conv", s->input.dims[1], group), normal(r, "x", s->input)};
    if (s->two_layers) {
        setup same_size = {
            .kernel = RS_SHAPE(3), RS_SHAPE(1), RS_SHAPE(1), RS_SHAPE(1), .async = s->async};
        o.model = rs_sequential(r, RS_MODULES(o.model, layer(r, &same_size, "next", 2, group)));
    }
    if (!s->constant_input)
        rs_requires_grad(o.x);
    for (int pass = 0; pass < s->passes; pass++) {
        o.y = rs_forward(o.model, o.x);
        rs_backward_with(o.y, normal(r, "dy", rs_shape_of(o.y)));
    }
    return o;
}

static void compare_with_plain(rs_rank *r, void *arg)
{
    const setup *s = arg;
    const double rounding = 1e-13; /* sums of up to a thousand terms, in another order */
    int color = s->group_size ? rs_rank_index(r) / s->group_size : 0;
    rs_group *group = rs_group_split(rs_world_group(r), "depth", color, 0);
    rs_set_default_dtype(r, RS_F64);
    rs_set_seed(r, (uint64_t)color);
    outcome plain = differentiate(r, s, NULL), split = differentiate(r, s, group);
    check_close(r, "output", split.y, plain.y, 0);
    if (!s->constant_input)
        check_close(r, "input.grad", rs_grad(split.x), rs_grad(plain.x), rounding);
    for (int i = 0; i < rs_param_count(plain.model); i++)
        check_close(r, rs_name_of(rs_param_at(plain.model, i)),
                    rs_grad(rs_param_at(split.model, i)), rs_grad(rs_param_at(plain.model, i)),
                    rounding);
}

static void check_sync_and_async(int ranks, setup s)
{
    for (int async = 0; async < 2; async++) {
        s.async = async;
        run_ranks(ranks, compare_with_plain, &s);
    }
}

static setup along_depth(int64_t depth, int64_t kernel, int64_t stride, int64_t dilation)
{
    return (setup){RS_SHAPE(1, 1, depth, 1, 1), RS_SHAPE(kernel, 1, 1),
                   RS_SHAPE(stride, 1, 1),      RS_SHAPE(0),
                   RS_SHAPE(dilation, 1, 1),    .passes = 1};
}

Test(depth_parallel, equals_plain_over_random_shapes_on_1_to_9_ranks)
{
    dice d = {3};
    for (int i = 0; i < 270; i++) {
        setup s = {{5}, {3}, {3}, {3}, {3}, .passes = 1, .two_layers = i % 4 == 0};
        s.input.dims[0] = roll(&d, 1, 2);
        s.input.dims[1] = roll(&d, 1, 3);
        for (int axis = 0; axis < 3; axis++) {
            int64_t most = axis == 0 ? 4 : 2;
            s.kernel.dims[axis] = roll(&d, 1, most);
            s.stride.dims[axis] = roll(&d, 1, most);
            s.dilation.dims[axis] = roll(&d, 1, 2);
            s.padding.dims[axis] = roll(&d, 0, 1) ? roll(&d, 0, most) : 0;
            s.input.dims[2 + axis] =
                s.dilation.dims[axis] * (s.kernel.dims[axis] - 1) + roll(&d, 1, axis == 0 ? 30 : 2);
        }
        check_sync_and_async(1 + i % 9, s);
    }
}

Test(depth_parallel, a_rank_may_see_nothing_but_padding)
{
    setup s = along_depth(2, 2, 1, 1);
    s.padding = RS_SHAPE(6, 0, 0);
    check_sync_and_async(6, s);
}

Test(depth_parallel, the_last_rank_always_owns_a_window)
{
    check_sync_and_async(2, along_depth(4, 3, 1, 1));
    check_sync_and_async(4, along_depth(8, 3, 1, 1));
}

Test(depth_parallel, a_middle_rank_always_owns_a_window)
{
    check_sync_and_async(4, along_depth(7, 1, 2, 1));
    check_sync_and_async(3, along_depth(5, 1, 2, 1));
}

Test(depth_parallel, dilation_widens_the_slices)
{
    check_sync_and_async(2, along_depth(3, 2, 1, 2));
    check_sync_and_async(2, along_depth(6, 2, 1, 2));
}

Test(depth_parallel, gradients_are_summed_when_the_input_needs_none)
{
    setup s = along_depth(2, 1, 1, 1);
    s.constant_input = true;
    check_sync_and_async(2, s);
}

Test(depth_parallel, accumulated_gradients_are_not_summed_again)
{
    setup s = along_depth(2, 1, 1, 1);
    for (s.passes = 2; s.passes <= 3; s.passes++)
        check_sync_and_async(2, s);
}

Test(depth_parallel, gradients_are_summed_over_the_group_and_not_the_world)
{
    setup s = along_depth(2, 1, 1, 1);
    s.group_size = 2;
    check_sync_and_async(4, s);
}

Test(depth_parallel, a_group_of_one_works)
{
    setup s = along_depth(2, 1, 1, 1);
    s.group_size = 1;
    check_sync_and_async(2, s);
}

Test(depth_parallel, uneven_parts_are_gathered)
{
    check_sync_and_async(2, along_depth(3, 1, 1, 1));
}

Test(depth_parallel, padding_and_scalar_sizes_can_be_expressed)
{
    check_sync_and_async(3, (setup){RS_SHAPE(2, 2, 9, 4, 4), RS_SHAPE(3), RS_SHAPE(2), RS_SHAPE(1),
                                    RS_SHAPE(1), .passes = 1});
}

/* Only rank 0 runs the layer, so any collective hangs. */
static void run_alone(rs_rank *r, void *arg)
{
    rs_set_default_dtype(r, RS_F64);
    if (rs_rank_index(r) == 0)
        differentiate(r, arg, rs_world_group(r));
}

Test(depth_parallel, only_the_fallback_communicates_nothing)
{
    setup s = along_depth(3, 1, 1, 1);
    run_ranks(4, run_alone, &s);
    run_ranks_expecting(3, run_alone, &s, RS_ERR_HANG, "");
}
