/* Layouts, redistributions and random views, against slices of a dense tensor. */
#include <stdlib.h>

#include "text.h"
#include "traced_calls.h"

SUITE(layouts);

static const char *const PARTIALS[] = {[RS_SUM] = "P",
                                       [RS_AVG] = "Pavg",
                                       [RS_PRODUCT] = "Pproduct",
                                       [RS_MIN] = "Pmin",
                                       [RS_MAX] = "Pmax"};

static const char *entry(const char *layout, int mesh_dim)
{
    while (mesh_dim-- > 0)
        layout += strcspn(layout, ",") + 1;
    return layout;
}

/* The caller's indices of `dense`, by DTensor's rule. */
static rs_tensor *piece(rs_tensor *dense, rs_mesh *mesh, const char *layout)
{
    for (int i = 0; *layout && i < rs_mesh_ndim(mesh); i++) {
        if (*entry(layout, i) != 'S')
            continue;
        int dim = (int)strtol(entry(layout, i) + 1, NULL, 10);
        int64_t m = rs_group_size(rs_mesh_axis(mesh, i)), j = rs_group_index(rs_mesh_axis(mesh, i));
        int64_t n = rs_dim(dense, dim), c = (n + m - 1) / m;
        int64_t first = j * c < n ? j * c : n, end = (j + 1) * c < n ? (j + 1) * c : n;
        dense = rs_slice(dense, dim, first, end - first);
    }
    return dense;
}

/* Unequal terms whose reduction over the group is `value`. */
static rs_tensor *term_of(rs_tensor *value, rs_group *group, rs_op op)
{
    int others = rs_group_size(group) - 1;
    bool last = rs_group_index(group) == others;
    rs_tensor *twos = rs_full(rs_rank_of(value), RS_F64, rs_shape_of(value), 2);
    switch (op) {
    case RS_SUM: return last ? rs_add_scalar(value, -2 * others) : twos;
    case RS_AVG: return rs_add_scalar(value, last ? -others : 1);
    case RS_PRODUCT: return last ? rs_mul_scalar(value, ldexp(1, -others)) : twos;
    default: return rs_add_scalar(value, last ? 0 : op == RS_MIN ? 1 : -1);
    }
}

typedef struct {
    char text[64];
    rs_op op;
} drawn_layout;

static drawn_layout draw_layout(dice *d, rs_mesh *mesh, int ndim)
{
    drawn_layout layout = {.op = roll(d, 0, 1) ? RS_SUM : (rs_op)roll(d, RS_SUM, RS_MAX)};
    for (int i = 0; i < rs_mesh_ndim(mesh); i++) {
        int64_t kind = roll(d, 0, 4);
        rsi_phrase shard = rsi_format("S%d", (int)roll(d, -1, ndim - 1));
        rsi_append(layout.text, sizeof layout.text, "%s%s", i ? "," : "",
                   kind == 0   ? "R"
                   : kind == 1 ? PARTIALS[layout.op]
                               : shard.text);
    }
    return layout;
}

typedef struct {
    uint64_t seed;
    int mesh_ndim, sizes[3];
    int stayed, gathered, refused; /* views, as rank 0 counts them */
} trial;

typedef struct {
    rs_mesh *mesh;
    drawn_layout layout;
    rs_tensor *dense, *leaf;
    rs_sharded *x;
} sample;

static sample draw_sample(rs_rank *r, dice *d, rs_mesh *mesh)
{
    static const int64_t sizes[] = {1, 2, 3, 4, 5, 6, 6, 12};
    rs_shape shape = {(int)roll(d, 1, 3)};
    for (int i = 0; i < shape.ndim; i++)
        shape.dims[i] = roll(d, 0, 40) ? sizes[roll(d, 0, COUNT(sizes) - 1)] : 0;
    sample s = {mesh, draw_layout(d, mesh, shape.ndim), counting(r, shape)};
    s.leaf = piece(s.dense, mesh, s.layout.text);
    for (int i = 0; i < rs_mesh_ndim(mesh); i++)
        if (*entry(s.layout.text, i) == 'P')
            s.leaf = term_of(s.leaf, rs_mesh_axis(mesh, i), s.layout.op);
    s.leaf = rs_requires_grad(rs_clone(s.leaf));
    s.x = rs_from_local(s.leaf, mesh, s.layout.text, shape);
    return s;
}

