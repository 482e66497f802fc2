/* An optimizer of one's own, and reading and setting an optimizer's state. */
#include "grid.h"

SUITE(own_optim);

static void momentum_sgd(rs_optim *optim, int index, rs_tensor *param, rs_tensor *grad, void *arg)
{
    rs_tensor *velocity = rs_optim_state(optim, index, 0);
    rs_add_(rs_mul_scalar_(velocity, rs_optim_get(optim, RS_MOMENTUM)), grad, 1);
    rs_add_(param, velocity, -rs_optim_get(optim, RS_LR));
}

RANK_TEST(own_optim, it_steps_like_a_built_in_one_and_its_state_is_the_optimizers_memory, 1)
{
    rs_module *models[] = {rs_nn_linear(r, "a", 3, 2), rs_nn_linear(r, "a", 3, 2)};
    rs_optim *optims[] = {rs_optim_new(models[0], 0.1, 1, momentum_sgd, NULL),
                          rs_sgd(models[1], 0.1)};
    for (int i = 0; i < 2; i++) {
        rs_optim_set(optims[i], RS_MOMENTUM, 0.9);
        for (int step = 0; step < 3; step++) {
            rs_tensor *y = rs_forward(models[i], rs_randn(r, "x", RS_SHAPE(4, 3)));
            rs_backward(rs_dot(y, y));
            rs_optim_step(optims[i]);
            rs_zero_grad(optims[i]);
        }
        CHECK(rs_memory_live(r, RS_MEMORY_OPTIMIZER) == (i + 1L) * 8 * 4 &&
              rs_optim_steps(optims[i], 1) == 3);
    }
    check_close(r, "weight", rs_param_at(models[0], 0), rs_param_at(models[1], 0), 0);
    REFUSED(rs_optim_state(optims[0], 0, 1), "has no state 1");
    REFUSED(rs_optim_new(models[0], 0.1, 5, momentum_sgd, NULL), "0 to 4 states");
    REFUSED(rs_optim_get(optims[1], RS_EPS), "SGD has no eps");
    REFUSED(rs_optim_set_steps(optims[0], 0, -1), "not from 0");
    REFUSED(rs_optim_set_master(optims[0], 0, VECTOR(1)), "a.weight is [2, 3] here");
}

RANK_TEST(own_optim, masters_come_back_as_they_were_set_even_at_ties, 1)
{
    const unsigned reuse = RS_GRID_REUSE_FP32_PARAM,
                   flags[] = {0, reuse, reuse | RS_GRID_DETERMINISTIC};
    for (int i = 0; i < COUNT(flags); i++) {
        rs_module *model = matrix_new(r, 1, 3);
        rs_optim *optim = dp_adamw(r, model, flags[i], 0);
        rs_optim_set_master(optim, 0, VECTOR(257, 259, 1 + 0x1p-23));
        for (int twice = 0; twice < 2; twice++)
            CHECK_VALUES(rs_optim_master(optim, 0), 257, 259, 1 + 0x1p-23);
        CHECK_VALUES(rs_param_at(model, 0), flags[i] == reuse ? 258 : 256, 260, 1);
    }
}
