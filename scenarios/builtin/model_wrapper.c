/* The train, val and test steps of MMEngine's two test models under each wrapper, with the
 * assertions of its test_model_wrapper.py. That file never checks that anything is averaged; the
 * comparison with one rank on all ranks' inputs does. Also new is the check that each of two
 * optimizers trains its own layer. */
#include <math.h>

#include "bounds.h"

enum { CONV1, CONV2, EMA, ACT };

typedef struct {
    bool preprocessed;
} model_state;

static rs_dict *preprocess(rs_module *self, rs_dict *data, bool training)
{
    ((model_state *)rs_module_state(self))->preprocessed = true;
    return data;
}

static rs_dict *only(const char *name, rs_tensor *x)
{
    return rs_dict_put(rs_dict_new(rs_rank_of(x)), name, x);
}

/* Under DDP the ranks start from different weights, so that the broadcast has something to do. */
static rs_module *conv(rs_rank *r, const char *name, int64_t in)
{
    rs_module *layer =
        rs_nn_conv(r, name, in, 1, RS_SHAPE(1, 1), RS_SHAPE(1), RS_SHAPE(0), RS_SHAPE(1));
    for (int i = 0; i < 2 && !rs_chose(r, "wrapper", "fsdp"); i++)
        rs_mul_scalar_(rs_param_at(layer, i), 1 + rs_rank_index(r));
    return layer;
}

/* The toy model: two layers in a row, whose output is the loss. */
static rs_dict *toy_forward(rs_module *self, rs_dict *data, rs_model_mode mode)
{
    rs_tensor *hidden = rs_forward(rs_child_at(self, CONV1), rs_dict_get(data, "inputs"));
    return only(mode == RS_MODE_LOSS ? "loss" : "output",
                rs_forward(rs_child_at(self, CONV2), hidden));
}

/* The complex model: two layers side by side, each with its own optimizer. */
static rs_dict *complex_train_step(rs_module *self, rs_dict *data, rs_dict *optimizers)
{
    rs_tensor *x = rs_dict_get(preprocess(self, data, true), "inputs"), *total = NULL;
    for (int layer = CONV1; layer <= CONV2; layer++) {
        rs_tensor *loss = rs_mean(rs_forward(rs_child_at(self, layer), x));
        rs_update_params(rs_dict_get_wrapper(optimizers, layer == CONV1 ? "first" : "second"),
                         loss);
        total = total ? rs_add(total, loss) : loss;
    }
    return only("loss", total);
}

static rs_dict *complex_prediction(rs_dict *data, double value)
{
    return only("output",
                rs_full(rs_rank_of(rs_dict_get(data, "inputs")), RS_F32, RS_SCALAR, value));
}

static rs_dict *complex_val_step(rs_module *self, rs_dict *data, rs_dict *optimizers)
{
    return complex_prediction(data, 1);
}

static rs_dict *complex_test_step(rs_module *self, rs_dict *data, rs_dict *optimizers)
{
    return complex_prediction(data, 2);
}

static rs_module *build(rs_rank *r)
{
    bool complex = rs_chose(r, "wrapper", "separate");
    rs_module *model = rs_model_new(r, toy_forward, preprocess, NULL, sizeof(model_state));
    rs_add_child(model, conv(r, "conv1", 3));
    rs_add_child(model, conv(r, "conv2", complex ? 3 : 1));
    if (complex) {
        rs_add_child(model, rs_ema(conv(r, "averaged", 1), 0.0002, 1));
        rs_add_child(model, rs_nn_relu(r));
        rs_model_set_step(model, RS_TRAIN_STEP, complex_train_step);
        rs_model_set_step(model, RS_VAL_STEP, complex_val_step);
        rs_model_set_step(model, RS_TEST_STEP, complex_test_step);
    }
    return model;
}

/* Rank i's row is normal noise times 255 i, as upstream's is: all zeros on rank 0. */
static rs_dict *draw_data(rs_rank *r)
{
    rs_group *world = rs_world_group(r);
    int64_t rows = rs_int(r, "ranks") / rs_group_size(world);
    rs_tensor *x = rs_init_normal(
        rs_as_shard(rs_empty(r, rs_default_dtype(r), RS_SHAPE(rows, 3, 1, 1)), world, 0), "input",
        0, 255);
    for (int64_t row = 0; row < rows; row++)
        rs_mul_scalar_(rs_slice(x, 0, row, 1), (double)(rs_rank_index(r) + row));
    return only("inputs", x);
}

static void record_all(void *module)
{
    rs_record_params(rs_rank_of(rs_param_at(module, 0)), module);
}

static rs_optim_wrapper *sgd(rs_module *module, double lr)
{
    return rs_optim_wrapper_new(rs_sgd(module, lr), 1, 0);
}

static bool grads_are_close(rs_rank *r, rs_tensor *grad)
{
    rs_tensor *all = rs_gather_across(grad, rs_world_group(r), 0);
    for (int64_t i = 0; i < rs_numel(grad); i++) {
        double a = rs_at(all, i), b = rs_at(all, rs_numel(grad) + i);
        if (a != b && !(isnan(a) && isnan(b)) && !(fabs(a - b) <= 1e-5 + 1e-4 * fabs(b)))
            return false;
    }
    return true;
}

