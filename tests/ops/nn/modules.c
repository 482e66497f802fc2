/* The module tree, and the optimizers that walk it. */
#include "in_ranks.h"

SUITE(modules);

RANK_TEST(modules, a_sequence_runs_its_children_and_lists_their_parameters, 1)
{
    rs_module *up = rs_nn_linear(r, "up", 16, 50), *down = rs_nn_linear(r, "down", 50, 2);
    rs_module *model = rs_sequential(r, RS_MODULES(up, rs_nn_gelu(r), down, rs_nn_relu(r)));
    CHECK(rs_child_count(model) == 4 && rs_child_at(model, 2) == down &&
          rs_param_count(model) == 4);
    CHECK(strcmp(rs_name_of(rs_param_at(model, 3)), "down.bias") == 0);

    rs_tensor *x = rs_randn(r, "x", RS_SHAPE(9, 16)), *weight = rs_param_named(model, "up.weight");
    rs_tensor *hidden = rs_gelu(rs_linear(x, weight, rs_param_at(up, 1)));
    check_close(r, "output", rs_forward(model, x), rs_relu(rs_forward(down, hidden)), 0);
    double largest = rs_item(rs_amax(rs_abs(weight)));
    CHECK(largest > 0.24 && largest <= 0.25); /* 1 / sqrt(16) */

    rs_set_training(model, false);
    CHECK(!rs_is_training(down));
}

static rs_tensor *scale_forward(rs_module *self, rs_tensor *x)
{
    return rs_mul_scalar(rs_mul(x, rs_param_at(self, 0)), *(double *)rs_module_state(self));
}

static rs_module *scale_by(rs_rank *r, const char *name, double factor)
{
    return rs_module_new(r, name, scale_forward, &factor, sizeof factor);
}

RANK_TEST(modules, a_tied_parameter_is_listed_and_updated_once, 1)
{
    rs_module *first = scale_by(r, "first", 1), *second = scale_by(r, "second", 2);
    rs_tensor *weight = rs_share_param(second, rs_add_param(first, "weight", VECTOR(3)));
    rs_module *model = rs_sequential(r, RS_MODULES(first, second, first));
    CHECK(rs_param_count(model) == 1);
    rs_backward(rs_forward(model, VECTOR(1))); /* 2 w^3 */
    rs_optim_step(rs_sgd(model, 0.5));
    CHECK_VALUES(weight, 3 - 0.5 * 54);
}

RANK_TEST(modules, frozen_and_unused_parameters_stay_as_they_are, 1)
{
    rs_module *frozen = scale_by(r, "frozen", 1), *trained = scale_by(r, "trained", 1);
    rs_tensor *fixed = rs_add_param(frozen, "weight", VECTOR(3));
    rs_tensor *moving = rs_add_param(trained, "weight", VECTOR(2));
    rs_tensor *unused = rs_add_param(trained, "unused", VECTOR(5));
    rs_module *model = rs_sequential(r, RS_MODULES(rs_freeze(frozen), trained));
    rs_backward(rs_forward(model, VECTOR(1)));
    rs_optim_step(rs_adamw(model, 0.5));
    CHECK(rs_item(fixed) == 3 && rs_item(unused) == 5 && rs_item(moving) < 2);
}

static rs_tensor *endless_forward(rs_module *self, rs_tensor *x)
{
    return rs_forward(self, x);
}

static rs_tensor *null_forward(rs_module *self, rs_tensor *x)
{
    return NULL;
}

RANK_TEST(modules, misuse_is_refused, 1)
{
    rs_module *holder = rs_module_new(r, "holder", NULL, NULL, 0);
    rs_tensor *x = VECTOR(1);
    REFUSED(rs_module_new(r, NULL, NULL, NULL, 0), "the name is NULL");
    REFUSED(rs_forward(holder, x), "has no forward function");
    REFUSED(rs_forward(NULL, x), "the module is NULL");
    REFUSED(rs_forward(rs_module_new(r, "m", endless_forward, NULL, 0), x), "nest more than");
    REFUSED(rs_forward(rs_module_new(r, "m", null_forward, NULL, 0), x), "returned NULL");
    REFUSED(rs_param_at(holder, 0), "has no parameter 0");
    REFUSED(rs_param_named(holder, "w"), "no parameter is named \"w\"");
    REFUSED(rs_add_param(holder, NULL, x), "add_param");
    REFUSED(rs_share_param(holder, x), "not a parameter");
    REFUSED(rs_add_child(holder, holder), "the module itself");
    REFUSED(rs_sgd(holder, -1), "lr is -1");
    REFUSED(rs_optim_set(rs_sgd(holder, 1), RS_BETA1, 0.5), "SGD has no beta1");
    REFUSED(rs_optim_set(rs_adam(holder, 1), RS_BETA2, 1), "from 0 to below 1");
    REFUSED(rs_optim_set(rs_adam(holder, 1), (rs_hyper)9, 1), "not a hyperparameter");
}

