/* The grid optimizer: its layout, its traffic, its norm and its refusals. */
#include "grid.h"

SUITE(optimizer);

enum {
    SHARDED = RS_GRID_DISTRIBUTED,
    EARLY_REDUCE = RS_GRID_OVERLAP_GRAD_REDUCE,
    LATE_GATHER = RS_GRID_OVERLAP_PARAM_GATHER,
};

/* In f32; backward meets 10 + 100 and then 10 + 30 elements. */
static rs_module *mlp_new(rs_rank *r)
{
    return rs_sequential(r, RS_MODULES(rs_nn_linear(r, "a", 3, 10), rs_nn_linear(r, "b", 10, 10)));
}

static void run_batch(rs_rank *r, rs_module *model)
{
    rs_backward(
        rs_sum(rs_forward(model, rs_full(r, RS_F32, RS_SHAPE(2, 3), rs_rank_index(r) + 1))));
}

RANK_TEST(optimizer, zero_grad_shows_in_any_order_and_at_a_kept_address, 1)
{
    rs_module *model = mlp_new(r);
    rs_optim *optim = dp_adamw(r, model, 0, 0);
    for (int first = 0; first < 4; first++) {
        run_batch(r, model);
        rs_zero_grad(optim);
        for (int i = 0; i < 4; i++)
            CHECK(rs_item(rs_sum(rs_abs(rs_grad(rs_param_at(model, (first + i) % 4))))) == 0);
    }
    run_batch(r, model);
    const float *kept = rs_data(rs_grad(rs_param_at(model, 3)));
    CHECK(kept[9] == 2);
    rs_zero_grad(optim);
    CHECK(kept[9] == 0);
}

/* Marks the ends of a backward without sync, one with it, the step, and the next forward. */
static void one_step(rs_rank *r, void *arg)
{
    rs_module *model = mlp_new(r);
    rs_optim *optim = dp_adamw(r, model, *(unsigned *)arg, 110);
    for (int sync = 0; sync < 2; sync++) {
        rs_set_grad_sync(model, sync);
        run_batch(r, model);
        mark(r);
    }
    rs_optim_step(optim);
    mark(r);
    rs_forward(model, rs_randn(r, "x", RS_SHAPE(2, 3)));
    mark(r);
    rs_grid_sync(optim);
}

Test(optimizer, buckets_are_padded_and_travel_as_the_flags_say)
{
    assert_calls(2, one_step, &(unsigned){0}, WITH_BYTES, "| | all_reduce:600 | |");
    assert_calls(2, one_step, &(unsigned){EARLY_REDUCE}, WITH_BYTES,
                 "| | all_reduce~:440 all_reduce~:160 | |");
    /* Parameters start at 0, 64, 192 and 256; the end, 286, is padded to 384 or, for dp 5, 640. */
    assert_calls(2, one_step, &(unsigned){SHARDED}, WITH_BYTES,
                 "| | reduce_scatter:1536 all_reduce:8 all_gather:1536 | |");
    assert_calls(5, one_step, &(unsigned){SHARDED}, WITH_BYTES,
                 "| | reduce_scatter:2560 all_reduce:8 all_gather:2560 | |");
    assert_calls(2, one_step, &(unsigned){SHARDED | EARLY_REDUCE | LATE_GATHER}, WITH_BYTES,
                 "| | reduce_scatter~:1024 reduce_scatter~:512 all_reduce:8 | all_gather~:512 "
                 "all_gather~:1024 |");
}

RANK_TEST(optimizer, a_reduction_is_in_flight_after_backward_and_a_skipped_step_drops_it, 2)
{
    rs_module *model = mlp_new(r);
    rs_optim *optim = dp_adamw(r, model, EARLY_REDUCE, 0);
    rs_tensor *bias = rs_param_named(model, "b.bias");
    run_batch(r, model);
    rs_zero_grad(optim);
    run_batch(r, model);
    rs_optim_step(optim);
    CHECK(rs_at(rs_grad(bias), 0) == 2);
}

FAILING_TEST(optimizer, a_gradient_cannot_be_read_while_it_is_reduced, 2, RS_ERR_RACE, "")
{
    rs_module *model = mlp_new(r);
    dp_adamw(r, model, EARLY_REDUCE, 0);
    run_batch(r, model);
    rs_data(rs_grad(rs_param_at(model, 0)));
}

