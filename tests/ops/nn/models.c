/* Named losses, the three steps, and the moving average. */
#include "nets.h"

SUITE(models);

static rs_dict *only(rs_rank *r, const char *name, rs_tensor *x)
{
    return rs_dict_put(rs_dict_new(r), name, x);
}

static rs_dict *sgd_for(rs_rank *r, rs_module *model)
{
    return rs_dict_put_wrapper(rs_dict_new(r), "sgd",
                               rs_optim_wrapper_new(rs_sgd(model, 0.1), 1, 0));
}

RANK_TEST(models, the_total_adds_the_means_of_entries_named_as_losses, 1)
{
    rs_dict *losses = rs_dict_put(only(r, "accuracy", VECTOR(8, 10)), "aux_loss_b", VECTOR(1, 3));
    rs_dict *log = rs_parse_losses(rs_dict_put(losses, "loss", VECTOR(1)));
    const char *const names[] = {"loss", "accuracy", "aux_loss_b"};
    const double means[] = {3, 9, 2};
    for (int i = 0; log && i < 3; i++)
        CHECK(strcmp(rs_dict_name_at(log, i), names[i]) == 0 &&
              rs_item(rs_dict_get(log, names[i])) == means[i]);
    CHECK(!rs_dict_name_at(log, 3));
    REFUSED(rs_parse_losses(only(r, "accuracy", VECTOR(1))), "no name contains \"loss\"");
    REFUSED(rs_dict_get(log, "lose"), "no tensor is named \"lose\"");
    REFUSED(rs_dict_get_wrapper(log, "loss"), "no optimizer is named \"loss\"");
}

static rs_dict *double_in_training(rs_module *self, rs_dict *data, bool training)
{
    rs_tensor *x = rs_dict_get(data, "x");
    return only(rs_rank_of(x), "x", rs_mul_scalar(x, training ? 2 : 1));
}

static rs_dict *two_losses(rs_module *self, rs_dict *data, rs_model_mode mode)
{
    rs_tensor *x = rs_dict_get(data, "x"), *hidden = rs_forward(rs_child_at(self, 0), x);
    rs_tensor *y = rs_forward(rs_child_at(self, 1), hidden);
    if (mode == RS_MODE_PREDICT)
        return only(rs_rank_of(x), "y", y);
    rs_dict *losses = rs_dict_put(only(rs_rank_of(x), "loss_y", rs_mul(y, y)), "size", rs_abs(y));
    return rs_dict_put(losses, "loss_hidden", rs_abs(hidden));
}

static rs_module *two_layers(rs_rank *r)
{
    rs_module *model = rs_model_new(r, two_losses, double_in_training, NULL, 0);
    rs_add_child(model, layer(r, "a", 2));
    rs_add_child(model, rs_nn_linear(r, "b", 2, 2));
    return model;
}

RANK_TEST(models, the_steps_do_under_every_wrapper_what_a_written_out_loop_does, 4)
{
    for (wrapper_kind kind = DDP; kind < WRAPPER_KINDS; kind++) {
        rs_module *model = wrap(two_layers(r), r, kind, 0, 2), *a = layer(r, "a", 2);
        rs_module *plain = rs_sequential(r, RS_MODULES(a, layer(r, "b", 2)));
        rs_tensor *x = rs_mul_scalar(joined_batch(r, 0, 2), 2), *y = rs_forward(plain, x);
        rs_backward(rs_add(rs_mean(rs_mul(y, y)), rs_mean(rs_abs(rs_forward(a, x)))));
        rs_optim_step(rs_sgd(plain, 0.1));

        rs_set_training(model, false);
        rs_dict *data = only(r, "x", own_batch(r, 0, 2));
        rs_dict *log = rs_train_step(model, data, sgd_for(r, model));
        check_close(r, "size", rs_dict_get(log, "size"),
                    rs_mean(rs_abs(rs_slice(y, 0, rs_rank_index(r), 1))), F64_TOLERANCE);
        CHECK(!rs_is_training(model) && !rs_is_training(rs_child_at(model, 0)));
        rs_tensor *expected = rs_forward(plain, own_batch(r, 0, 2));
        check_close(r, "val", rs_dict_get(rs_val_step(model, data), "y"), expected, F64_TOLERANCE);
        check_close(r, "test", rs_dict_get(rs_test_step(model, data), "y"), expected,
                    F64_TOLERANCE);
    }
}

static rs_dict *echo_step(rs_module *self, rs_dict *data, rs_dict *optimizers)
{
    return data;
}

RANK_TEST(models, a_train_step_that_would_go_around_the_wrapper_is_refused, 2)
{
    rs_dict *data = only(r, "x", own_batch(r, 0, 2));
    for (wrapper_kind kind = DDP; kind < WRAPPER_KINDS; kind++) {
        rs_module *model = wrap(two_layers(r), r, kind, 0, 2);
        rs_model_set_step(model, RS_TRAIN_STEP, echo_step);
        rs_model_set_step(model, RS_TEST_STEP, echo_step);
        CHECK(rs_test_step(model, data) == data && rs_val_step(model, data) != data);
        if (kind == SEPARATE)
            CHECK(rs_train_step(model, data, NULL) == data);
        else
            REFUSED(rs_train_step(model, data, NULL), "nothing would be averaged");
    }
}

static rs_dict *echo_forward(rs_module *self, rs_dict *data, rs_model_mode mode)
{
    return data;
}

RANK_TEST(models, a_step_leaves_the_dict_that_forward_returned_alone, 1)
{
    rs_module *model = rs_model_new(r, echo_forward, NULL, NULL, 0);
    rs_tensor *x = rs_add_param(model, "x", VECTOR(1));
    rs_dict *data = only(r, "x", x);
    rs_val_step(wrap(model, r, DDP, 0, 1), data);
    CHECK(rs_dict_get(data, "x") == x);
}

RANK_TEST(models, steps_refuse_what_they_cannot_run, 1)
{
    rs_module *model = two_layers(r);
    rs_dict *data = only(r, "x", own_batch(r, 0, 2));
    REFUSED(rs_val_step(chain(r, 1, 2), data), "not from rs_model_new");
    REFUSED(rs_train_step(model, data, rs_dict_new(r)), "one optimizer");
    REFUSED(rs_val_step(rs_model_new(r, echo_forward, NULL, NULL, 0), NULL), "needs data");
    REFUSED(rs_model_set_step(model, (rs_step_kind)3, echo_step), "not a kind of step");
}

RANK_TEST(models, the_average_copies_first_and_then_moves_at_each_interval, 1)
{
    rs_module *source = layer(r, "a", 1), *ema = rs_ema(source, 0.25, 2);
    rs_tensor *mean = rs_param_named(ema, "ema.a.weight");
    const double expected[] = {16, 16, 24, 24, 38};
    for (int call = 0; call < COUNT(expected); call++) {
        rs_fill_(rs_param_at(source, 0), 16 * (call + 1));
        rs_ema_update(ema);
        CHECK_VALUES(mean, expected[call]);
    }
    REFUSED(rs_backward(mean), "requires a gradient");
    REFUSED(rs_forward(ema, mean), "holds only parameters");
    REFUSED(rs_ema_update(source), "not from rs_ema");
    REFUSED(rs_ema(source, 1, 1), "momentum");
    REFUSED(rs_ema(source, 0.5, 0), "interval");
}