/* `y` must hold the sample's values, and pass a gradient back unchanged. */
static void check_against_dense(rs_rank *r, const sample *s, rs_sharded *y, rs_op op)
{
    if (!y)
        return;
    const char *layout = rs_layout_of(y);
    rs_shape from = rs_shape_of(s->dense), to = rs_global_shape(y);
    rsi_phrase what = rsi_format("%s %s to %s %s", rsi_dims_text(from.dims, from.ndim).text,
                                 s->layout.text, rsi_dims_text(to.dims, to.ndim).text, layout);
    rs_tensor *dense = rs_reshape(s->dense, to), *local = rs_clone(rs_detach(rs_to_local(y)));
    for (int i = 0; i < rs_mesh_ndim(s->mesh); i++)
        if (*entry(layout, i) == 'P')
            rs_all_reduce(local, rs_mesh_axis(s->mesh, i), op);
    double rounding = op == RS_AVG || s->layout.op == RS_AVG ? 1e-15 : 0;
    check_close(r, what.text, local, piece(dense, s->mesh, layout), rounding);
    check_close(r, what.text, rs_full_tensor(y), dense, rounding);

    rs_tensor *dy = normal(r, "dy", to);
    rs_backward_with(rs_to_local(y), piece(dy, s->mesh, layout));
    check_close(r, what.text, rs_grad(s->leaf),
                piece(rs_reshape(dy, from), s->mesh, s->layout.text), 0);
}

static rs_mesh *mesh_of(rs_rank *r, const trial *t)
{
    return rs_mesh_new(rs_world_group(r), (const char *[]){"a", "a,b", "a,b,c"}[t->mesh_ndim - 1],
                       t->sizes);
}

static trial on_random_meshes(rank_body *body)
{
    trial t = {0};
    for (t.seed = 1; t.seed <= 36; t.seed++) {
        dice d = {t.seed * 977};
        int ranks = 1;
        t.mesh_ndim = 1 + (int)(t.seed % 3);
        for (int i = 0; i < t.mesh_ndim; i++)
            ranks *= t.sizes[i] = (int)roll(&d, 1, 6 - t.mesh_ndim);
        run_ranks(ranks, body, &t);
    }
    return t;
}

static void redistribute_at_random(rs_rank *r, void *arg)
{
    dice d = {((trial *)arg)->seed};
    rs_mesh *mesh = mesh_of(r, arg);
    for (int i = 0; i < 40; i++) {
        rs_scope_begin(r);
        sample s = draw_sample(r, &d, mesh);
        drawn_layout to = draw_layout(&d, mesh, rs_shape_of(s.dense).ndim);
        check_against_dense(r, &s, rs_redistribute(s.x, to.text), to.op);
        rs_scope_end(r, NULL);
    }
}

Test(layouts, random_redistributions_equal_the_dense_tensor_both_ways)
{
    on_random_meshes(redistribute_at_random);
}

static rs_shape draw_factors(dice *d, int64_t numel)
{
    rs_shape shape = {(int)roll(d, 1, 4)};
    for (int i = 0; i < shape.ndim - 1; i++) {
        do
            shape.dims[i] = roll(d, 1, 12);
        while (numel % shape.dims[i]);
        numel /= shape.dims[i];
    }
    shape.dims[shape.ndim - 1] = numel;
    return shape;
}

static void view_at_random(rs_rank *r, void *arg)
{
    trial *t = arg;
    dice d = {t->seed};
    rs_mesh *mesh = mesh_of(r, t);
    for (int i = 0; i < 40 && !rs_rank_status(r); i++) {
        rs_scope_begin(r);
        sample s = draw_sample(r, &d, mesh);
        rs_view_rule rule = i % 2 ? RS_VIEW_DTENSOR : RS_VIEW_COLOSSAL;
        rs_sharded *y = rs_view(s.x, draw_factors(&d, rs_numel(s.dense)), rule);
        if (!y && rule == RS_VIEW_DTENSOR)
            rs_expect_error(r, "sharded");
        check_against_dense(r, &s, y, s.layout.op);
        if (rs_rank_index(r) == 0 && strchr(s.layout.text, 'S'))
            ++*(!y ? &t->refused : strchr(rs_layout_of(y), 'S') ? &t->stayed : &t->gathered);
        rs_scope_end(r, NULL);
    }
}

Test(layouts, random_views_equal_the_dense_tensor_both_ways)
{
    trial t = on_random_meshes(view_at_random);
    cr_assert(t.stayed > 50 && t.gathered > 50 && t.refused > 50,
              "%d stayed sharded, %d gathered, %d were refused", t.stayed, t.gathered, t.refused);
}