typedef struct {
    rs_optim *(*make)(rs_module *module, double lr);
    double hypers[RS_EPS + 1];
    bool defaults; /* the hyperparameters are the optimizer's own */
} recipe;

/* PyTorch's update of one element at step t. */
static double updated(const recipe *how, int t, double p, double g, double *m, double *v)
{
    const double *h = how->hypers, lr = h[RS_LR];
    if (how->make == rs_adamw)
        p *= 1 - lr * h[RS_WEIGHT_DECAY];
    else
        g += h[RS_WEIGHT_DECAY] * p;
    if (how->make == rs_sgd) {
        *m = h[RS_MOMENTUM] * *m + g;
        return p - lr * *m;
    }
    *m = h[RS_BETA1] * *m + (1 - h[RS_BETA1]) * g;
    *v = h[RS_BETA2] * *v + (1 - h[RS_BETA2]) * g * g;
    return p -
           lr * *m / (1 - pow(h[RS_BETA1], t)) / (sqrt(*v / (1 - pow(h[RS_BETA2], t))) + h[RS_EPS]);
}

static void check_optimizer(rs_rank *r, const recipe *how, rs_dtype dtype)
{
    enum { LENGTH = 4099, STEPS = 20 };
    rs_module *module = rs_module_new(r, "", NULL, NULL, 0);
    rs_tensor *expected = normal(r, "p", RS_SHAPE(LENGTH));
    rs_tensor *param = rs_add_param(module, "p", rs_cast(expected, dtype));
    rs_optim *optim = how->make(module, how->hypers[RS_LR]);
    for (rs_hyper hyper = RS_WEIGHT_DECAY; hyper <= RS_EPS && !how->defaults; hyper++)
        if (how->hypers[hyper] != 0)
            rs_optim_set(optim, hyper, how->hypers[hyper]);
    double *p = rs_mutable_data(expected), *m = rs_scope_alloc(r, sizeof(double[2][LENGTH]));
    for (int t = 1; t <= STEPS && m; t++) {
        rs_set_seed(r, (uint64_t)t);
        rs_tensor *grad = normal(r, "g", RS_SHAPE(LENGTH));
        rs_zero_grad(optim);
        rs_backward_with(param, grad);
        rs_optim_step(optim);
        for (int i = 0; i < LENGTH; i++)
            p[i] = updated(how, t, p[i], rs_at(grad, i), &m[i], &m[LENGTH + i]);
    }
    /* Each step rounds the parameter at most twice, by half an epsilon. */
    check_close(r, "parameter", param, expected, STEPS * rs_dtype_epsilon(dtype));
}

RANK_TEST(modules, optimizers_follow_pytorchs_formulas, 1)
{
    const recipe recipes[] = {
        {rs_sgd, {0.1}, true},
        {rs_sgd, {0.05, 0.1, 0.9}},
        {rs_adam, {0.01, 0, 0, 0.9, 0.999, 1e-8}, true},
        {rs_adam, {0.01, 0.1, 0, 0.3, 0.9, 1e-2}},
        {rs_adamw, {0.01, 0.01, 0, 0.9, 0.999, 1e-8}, true},
        {rs_adamw, {0.01, 0.2, 0, 0.8, 0.95, 1e-3}},
    };
    for (int i = 0; i < COUNT(recipes); i++)
        for (rs_dtype dtype = RS_F64; dtype <= RS_F16; dtype++)
            check_optimizer(r, &recipes[i], dtype);
}

RANK_TEST(modules, adam_in_f16_survives_a_gradient_whose_square_underflows, 1)
{
    rs_module *module = rs_module_new(r, "", NULL, NULL, 0);
    rs_tensor *param = rs_add_param(module, "p", rs_full(r, RS_F16, RS_SHAPE(1), 1));
    rs_backward_with(param, VECTOR(1e-4));
    rs_optim_step(rs_adam(module, 0.25));
    CHECK_VALUES(param, 0.75);
}
