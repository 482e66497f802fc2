#include "bus_support.h"

SUITE(groups);

/* The members as digits, by asking the group and by gathering over it. */
static void require_members(rs_rank *r, rs_group *group, const char *digits)
{
    char own = (char)('0' + rs_rank_index(r)), gathered[16] = "";
    rs_bus_all_gather(group, &own, gathered, 1, RS_U8, NULL);
    if (strcmp(gathered, digits) != 0)
        rsi_fail(r, RS_ERR_CHECK, "the members are %s, not %s", gathered, digits);
    for (int i = 0; digits[i]; i++)
        REQUIRE(r, rs_group_member(group, i) == digits[i] - '0');
    REQUIRE(r, rs_group_member(group, (int)strlen(digits)) == -1);
    REQUIRE(r, digits[rs_group_index(group)] == own && rs_group_owner(group) == r);
}

/* `layout` lists every group, such as "01 23". */
static void require_layout(rs_rank *r, rs_group *group, const char *layout)
{
    const char *start = strchr(layout, '0' + rs_rank_index(r));
    while (start > layout && start[-1] != ' ')
        start--;
    require_members(r, group, rsi_format("%.*s", (int)strcspn(start, " "), start).text);
}

static void from_lists(rs_rank *r, void *arg)
{
    if (rs_rank_index(r) == 1)
        return;
    rs_group *first = rs_group_new(r, "g", (int[]){3, 0, 2}, 3);
    rs_group *second = rs_group_new(r, "g", (int[]){3, 0, 2}, 3);
    REQUIRE(r, first != second);
    require_members(r, first, "302");
    require_members(r, second, "302");
}

Test(groups, a_list_keeps_its_order_and_needs_only_its_members)
{
    run_ranks(4, from_lists, NULL);
}

static void from_splits(rs_rank *r, void *arg)
{
    const int colors[] = {5, 0, 5, -1, 0, 5}, keys[] = {1, 0, 0, 0, 0, 1};
    int self = rs_rank_index(r);
    rs_group *part = rs_group_split(rs_world_group(r), "part", colors[self], keys[self]);
    if (self == 3) {
        REQUIRE(r, part == NULL);
        return;
    }
    require_layout(r, part, "205 14");
    require_layout(r, rs_group_split(part, "reversed", 0, -rs_group_index(part)), "502 41");
}

Test(groups, a_split_orders_by_key_and_then_by_position)
{
    run_ranks(6, from_splits, NULL);
}

static void from_a_mesh(rs_rank *r, void *arg)
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "rows, columns", (int[]){2, -1});
    require_layout(r, rs_mesh_group(mesh, "rows"), "03 14 25");
    require_layout(r, rs_mesh_group(mesh, "columns"), "012 345");
    require_layout(r, rs_mesh_group(mesh, "columns,rows"), "012345");
    REQUIRE(r, rs_mesh_ndim(mesh) == 2 && rs_mesh_axis(mesh, 1) == rs_mesh_group(mesh, "columns"));
}

Test(groups, a_mesh_is_row_major)
{
    run_ranks(6, from_a_mesh, NULL);
}

static void megatron_grids(rs_rank *r, void *arg)
{
    const char *singles = "0 1 2 3 4 5 6 7", *names[] = {"tp", "dp", "pp", "pp,tp"};
    const struct {
        int tp, pp;
        const char *layouts[4];
    } grids[] = {
        {4, 1, {"0123 4567", "04 15 26 37", singles, "0123 4567"}},
        {2, 2, {"01 23 45 67", "02 13 46 57", "04 15 26 37", "0145 2367"}},
        {8, 1, {"01234567", singles, singles, "01234567"}},
    };
    for (int i = 0; i < RSI_COUNT(grids); i++) {
        rs_mesh *mesh = rs_mesh_megatron(rs_world_group(r), grids[i].tp, grids[i].pp);
        for (int j = 0; j < RSI_COUNT(names); j++)
            require_layout(r, rs_mesh_group(mesh, names[j]), grids[i].layouts[j]);
    }
}

Test(groups, megatrons_grid_varies_tp_fastest_then_dp_then_pp)
{
    run_ranks(8, megatron_grids, NULL);
}

static void refused(rs_rank *r, const void *made, const char *text)
{
    REQUIRE(r, made == NULL);
    rs_expect_error(r, text);
}

static void bad_groups(rs_rank *r, void *arg)
{
    rs_group *world = rs_world_group(r);
    refused(r, rs_group_new(r, "g", (int[]){0, 1, 0}, 3), "group g: rank 0 is listed twice");
    refused(r, rs_group_new(r, "g", (int[]){0, 4}, 2), "rank 4 is outside the world of 4");
    refused(r, rs_group_new(r, "g", (int[]){rs_rank_index(r) ^ 1}, 1), "is not in the list");
    refused(r, rs_group_new(r, "g", NULL, 2), "is not in the list");
    refused(r, rs_group_split(world, "", 0, 0), "a group needs a name");
    rs_batch_begin(r);
    refused(r, rs_group_split(world, "g", 0, 0), "inside a batch");
    rs_batch_end(r);

    refused(r, rs_mesh_new(world, "a,b", (int[]){2, 1}), "a 2 x b 1 does not make 4 ranks");
    refused(r, rs_mesh_megatron(world, 3, 1), "pp 1 x tp 3 does not divide 4 ranks");
    refused(r, rs_mesh_megatron(world, 0, 1), "tp 0 does not divide");
    refused(r, rs_mesh_new(world, "a,a", (int[]){2, 2}), "a is named twice");
    refused(r, rs_mesh_new(world, "", (int[]){4}), "is not a list of 1 to 8 names");
    refused(r, rs_mesh_new(world, "a", NULL), "the sizes are NULL");
    rs_mesh *mesh = rs_mesh_megatron(world, 2, 1);
    refused(r, rs_mesh_group(mesh, "ep"), "no dimension is named ep");
    refused(r, rs_mesh_axis(mesh, 3), "dimension 3 is not in 0..2");
}

Test(groups, a_bad_list_or_mesh_is_an_error_with_a_message)
{
    run_ranks(4, bad_groups, NULL);
}