RANK_TEST(layouts, uneven_and_nested_shards_have_dtensors_sizes, 4)
{
    rs_mesh *line = rs_mesh_new(rs_world_group(r), "x", (int[]){4}),
            *square = rs_mesh_new(rs_world_group(r), "a,b", (int[]){2, 2});
    rs_tensor *five = counting(r, RS_SHAPE(5));
    int self = rs_rank_index(r);
    CHECK(rs_numel(rs_to_local(rs_distribute(five, line, "S0"))) == ((int[]){2, 2, 1, 0})[self]);
    CHECK(rs_numel(rs_to_local(rs_distribute(five, square, "S0,S0"))) ==
          ((int[]){2, 1, 1, 1})[self]);
}

RANK_TEST(layouts, the_first_mesh_dimension_is_the_most_significant, 6)
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "a,b", (int[]){2, 3});
    rs_sharded *x = rs_distribute(counting(r, RS_SHAPE(2, 3)), mesh, "s0, S-1");
    CHECK_VALUES(rs_to_local(x), rs_rank_index(r) + 1);
    CHECK(strcmp(rs_layout_of(x), "S0,S1") == 0);
}

typedef struct {
    const char *from, *to, *calls;
} transition;

static void redistribute_and_back(rs_rank *r, void *arg)
{
    const transition *t = arg;
    bool square = strchr(t->from, ',');
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), square ? "a,b" : "a", (int[]){-1, 2});
    rs_tensor *dense = counting(r, RS_SHAPE(5, 7));
    rs_tensor *leaf = rs_requires_grad(rs_clone(piece(dense, mesh, t->from)));
    rs_tensor *y =
        rs_to_local(rs_redistribute(rs_from_local(leaf, mesh, t->from, RS_SHAPE(5, 7)), t->to));
    mark(r);
    rs_backward_with(y, piece(dense, mesh, t->to));
}

Test(layouts, each_transition_issues_the_cheapest_collective)
{
    transition cases[] = {
        {"S0", "S0", "|"},
        {"S-1", "S1", "|"},
        {"R", "S0", "| all_gather@a"},
        {"S0", "R", "all_gather@a |"},
        {"S0", "S1", "all_to_all@a | all_to_all@a"},
        {"P", "R", "all_reduce@a |"},
        {"P", "S1", "reduce_scatter@a | all_gather@a"},
        {"R", "P", "|"},
        {"S0", "P", "|"},
        {"P", "Pmax", "all_reduce@a |"},
        {"S0,S0", "R,S0", "all_gather@b all_gather@a | all_gather@b"},
        {"R,S0", "S0,S0", "all_gather@b | all_gather@b all_gather@a"},
        {"S0,S1", "S1,S0", "all_gather@b all_to_all@a | all_gather@b all_to_all@a"},
        {"P,P", "R,S0", "reduce_scatter@b all_reduce@a | all_gather@b"},
        {"S0,S1", "S0,R", "all_gather@b |"},
        {"P,R", "S0,Pmax", "reduce_scatter@a | all_gather@a"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        assert_calls(4, redistribute_and_back, &cases[i], WITH_GROUPS, cases[i].calls);
}

Test(layouts, a_mesh_dimension_of_one_never_communicates)
{
    assert_calls(1, redistribute_and_back, &(transition){"P", "S0"}, KINDS, "|");
    assert_calls(2, redistribute_and_back, &(transition){"S0,S0", "R,S0"}, KINDS, "|");
}

RANK_TEST(layouts, bad_layouts_and_parts_are_refused, 4)
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "a,b", (int[]){2, 2});
    rs_tensor *x = counting(r, RS_SHAPE(4, 4));
    const char *words[] = {"S2,R", "S-3,R", "S,R", "S0x,R", "Q,R", "Rx,R", "Pband,R"};
    for (int i = 0; i < COUNT(words); i++)
        REFUSED(rs_distribute(x, mesh, words[i]), "is not R, P or S with a dimension of [4, 4]");
    const char *lengths[] = {"", "R", "R,R,R"};
    for (int i = 0; i < COUNT(lengths); i++)
        REFUSED(rs_distribute(x, mesh, lengths[i]), "an entry for each of the mesh's 2 dimensions");
    REFUSED(rs_distribute(x, mesh, "P,Pmax"), "mixes two reductions");
    REFUSED(rs_distribute(x, mesh, NULL), "needs a layout");
    REFUSED(rs_distribute(x, NULL, "R"), "one of its rank's meshes");
    REFUSED(rs_from_local(x, mesh, "S0,R", RS_SHAPE(4, 4)), "gives this rank [2, 4]");
    REFUSED(rs_from_local(x, mesh, "R,R", RS_SHAPE(16)), "cannot be a part of");
    REFUSED(rs_from_local(x, mesh, "R,R", RS_SHAPE(4, -4)), "cannot be a part of");
}
