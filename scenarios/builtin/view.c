/* Reshaping a sharded tensor, forward and backward, against a plain reshape. */
#include <ranksim.h>
#include <stdio.h>
#include <string.h>

static rs_tensor *draw_input(rs_rank *r)
{
    return rs_requires_grad(rs_randn(r, "input", rs_sizes(r, "shape")));
}

static void finish_step(rs_rank *r, rs_tensor *x, rs_tensor *whole, rs_tensor *dy)
{
    rs_tensor *loss = rs_dot(whole, dy);
    rs_record(r, "loss", loss);
    rs_clear_grad(x);
    rs_backward(loss);
    rs_record(r, "input.grad", rs_grad(x));
}

static rs_tensor *draw_gradient(rs_rank *r, rs_tensor *x)
{
    return rs_randn(r, "output.grad", rs_shape_of(rs_reshape(x, rs_sizes(r, "to"))));
}

static void single(rs_rank *r)
{
    rs_tensor *x = draw_input(r), *dy = draw_gradient(r, x);
    while (rs_next_step(r)) {
        rs_tensor *y = rs_reshape(x, rs_sizes(r, "to"));
        rs_record(r, "output", y);
        finish_step(r, x, y, dy);
    }
}

static void check_refusals(rs_rank *r, rs_sharded *x, rs_view_rule rule, int64_t numel)
{
    rs_view(x, RS_SHAPE(-2, -2, -2), rule);
    rs_expect_error(r, "invalid dimension");
    rs_view(x, RS_SHAPE(-1, -1, -1), rule);
    rs_expect_error(r, "only one size may be inferred");
    rs_view(x, RS_SHAPE(numel + 1), rule);
    rs_expect_error(r, "is invalid for");
    rs_view(x, RS_SHAPE(0, -1), rule);
    rs_expect_error(r, "beside a 0");
}

static const char *first_layout(rs_rank *r, const char *layout)
{
    int64_t period = rs_int(r, "partial-every");
    if (period > 0 && rs_step(r) % period == 0)
        return "P";
    return rs_switch(r, "reshard") ? "S-1" : layout;
}

static void parallel(rs_rank *r)
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "tp", (int[]){-1});
    rs_view_rule rule = (rs_view_rule)rs_choice(r, "rule");
    rs_tensor *x = draw_input(r), *dy = draw_gradient(r, x);
    char layout[32] = "R";
    if (rs_switch(r, "sharded"))
        snprintf(layout, sizeof layout, "S%d", (int)rs_int(r, "shard-dim"));

    while (rs_next_step(r)) {
        rs_sharded *laid_out =
            rs_redistribute(rs_distribute(x, mesh, first_layout(r, layout)), layout);
        if (rs_switch(r, "errors"))
            check_refusals(r, laid_out, rule, rs_numel(x));
        rs_sharded *y = rs_view(laid_out, rs_sizes(r, "to"), rule);
        bool replicated = strcmp(rs_layout_of(y), "R") == 0;
        if (y && !rs_chose(r, "expect", "any"))
            rs_check(r, replicated == rs_chose(r, "expect", "replicated"),
                     "the view's layout is %s, against --expect", rs_layout_of(y));
        rs_record(r, "output", rs_to_local(y));
        finish_step(r, x, rs_full_tensor(y), dy);
    }
}

/* Says the view's refusal again, with the options to change. */
static void reword_view_error(rs_rank *r)
{
    const char *prefix = "view: ", *cause = strstr(rs_rank_error(r), prefix);
    char kept[256];
    if (!cause)
        return;
    snprintf(kept, sizeof kept, "%s", cause + strlen(prefix));
    if (rs_expect_error(r, prefix))
        rs_fail(r, "--shape cannot be viewed as --to: %s", kept);
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    rs_shape shape = rs_sizes(r, "shape");
    int dim = (int)rs_int(r, "shard-dim"),
        parts = rs_switch(r, "sharded") ? (int)rs_int(r, "ranks") : 1;
    if (dim < -shape.ndim || dim >= shape.ndim)
        rs_fail(r, "--shard-dim %d is not one of the %d dimensions of --shape", dim, shape.ndim);
    rs_dim_after_view(r, shape, dim, parts, rs_sizes(r, "to"), (rs_view_rule)rs_choice(r, "rule"));
    if (rs_rank_status(r))
        reword_view_error(r);
}

RS_SCENARIO(view, s, "Reshaping a sharded tensor against a plain reshape")
{
    rs_param_shape(s, "shape", "16x4", "the input's global shape");
    rs_param_int(s, "shard-dim", 0, "the dimension that the ranks cut");
    rs_param_shape(s, "to", "-1x2x2", "the global shape to view it as; one size may be -1");
    rs_param_choice(s, "rule", "colossal/colossalai|dtensor",
                    "whose rule decides when it stays sharded");
    rs_param_switch(s, "sharded", true, "cut the input; otherwise every rank has all of it");
    rs_param_switch(s, "reshard", false,
                    "first cut the last dimension, and go from there by all-to-all");
    rs_param_int(s, "partial-every", 0, "if above 0, start from a partial sum every Nth step");
    rs_param_choice(s, "expect", "any|sharded|replicated", "what the result must be");
    rs_param_switch(s, "errors", false, "also check that invalid shapes are refused");
    rs_limits(s, "shard-dim=-8..7 shape=1..");
    rs_fuzz_ranges(s, "shape=1..12x1..8|1..6x1..4x1..6 shard-dim=-2..2 "
                      "to=-1|1..12x-1|-1x1..6|1..6x-1x1..4 expect=any sharded=on|on|on|off");

    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_compare(s, "parallel", "single", "*", 0, 0); /* nothing is computed, so nothing may differ */
    rs_prepare(s, prepare);
}