static double distance(rs_module *a, rs_module *b)
{
    double total = 0;
    for (int i = 0; i < rs_param_count(a); i++)
        total += rs_item(rs_mse_loss(rs_param_at(a, i), rs_param_at(b, i)));
    return total;
}

RANK_TEST(optimizer, other_shards_are_stale_until_a_forced_sync_even_amid_a_gather, 2)
{
    rs_module *eager = mlp_new(r), *lazy = mlp_new(r);
    rs_optim *optims[] = {dp_adamw(r, eager, SHARDED, 0),
                          dp_adamw(r, lazy, SHARDED | EARLY_REDUCE | LATE_GATHER, 110)};
    for (int amid = 0; amid < 2; amid++) {
        for (int i = 0; i < 2; i++) {
            rs_zero_grad(optims[i]);
            run_batch(r, i ? lazy : eager);
            rs_optim_step(optims[i]);
        }
        CHECK(distance(eager, lazy) > 0);
        if (amid) /* this starts the gather of the second layer */
            rs_forward(rs_child_at(lazy, 0), rs_randn(r, "x", RS_SHAPE(2, 3)));
        rs_grid_sync(optims[1]);
        CHECK(distance(eager, lazy) == 0);
    }
}

static void norm_of_each_kind(rs_rank *r, void *arg)
{
    rs_mesh *grid = rs_mesh_megatron(rs_world_group(r), 2, 2);
    rs_module *stage = rs_module_new(r, "", NULL, NULL, 0);
    const char *names[] = {"sharded", "replicated", "partial", "tied"};
    for (int i = 0; i < 4; i++) {
        rs_tensor *value = rs_full(r, RS_F64, RS_SHAPE(100), 0);
        rs_add_param(stage, names[i], i ? value : rs_as_shard(value, rs_mesh_group(grid, "tp"), 0));
    }
    rs_grid_mark_partial(rs_param_named(stage, "partial"));
    rs_grid_mark_tied(rs_param_named(stage, "tied"), rs_mesh_group(grid, "pp"));
    rs_optim *optim = rs_grid_adamw(&stage, 1, grid, 0.1, *(unsigned *)arg, 0);
    rs_grid_set_clip(optim, 5);
    for (int i = 0; i < 4; i++) /* 0 and 2 average to 1 */
        rs_backward_with(
            rs_param_at(stage, i),
            rs_full(r, RS_F64, RS_SHAPE(100), 2 * rs_group_index(rs_mesh_group(grid, "dp"))));
    rs_optim_step(optim);

    double norm = sqrt(2 * (200 + 100 + 100 * 4) + 100 * 4);
    CHECK(rs_grid_grad_norm(optim) == norm);
    for (int i = 0; i < rs_param_count(rs_optim_params(optim)); i++) {
        const char *name = rs_name_of(rs_param_at(rs_optim_params(optim), i));
        double summed = strcmp(name, "partial") == 0 || strcmp(name, "tied") == 0 ? 2 : 1;
        CHECK(fabs(rs_at(rs_optim_state(optim, i, 0), 0) - 0.1 * summed * 5 / (norm + 1e-6)) <
              1e-16);
    }
}

Test(optimizer, the_norm_counts_each_element_once_and_clipping_reaches_every_copy)
{
    run_ranks(8, norm_of_each_kind, &(unsigned){0});
    run_ranks(8, norm_of_each_kind, &(unsigned){SHARDED});
}

RANK_TEST(optimizer, only_trainable_matrices_decay, 1)
{
    rs_module *model = rs_module_new(r, "", NULL, NULL, 0);
    rs_tensor *frozen = rs_add_param(model, "frozen", rs_full(r, RS_BF16, RS_SHAPE(1, 1), 1));
    rs_freeze(model);
    rs_tensor *matrix = rs_add_param(model, "matrix", rs_full(r, RS_F64, RS_SHAPE(1, 1), 1));
    rs_tensor *vector = rs_add_param(model, "vector", rs_full(r, RS_F64, RS_SHAPE(1), 1));
    rs_optim_step(dp_adamw(r, model, 0, 0));
    CHECK(rs_item(matrix) == 1 - 0.01 * 0.01 && rs_item(vector) == 1 && rs_item(frozen) == 1);
}

