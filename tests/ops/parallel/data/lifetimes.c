/* Modules and optimizers that outlive the scope which made or wrapped them, or do not. */
#include "nets.h"

SUITE(kept);

enum { WIDTH = 3, GRID = WRAPPER_KINDS };

typedef struct {
    rs_module *model;
    rs_optim *optim;
} trainer;

static trainer trainer_for(rs_rank *r, rs_module *model, int kind)
{
    if (kind != GRID) {
        model = wrap(model, r, (wrapper_kind)kind, 0, 2);
        return (trainer){model, rs_adam(model, 0.1)};
    }
    rs_mesh *mesh = rs_mesh_megatron(rs_world_group(r), 1, 1);
    return (trainer){model, rs_grid_adamw(&model, 1, mesh, 0.1, RS_GRID_DISTRIBUTED, 0)};
}

static void train(rs_rank *r, trainer t)
{
    for (int step = 0; step < 2; step++) {
        rs_scope_begin(r);
        rs_zero_grad(t.optim);
        rs_backward(loss_of(t.model, own_batch(r, step, WIDTH)));
        rs_optim_step(t.optim);
        rs_scope_end(r, NULL);
    }
}

RANK_TEST(kept, an_optimizer_keeps_its_model_under_every_wrapper_and_nothing_else, 4)
{
    for (int kind = 0; kind <= GRID; kind++) {
        trainer early = trainer_for(r, chain(r, 2, WIDTH), kind);
        int64_t activations = rs_memory_live(r, RS_MEMORY_ACTIVATIONS);
        rs_scope_begin(r);
        rs_module *model = chain(r, 2, WIDTH);
        rs_scope_begin(r);
        trainer late = trainer_for(r, model, kind);
        normal(r, "unrelated", RS_SHAPE(100));
        CHECK(rs_keep_optim(late.optim) == late.optim);
        rs_scope_end(r, NULL);
        rs_scope_end(r, NULL);
        CHECK(rs_memory_live(r, RS_MEMORY_ACTIVATIONS) == activations);
        train(r, early);
        train(r, late);
        check_same_outputs(r, late.model, early.model, WIDTH);
    }
}

RANK_TEST(kept, a_wrapping_lasts_as_long_as_its_module, 4)
{
    for (int kind = 0; kind < WRAPPER_KINDS; kind++) {
        trainer early = trainer_for(r, chain(r, 2, WIDTH), kind);
        rs_scope_begin(r);
        rs_module *model = chain(r, 2, WIDTH);
        rs_scope_begin(r);
        model = wrap(model, r, (wrapper_kind)kind, 0, 2);
        rs_scope_end(r, NULL);
        train(r, early);
        train(r, (trainer){model, rs_adam(model, 0.1)});
        check_same_outputs(r, model, early.model, WIDTH);
        rs_scope_end(r, NULL);
    }
}

RANK_TEST(kept, a_module_keeps_what_it_uses, 1)
{
    rs_module *outer = rs_module_new(r, "outer", NULL, NULL, 0);
    rs_scope_begin(r);
    rs_add_param(outer, "w", VECTOR(1, 2));
    rs_add_child(outer, rs_nn_linear(r, "inner", 2, 2));
    rs_module *ema = rs_keep_module(rs_ema(rs_nn_layer_norm(r, "norm", 2), 0.5, 1));
    rs_fp8 *fp8 = rs_fp8_new(r, RS_FP8_E4M3, RS_FP8_CURRENT, NULL);
    rs_module *fc = rs_keep_module(rs_nn_row_linear_with(r, "fc", 2, 2, rs_world_group(r), 0, fp8));
    rs_scope_end(r, NULL);

    CHECK_VALUES(rs_param_named(outer, "outer.w"), 1, 2);
    CHECK(rs_forward(rs_child_at(outer, 0), rs_full(r, RS_F32, RS_SHAPE(2), 1)));
    rs_ema_update(ema);
    CHECK_VALUES(rs_param_at(ema, 0), 1, 1);
    CHECK(rs_forward(fc, rs_full(r, RS_F32, RS_SHAPE(1, 2), 1)));
}

RANK_TEST(kept, a_graph_or_a_parameter_that_outlives_its_wrapping_is_refused, 4)
{
    for (int kind = 0; kind < WRAPPER_KINDS; kind++) {
        rs_scope_begin(r);
        rs_module *inner = chain(r, 2, WIDTH), *model = wrap(inner, r, (wrapper_kind)kind, 0, 2);
        rs_tensor *weight = rs_keep(rs_param_at(inner, 0));
        rs_tensor *loss = rs_scope_end(r, loss_of(model, own_batch(r, 0, WIDTH)));
        REFUSED(rs_backward(loss), "backward: the module ");
        REFUSED(rs_backward_with(weight, normal(r, "dy", rs_shape_of(weight))), "was freed");
    }
    rs_scope_begin(r);
    rs_module *conv = rs_nn_depth_parallel_conv(r, "conv", 1, 1, RS_SHAPE(1), RS_SHAPE(1),
                                                RS_SHAPE(0), RS_SHAPE(1), rs_world_group(r), false);
    rs_tensor *y = rs_scope_end(r, rs_forward(conv, normal(r, "x", RS_SHAPE(1, 1, 4, 1, 1))));
    REFUSED(rs_backward(rs_sum(y)), "backward: the module \"conv\" was freed");
}

RANK_TEST(kept, a_model_that_outlives_its_grid_optimizer_is_refused, 2)
{
    rs_module *model = chain(r, 1, WIDTH);
    rs_scope_begin(r);
    trainer_for(r, model, GRID);
    rs_scope_end(r, NULL);
    REFUSED(rs_forward(model, own_batch(r, 0, WIDTH)), "forward: the optimizer ");
    REFUSED(rs_backward(rs_sum(rs_param_at(model, 0))), "backward: the optimizer ");
}
