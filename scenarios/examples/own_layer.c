/* An op and a module of your own: a column-parallel projection, against plain ops on one rank. */
#include <ranksim.h>

/* Every rank used x for its own features, so the gradient of x is the sum of theirs. */
static void share_backward(rs_node *node, rs_tensor *dy)
{
    rs_group *const *group = rs_saved_state(node);
    rs_all_reduce(dy, *group, RS_SUM);
    rs_add_grad(node, 0, dy);
}

static rs_tensor *share(rs_tensor *x, rs_group *group)
{
    rs_tensor *y = rs_track(rs_clone(x), "share", RS_TENSORS(x), share_backward);
    return rs_save_state(y, &group, sizeof(rs_group *));
}

static rs_tensor *projection_forward(rs_module *self, rs_tensor *x)
{
    rs_group *const *group = rs_module_state(self);
    rs_tensor *y = rs_linear(share(x, *group), rs_param_at(self, 0), NULL);
    return rs_as_shard(y, *group, -1);
}

static rs_module *projection(rs_rank *r, int64_t in, int64_t out, rs_group *group)
{
    rs_module *self = rs_module_new(r, "proj", projection_forward, &group, sizeof(rs_group *));
    rs_tensor *rows = rs_empty(r, rs_default_dtype(r), RS_SHAPE(out / rs_group_size(group), in));
    rs_init_normal(rs_add_param(self, "weight", rs_as_shard(rows, group, 0)), NULL, 0, 1);
    return self;
}

static rs_tensor *input(rs_rank *r)
{
    return rs_requires_grad(rs_randn(r, "x", RS_SHAPE(4, rs_int(r, "in"))));
}

static void backward_and_record(rs_rank *r, rs_tensor *x, rs_tensor *weight, rs_tensor *y)
{
    rs_backward(rs_dot(y, y));
    rs_record(r, "y", y);
    rs_record(r, "x.grad", rs_grad(x));
    rs_record(r, "weight.grad", rs_grad(weight));
}

static void single(rs_rank *r)
{
    rs_shape shape = RS_SHAPE(rs_int(r, "out"), rs_int(r, "in"));
    rs_tensor *weight = rs_requires_grad(rs_randn(r, "proj.weight", shape));
    while (rs_next_step(r)) {
        rs_tensor *x = input(r);
        backward_and_record(r, x, weight, rs_linear(x, weight, NULL));
    }
}

static void parallel(rs_rank *r)
{
    rs_module *layer = projection(r, rs_int(r, "in"), rs_int(r, "out"), rs_world_group(r));
    while (rs_next_step(r)) {
        rs_tensor *x = input(r);
        backward_and_record(r, x, rs_param_at(layer, 0), rs_forward(layer, x));
    }
}

static void refuse_uneven(rs_scenario *s, rs_rank *r)
{
    (void)s;
    if (rs_int(r, "out") % rs_int(r, "ranks") != 0)
        rs_fail(r, "--ranks must divide --out");
}

RS_SCENARIO(own_layer, s, "A column-parallel projection against plain ops")
{
    rs_param_int(s, "in", 16, "input features");
    rs_param_int(s, "out", 32, "output features, split over the ranks");
    rs_limits(s, "in=1.. out=1..");
    rs_fuzz_ranges(s, "in=1..9 out=1..48");
    rs_prepare(s, refuse_uneven);

    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_compare(s, "parallel", "single", "*", 1e-5, 0);
}