FAILING_TEST(optimizer, a_gradient_that_is_not_finite_fails_the_step, 2, RS_ERR_CHECK,
             "NaN or infinite")
{
    rs_module *model = matrix_new(r, 1, 1);
    rs_optim *optim = dp_adamw(r, model, SHARDED, 0);
    rs_backward_with(rs_param_at(model, 0),
                     rs_full(r, RS_BF16, RS_SHAPE(1, 1), rs_rank_index(r) ? INFINITY : 1));
    rs_optim_step(optim);
}

RANK_TEST(optimizer, misuse_is_refused, 1)
{
    rs_module *model = mlp_new(r);
    REFUSED(rs_grid_adamw(&model, 1, NULL, 0.1, 0, 0), "this rank's group or grid");
    REFUSED(dp_adamw(r, NULL, 0, 0), "chunk 0 is NULL");
    REFUSED(dp_adamw(r, model, 1 << 9, 0), "known flags");
    REFUSED(dp_adamw(r, model, 0, -1), "bucket size");
    REFUSED(dp_adamw(r, model, LATE_GATHER, 0), "only the distributed optimizer");
    REFUSED(dp_adamw(r, model, RS_GRID_REUSE_FP32_PARAM, 0),
            "a.weight is f32 but needs to be bf16");
    REFUSED(rs_grid_sync(rs_sgd(model, 0.1)), "not from rs_grid_adamw");
    REFUSED(rs_grid_mark_partial(VECTOR(1)), "needs a parameter");

    rs_optim *optim = dp_adamw(r, model, EARLY_REDUCE, 0);
    REFUSED(dp_adamw(r, model, 0, 0), "another optimizer already");
    REFUSED(rs_grid_mark_tied(rs_param_at(model, 0), rs_world_group(r)), "no optimizer yet");
    REFUSED(rs_grid_set_clip(optim, NAN), "must be 0 or more");
    run_batch(r, rs_child_at(model, 0));
    REFUSED(rs_optim_step(optim),
            "2 of the 4 parameters in the bucket of b.bias got no last gradient");
    rs_zero_grad(optim);
    run_batch(r, model);
    rs_optim_step(optim);
    REFUSED(rs_optim_step(optim), "used these gradients already");
    REFUSED(run_batch(r, model), "after its bucket was reduced");
}

RANK_TEST(optimizer, further_axes_are_averaged_over_like_dp, 8)
{
    rs_mesh *meshes[] = {rs_mesh_new(rs_world_group(r), "pp,dp,ep,cp,tp", (int[]){1, 2, 2, 2, 1}),
                         rs_mesh_megatron(rs_world_group(r), 1, 1)};
    for (unsigned flags = 0; flags <= SHARDED; flags++) {
        rs_module *models[] = {mlp_new(r), mlp_new(r)};
        double norms[2];
        for (int i = 0; i < 2; i++) {
            rs_optim *optim = rs_grid_adamw(&models[i], 1, meshes[i], 0.1, flags, 0);
            run_batch(r, models[i]);
            rs_optim_step(optim);
            norms[i] = rs_grid_grad_norm(optim);
        }
        CHECK(norms[0] == norms[1]);
        for (int i = 0; i < rs_param_count(models[0]); i++)
            check_close(r, "cp", rs_param_at(models[0], i), rs_param_at(models[1], i), 0);
    }
}

FAILING_TEST(optimizer, a_parameter_that_a_further_axis_cuts_is_refused, 2, RS_ERR_INVALID,
             "along dp,ep hold different parts of experts.bias")
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "pp,dp,ep,tp", (int[]){1, 1, 2, 1});
    rs_module *experts = rs_nn_column_linear(r, "experts", 2, 4, rs_mesh_group(mesh, "ep"));
    rs_grid_adamw(&experts, 1, mesh, 0.1, 0, 0);
}

/* Of the bucket's 384 elements, b's parameters lie in rank 0's half and a's in rank 1's. */
RANK_TEST(optimizer, its_params_are_only_the_shards_that_this_rank_updates, 2)
{
    rs_module *shards = rs_optim_params(dp_adamw(r, mlp_new(r), SHARDED, 0));
    CHECK(rs_param_count(shards) == 2);
    CHECK(strcmp(rs_name_of(rs_param_at(shards, 0)), rs_rank_index(r) ? "a.weight" : "b.weight") ==
          0);
}