/* Three accumulated steps in f16. The first loss scale overflows f16, so the update is skipped. */
static void check_accumulation(rs_rank *r, rs_module *model, rs_dict *data)
{
    rs_optim_wrapper *amp = rs_optim_wrapper_new(rs_sgd(model, 0), 3, 0);
    rs_wrapper_autocast(amp, RS_F16);
    rs_wrapper_scale_loss(amp, 65536, 2000);
    rs_dict *optimizers = rs_dict_put_wrapper(rs_dict_new(r), "optimizer", amp);
    rs_tensor *weight = rs_param_named(model, "conv1.weight");

    rs_dict *log = rs_train_step(model, data, optimizers);
    rs_check(r, rs_dtype_of(rs_dict_get(log, "loss")) == RS_F16, "the loss is not f16");
    rs_check(r, !grads_are_close(r, rs_grad(weight)),
             "the gradients were averaged during accumulation");
    rs_train_step(model, data, optimizers);
    rs_train_step(model, data, optimizers);
    rs_check(r, !rs_has_grad(weight), "the gradient was not cleared after accumulation");
    rs_check(r, rs_wrapper_outcome(amp) == RS_SKIPPED && rs_wrapper_loss_scale(amp) == 32768,
             "the overflow did not halve the scale");
}

static void train(rs_rank *r, rs_module *model, rs_dict *data)
{
    rs_dict *optimizers = rs_dict_new(r);
    bool complex = rs_chose(r, "wrapper", "separate");
    if (complex) {
        rs_dict_put_wrapper(optimizers, "first", sgd(rs_child_at(model, CONV1), 0.1));
        rs_dict_put_wrapper(optimizers, "second", sgd(rs_child_at(model, CONV2), 0.2));
    } else {
        rs_optim_wrapper *only_one = sgd(model, 0);
        rs_wrapper_before_step(only_one, record_all, model);
        rs_dict_put_wrapper(optimizers, "optimizer", only_one);
    }
    if (rs_chose(r, "wrapper", "ddp") && rs_group_size(rs_world_group(r)) > 1)
        check_accumulation(r, model, data);

    rs_tensor *biases[2] = {0};
    for (int layer = CONV1; complex && layer <= CONV2; layer++)
        biases[layer] = rs_clone(rs_param_at(rs_child_at(model, layer), 1));
    rs_record(r, "loss",
              rs_as_partial(rs_dict_get(rs_train_step(model, data, optimizers), "loss"),
                            rs_world_group(r), RS_AVG));
    for (int layer = CONV1; complex && layer <= CONV2; layer++) {
        rs_module *child = rs_child_at(model, layer);
        rs_check(r, rs_item(rs_param_at(child, 1)) < rs_item(biases[layer]),
                 "optimizer %d did not train its layer", layer + 1);
        record_all(child);
    }
}

static void run(rs_rank *r, rs_module *model, const model_state *state)
{
    bool complex = rs_chose(r, "wrapper", "separate"), training = rs_chose(r, "step", "train");
    rs_set_training(model, !training);
    rs_set_training(model, training);
    rs_check(r,
             rs_is_training(model) == training && rs_is_training(rs_child_at(model, 0)) == training,
             "the mode was not set");
    while (rs_next_step(r)) {
        rs_dict *data = draw_data(r);
        if (rs_chose(r, "step", "none")) {
            record_all(complex ? rs_child_at(model, CONV1) : model);
            continue;
        }
        if (training) {
            train(r, model, data);
        } else {
            rs_tensor *y = rs_dict_get(
                (rs_chose(r, "step", "val") ? rs_val_step : rs_test_step)(model, data), "output");
            if (complex)
                rs_check(r, rs_item(y) == (rs_chose(r, "step", "val") ? 1 : 2),
                         "the model's own step was not used");
            rs_record(r, "output", complex ? y : rs_as_shard(y, rs_world_group(r), 0));
        }
        rs_check(r, state->preprocessed || (complex && !training),
                 "the preprocessor was not called");
    }
}

static void single(rs_rank *r)
{
    rs_module *model = build(r);
    run(r, model, rs_module_state(model));
}

static void parallel(rs_rank *r)
{
    rs_module *model = build(r), *wrapped;
    if (rs_chose(r, "wrapper", "separate")) {
        wrapped = rs_separate_ddp(model, rs_world_group(r), 0, false);
        for (int child = CONV1; child <= ACT; child++)
            rs_check(r, rs_is_wrapped(rs_child_at(model, child)) == (child < EMA),
                     "child %d is wrongly wrapped or bare", child);
    } else {
        wrapped = rs_chose(r, "wrapper", "ddp") ? rs_ddp(model, rs_world_group(r))
                                                : rs_fsdp(model, rs_world_group(r), RS_FULL_SHARD);
    }
    run(r, wrapped, rs_module_state(model));
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    if (rs_default_dtype(r) != RS_F32 && rs_default_dtype(r) != RS_F64)
        rs_fail(r, "--dtype must be f32 or f64: 16 bits cannot train on inputs this large");
    /* Inputs are of size 255 times the rank, and their average may cancel. */
    double ranks = (double)rs_int(r, "ranks"),
           bound = rounding_bound(rs_default_dtype(r), 2 * ranks + 4, 3);
    rs_compare(s, "parallel", "single", "*", bound, 0);
    if (!rs_chose(r, "step", "train"))
        return;
    rs_compare(s, "parallel", "single", "@(loss|*weight*)", bound, bound * 255 * ranks);
    /* A bias has one element, which its update of 0.1 or 0.2 may cancel. */
    rs_compare(s, "parallel", "single", "*.bias", bound, bound * 0.2);
}

RS_SCENARIO(model_wrapper, s,
            "MMEngine's train, val and test steps under each data-parallel wrapper")
{
    rs_defaults(s, "ranks=2");
    rs_param_choice(s, "wrapper", "ddp|separate|fsdp",
                    "DDP on the model, DDP on each layer, or FSDP");
    rs_param_choice(s, "step", "train|val|test|none", "the step to take; none only wraps");
    rs_fuzz_ranges(s, "steps=1");

    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_prepare(s, prepare);
}
