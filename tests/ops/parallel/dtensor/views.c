/* The two view rules, on the examples that ColossalAI and DTensor were run on. */
#include "traced_calls.h"

SUITE(views);

typedef struct {
    rs_shape from;
    const char *layout;
    rs_shape to;
    const char *result; /* a layout, or else part of the error */
    rs_shape local;     /* rank 0's; absent after an error */
} example;

typedef struct {
    example is;
    rs_view_rule rule;
} ruled_example;

static void view_on_a_line(rs_rank *r, void *arg)
{
    const example *e = &((ruled_example *)arg)->is;
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "tp", (int[]){-1});
    rs_sharded *x = rs_distribute(counting(r, e->from), mesh, e->layout);
    rs_sharded *y = rs_view(x, e->to, ((ruled_example *)arg)->rule);
    if (e->local.ndim == 0) {
        rs_expect_error(r, e->result);
        return;
    }
    rs_check(r, strcmp(rs_layout_of(y), e->result) == 0, "%s, not %s", rs_layout_of(y), e->result);
    for (int i = 0; rs_rank_index(r) == 0 && i < e->local.ndim; i++)
        CHECK(rs_dim(rs_to_local(y), i) == e->local.dims[i]);
    if (*e->result == 'S')
        CHECK(rs_data(rs_to_local(y)) == rs_data(rs_to_local(x)));
}

/* Only a shard that becomes replicated may communicate. */
static void assert_examples(rs_view_rule rule, const example *examples, int count)
{
    for (const example *e = examples; e < examples + count; e++) {
        bool gathers = *e->layout == 'S' && strcmp(e->result, "R") == 0;
        assert_calls(2, view_on_a_line, &(ruled_example){*e, rule}, KINDS,
                     gathers ? "all_gather" : "");
    }
}

Test(views, colossal_keeps_only_a_first_or_last_size_sharded)
{
    const example examples[] = {
        {RS_SHAPE(4, 4), "R", RS_SHAPE(2, -1, 2), "R", RS_SHAPE(2, 4, 2)},
        {RS_SHAPE(4, 4), "S-1", RS_SHAPE(2, 1, 2, -1), "S3", RS_SHAPE(2, 1, 2, 2)},
        {RS_SHAPE(4, 4), "S0", RS_SHAPE(-1, 2, 2), "S0", RS_SHAPE(2, 2, 2)},
        {RS_SHAPE(4, 4), "S0", RS_SHAPE(-1, 2, 2, 2), "R", RS_SHAPE(2, 2, 2, 2)},
        {RS_SHAPE(8, 2), "S-1", RS_SHAPE(2, 2, -1), "R", RS_SHAPE(2, 2, 4)},
        {RS_SHAPE(8, 2), "S0", RS_SHAPE(8, -1), "S0", RS_SHAPE(4, 2)},
        {RS_SHAPE(4, 4), "S-1", RS_SHAPE(2, 2, 4), "S2", RS_SHAPE(2, 2, 2)},
        {RS_SHAPE(4, 4), "S1", RS_SHAPE(2, 2, 4), "R", RS_SHAPE(2, 2, 4)},
        {RS_SHAPE(4, 4), "S0", RS_SHAPE(16), "R", RS_SHAPE(16)},
        {RS_SHAPE(2, 4, 2), "S1", RS_SHAPE(2, 4, 2), "R", RS_SHAPE(2, 4, 2)},
    };
    assert_examples(RS_VIEW_COLOSSAL, examples, COUNT(examples));
}

Test(views, colossal_counts_a_shard_on_one_rank_as_replicated)
{
    ruled_example e = {{RS_SHAPE(4, 4), "S0", RS_SHAPE(4, 2, 2), "R", RS_SHAPE(4, 2, 2)}};
    assert_calls(1, view_on_a_line, &e, KINDS, "");
}

