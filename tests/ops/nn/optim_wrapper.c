/* Accumulation, clipping, autocast and loss scaling. */
#include "nets.h"

SUITE(optim_wrapper);

static rs_tensor *dot_forward(rs_module *self, rs_tensor *x)
{
    return rs_dot(rs_param_at(self, 0), x);
}

/* Two weights that start at 0, and whose gradient is the input. */
static rs_module *two_weights(rs_rank *r)
{
    rs_module *net = rs_module_new(r, "", dot_forward, NULL, 0);
    rs_add_param(net, "w", VECTOR(0, 0));
    return net;
}

static rs_update_outcome feed(rs_optim_wrapper *wrapper, rs_module *net, rs_tensor *x)
{
    rs_wrapper_begin(wrapper, net);
    rs_tensor *loss = rs_forward(net, x);
    rs_wrapper_end(wrapper, net);
    rs_update_params(wrapper, loss);
    return rs_wrapper_outcome(wrapper);
}

RANK_TEST(optim_wrapper, the_last_window_is_divided_by_its_own_length, 1)
{
    rs_module *net = two_weights(r);
    rs_optim_wrapper *wrapper = rs_optim_wrapper_new(rs_sgd(net, 1), 4, 10);
    for (int call = 1; call <= 10; call++) {
        bool updates = call % 4 == 0 || call == 10;
        CHECK(feed(wrapper, net, VECTOR(1, call)) == (updates ? RS_UPDATED : RS_ACCUMULATED));
        CHECK(rs_has_grad(rs_param_at(net, 0)) == !updates);
    }
    CHECK_VALUES(rs_param_at(net, 0), -3, -(2.5 + 6.5 + 9.5));
    REFUSED(feed(wrapper, net, VECTOR(1, 1)), "more losses than its total");
}

RANK_TEST(optim_wrapper, without_a_total_a_partial_window_is_never_applied, 1)
{
    rs_module *net = two_weights(r);
    rs_optim_wrapper *wrapper = rs_optim_wrapper_new(rs_sgd(net, 1), 4, 0);
    for (int call = 1; call <= 6; call++)
        feed(wrapper, net, VECTOR(1, call));
    CHECK_VALUES(rs_param_at(net, 0), -1, -2.5);
    CHECK_VALUES(rs_grad(rs_param_at(net, 0)), 0.5, 2.75);
}

RANK_TEST(optim_wrapper, clipping_by_value_follows_averaging_and_unscaling, 2)
{
    rs_module *net = wrap(two_weights(r), r, DDP, 0, 1);
    rs_optim_wrapper *wrapper = rs_optim_wrapper_new(rs_sgd(net, 1), 1, 0);
    rs_wrapper_clip_value(wrapper, 2);
    rs_wrapper_scale_loss(wrapper, 1024, 0);
    feed(wrapper, net, rs_rank_index(r) ? VECTOR(-9, -4) : VECTOR(11, -3));
    CHECK_VALUES(rs_param_at(net, 0), -1, 2);
}

RANK_TEST(optim_wrapper, clipping_by_norm_only_shrinks_and_reports_the_former_norm, 1)
{
    rs_module *net = two_weights(r);
    rs_optim_wrapper *wrapper = rs_optim_wrapper_new(rs_sgd(net, 1), 1, 0);
    rs_wrapper_clip_norm(wrapper, 10);
    feed(wrapper, net, VECTOR(3, 4));
    CHECK_VALUES(rs_param_at(net, 0), -3, -4);
    feed(wrapper, net, VECTOR(0, 20));
    CHECK(rs_wrapper_grad_norm(wrapper) == 20);
    check_close(r, "w", rs_param_at(net, 0), VECTOR(-3, -4 - 200 / (20 + 1e-6)), 1e-15);
}

static void count_call(void *calls)
{
    ++*(int *)calls;
}

/* Under FSDP the bad element is in one shard, and not that of the rank that made it. */
RANK_TEST(optim_wrapper, an_overflow_on_one_rank_skips_the_update_on_all, 4)
{
    for (wrapper_kind kind = DDP; kind < WRAPPER_KINDS; kind++) {
        rs_module *net = wrap(rs_sequential(r, RS_MODULES(two_weights(r))), r, kind, 0, 2);
        rs_optim *optim = rs_sgd(net, 1);
        rs_optim_set(optim, RS_MOMENTUM, 0.5);
        rs_optim_wrapper *wrapper = rs_optim_wrapper_new(optim, 2, 0);
        int steps = 0;
        rs_wrapper_before_step(wrapper, count_call, &steps);
        rs_wrapper_scale_loss(wrapper, 64, 2);
        const struct {
            double bad, scale;
        } windows[] = {{0, 64}, {INFINITY, 32}, {0, 32}, {0, 64}, {NAN, 32}, {0, 32}};
        for (int i = 0; i < COUNT(windows); i++) {
            CHECK(feed(wrapper, net, VECTOR(1 + (rs_rank_index(r) == 3 ? windows[i].bad : 0), 2)) ==
                  RS_ACCUMULATED);
            CHECK(feed(wrapper, net, VECTOR(1, 2)) ==
                  (windows[i].bad == 0 ? RS_UPDATED : RS_SKIPPED));
            CHECK(rs_wrapper_loss_scale(wrapper) == windows[i].scale);
        }
        CHECK(steps == 4);
        CHECK_VALUES(rs_forward(net, VECTOR(1, 1)), -3 * (1 + 1.5 + 1.75 + 1.875));
    }
}

RANK_TEST(optim_wrapper, a_pinned_scale_still_skips_and_no_scale_outgrows_f32, 1)
{
    rs_module *net = two_weights(r);
    rs_optim_wrapper *wrapper = rs_optim_wrapper_new(rs_sgd(net, 1), 1, 0);
    rs_wrapper_scale_loss(wrapper, 8, 0);
    CHECK(feed(wrapper, net, VECTOR(INFINITY, 1)) == RS_SKIPPED);
    CHECK(feed(wrapper, net, VECTOR(1, 1)) == RS_UPDATED && rs_wrapper_loss_scale(wrapper) == 8);
    rs_wrapper_scale_loss(wrapper, 0x1p126, 1);
    for (int i = 0; i < 3; i++)
        feed(wrapper, net, VECTOR(1, 1));
    CHECK(rs_wrapper_loss_scale(wrapper) == 0x1p127);
}

RANK_TEST(optim_wrapper, scaling_saves_a_gradient_that_f16_would_flush_to_zero, 1)
{
    for (int scaled = 0; scaled < 2; scaled++) {
        rs_module *net = rs_nn_linear(r, "a", 1, 1);
        rs_tensor *bias = rs_fill_(rs_param_at(net, 1), 0), *x = rs_full(r, RS_F32, RS_SHAPE(1), 1);
        rs_optim_wrapper *wrapper = rs_optim_wrapper_new(rs_sgd(net, 1), 1, 0);
        rs_wrapper_autocast(wrapper, RS_F16);
        if (scaled)
            rs_wrapper_scale_loss(wrapper, 65536, 0);
        rs_wrapper_begin(wrapper, net);
        rs_tensor *y = rs_forward(net, x);
        rs_wrapper_end(wrapper, net);
        CHECK(rs_dtype_of(y) == RS_F16 && rs_dtype_of(rs_forward(net, x)) == RS_F32);
        rs_update_params(wrapper, rs_mul_scalar(rs_cast(y, RS_F32), 0x1p-30));
        CHECK(rs_item(bias) == (scaled ? -0x1p-30 : 0));
    }
}

RANK_TEST(optim_wrapper, bad_settings_are_refused, 1)
{
    rs_module *net = two_weights(r);
    rs_optim *optim = rs_sgd(net, 1);
    REFUSED(rs_optim_wrapper_new(optim, 0, 0), "1 loss or more");
    REFUSED(rs_optim_wrapper_new(optim, 1, -1), "total of 0 or more");
    rs_optim_wrapper *wrapper = rs_optim_wrapper_new(optim, 1, 0);
    REFUSED(rs_wrapper_clip_norm(wrapper, -1), "norm to clip to");
    REFUSED(rs_clip_grad_norm(net, -1), "norm to clip to");
    REFUSED(rs_wrapper_clip_value(wrapper, NAN), "value to clip to");
    REFUSED(rs_wrapper_autocast(wrapper, RS_I32), "float type");
    REFUSED(rs_wrapper_scale_loss(wrapper, 0, 1), "positive");
    REFUSED(rs_update_params(wrapper, NULL), "the loss is NULL");
    rs_set_default_dtype(r, RS_F16);
    wrapper = rs_optim_wrapper_new(rs_sgd(rs_nn_linear(r, "a", 1, 1), 1), 1, 0);
    REFUSED(rs_wrapper_scale_loss(wrapper, 8, 1), "f16 gradients");
}