Test(views, dtensor_follows_the_run_that_holds_the_shard)
{
    const example examples[] = {
        {RS_SHAPE(5, 4), "S0", RS_SHAPE(5, 2, 2), "S0", RS_SHAPE(3, 2, 2)},
        {RS_SHAPE(4, 4), "S1", RS_SHAPE(4, 2, 2), "S1", RS_SHAPE(4, 1, 2)},
        {RS_SHAPE(6, 4), "S0", RS_SHAPE(3, 2, 4), "needs 2 ranks to divide 3"},
        {RS_SHAPE(4, 4), "S0", RS_SHAPE(16), "S0", RS_SHAPE(8)},
        {RS_SHAPE(5, 4), "S0", RS_SHAPE(20), "needs 2 ranks to divide 5"},
        {RS_SHAPE(4, 4), "S1", RS_SHAPE(16), "R", RS_SHAPE(16)}, /* strided in DTensor */
        {RS_SHAPE(4, 5), "S1", RS_SHAPE(20), "R", RS_SHAPE(20)},
        {RS_SHAPE(2, 3, 2), "S1", RS_SHAPE(12), "needs 2 ranks to divide 3"},
        {RS_SHAPE(4, 6), "S0", RS_SHAPE(6, 4), "S0", RS_SHAPE(3, 4)},
        {RS_SHAPE(4, 6), "S0", RS_SHAPE(3, 8), "needs 2 ranks to divide 3"},
        {RS_SHAPE(4, 6), "S1", RS_SHAPE(6, 4), "R", RS_SHAPE(6, 4)},
        {RS_SHAPE(1, 4), "S0", RS_SHAPE(4), "drops dimension 0"},
        {RS_SHAPE(1, 4), "S1", RS_SHAPE(4), "S0", RS_SHAPE(2)},
        {RS_SHAPE(4), "S0", RS_SHAPE(1, 4, 1), "S1", RS_SHAPE(1, 2, 1)},
        {RS_SHAPE(4, 4), "S0", RS_SHAPE(-1, 2, 2, 2), "S0", RS_SHAPE(1, 2, 2, 2)},
        {RS_SHAPE(4, 4), "P", RS_SHAPE(16), "P", RS_SHAPE(16)},
    };
    assert_examples(RS_VIEW_DTENSOR, examples, COUNT(examples));
}

Test(views, invalid_shapes_are_refused_before_any_communication)
{
    const example examples[] = {
        {RS_SHAPE(8, 2), "S0", RS_SHAPE(-2, -2, -2), "invalid dimension"},
        {RS_SHAPE(8, 2), "S0", RS_SHAPE(-1, -1, -2), "invalid dimension"},
        {RS_SHAPE(8, 2), "S0", RS_SHAPE(-1, -1, -1), "only one size may be inferred"},
        {RS_SHAPE(8, 2), "S0", RS_SHAPE(5, 3), "is invalid for 16 elements"},
        {RS_SHAPE(8, 2), "S0", RS_SHAPE(3, -1), "is invalid for 16 elements"},
        {RS_SHAPE(8, 2), "S0", RS_SHAPE(0, -1), "beside a 0"},
    };
    assert_examples(RS_VIEW_COLOSSAL, examples, COUNT(examples));
    assert_examples(RS_VIEW_DTENSOR, examples, COUNT(examples));
}

RANK_TEST(views, an_unknown_rule_is_refused_whatever_the_layout, 2)
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "tp", (int[]){2});
    rs_tensor *x = counting(r, RS_SHAPE(4));
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): that is the test */
    rs_view_rule unknown = (rs_view_rule)2;
    REFUSED(rs_view(rs_distribute(x, mesh, "R"), RS_SHAPE(4), unknown), "rule is unknown");
    REFUSED(rs_view(rs_distribute(x, mesh, "S0"), RS_SHAPE(4), unknown), "rule is unknown");
}

RANK_TEST(views, colossal_gathers_a_shard_of_two_dimensions_and_remembers_a_last_one, 4)
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "a,b", (int[]){2, 2});
    rs_tensor *x = counting(r, RS_SHAPE(4, 4));
    rs_sharded *y = rs_view(rs_distribute(x, mesh, "S0,S-1"), RS_SHAPE(4, 1, 4), RS_VIEW_COLOSSAL);
    CHECK(strcmp(rs_layout_of(y), "R,R") == 0);
    y = rs_view(rs_distribute(x, mesh, "R,S-1"), RS_SHAPE(2, 2, 4), RS_VIEW_COLOSSAL);
    CHECK(strcmp(rs_layout_of(rs_view(y, RS_SHAPE(4, 4), RS_VIEW_COLOSSAL)), "R,S1") == 0);
}
