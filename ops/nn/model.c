/* MMEngine's BaseModel: its losses, and the three steps. */
#include <ranksim/math.h>
#include <ranksim/training.h>
#include <string.h>

#include "dict.h"
#include "model.h"
#include "module.h"

rs_dict *rs_parse_losses(rs_dict *losses)
{
    if (!rsi_live_dict(losses, "parse_losses"))
        return NULL;
    rs_tensor *means[RSI_MOST_DICT_ENTRIES], *total = NULL;
    for (int i = 0; i < losses->count; i++) {
        means[i] = rs_mean(rs_dict_get(losses, losses->entries[i].name));
        if (strstr(losses->entries[i].name, "loss"))
            total = total ? rs_add(total, means[i]) : means[i];
    }
    if (!total)
        return rsi_refuse(losses->rank, "parse_losses: no name contains \"loss\"");
    /* MMEngine lets an entry named "loss" hide the total in the log; here the log has what was
     * trained on. */
    rs_dict *log = rs_dict_put(rs_dict_new(losses->rank), "loss", total);
    for (int i = 0; i < losses->count; i++)
        if (strcmp(losses->entries[i].name, "loss") != 0)
            log = rs_dict_put(log, losses->entries[i].name, means[i]);
    return log;
}

typedef struct {
    rs_model_fn *forward;
    rs_preprocess_fn *preprocess;
    rs_step_fn *steps[RS_TEST_STEP + 1];
} model_methods;

static const rsi_attachment_kind methods_kind = {sizeof(model_methods)};
static const rsi_attachment_kind delegate_kind = {sizeof(rs_module *)};

/* NULL unless the module is a model. */
static model_methods *methods_of(const rs_module *module)
{
    return rsi_attached(module->attachments, &methods_kind);
}

rs_module *rs_model_new(rs_rank *rank, rs_model_fn *forward, rs_preprocess_fn *preprocess,
                        const void *state, int64_t state_bytes)
{
    rs_module *model = rs_module_new(rank, "", NULL, state, state_bytes);
    model_methods *methods = model ? rsi_attach(rank, &model->attachments, &methods_kind) : NULL;
    if (!methods)
        return NULL;
    *methods = (model_methods){.forward = forward, .preprocess = preprocess};
    return model;
}

void rsi_delegate_steps(rs_module *wrapper, rs_module *inner)
{
    rs_module **delegate = rsi_attach(wrapper->rank, &wrapper->attachments, &delegate_kind);
    if (delegate)
        *delegate = inner;
}

/* The module, or the one to which it delegates, if that is a model; NULL after an error. */
static rs_module *model_in(rs_module *module, const char *op)
{
    if (!rsi_live_module(module, op) || rs_rank_status(module->rank))
        return NULL;
    rs_module **delegate = rsi_attached(module->attachments, &delegate_kind);
    rs_module *model = delegate ? *delegate : module;
    if (!methods_of(model))
        return rsi_refuse(model->rank, "%s: this module is not from rs_model_new", op);
    return model;
}

void rs_model_set_step(rs_module *model, rs_step_kind kind, rs_step_fn *step)
{
    model = model_in(model, "model_set_step");
    if (model && (unsigned)kind > RS_TEST_STEP)
        rsi_refuse(model->rank, "model_set_step: %d is not a kind of step", (int)kind);
    else if (model)
        methods_of(model)->steps[kind] = step;
}

static rs_dict *run_model(rs_module *model, rs_dict *data, rs_model_mode mode)
{
    const model_methods *methods = methods_of(model);
    if (data && !rsi_live_dict(data, "a model's step"))
        return NULL;
    if (methods->preprocess)
        data = methods->preprocess(model, data, mode == RS_MODE_LOSS);
    if (!data || !methods->forward)
        return rsi_refuse(model->rank, "a step needs data, and a model with a forward function");
    rsi_enter_module(model, NULL);
    rs_dict *outputs = methods->forward(model, data, mode);
    if (!rsi_live_dict(outputs, "the result of forward"))
        return rsi_refuse(model->rank, "the model's forward returned NULL");
    /* A new dict, because forward may have returned one that outlives this step. */
    rs_dict *results = rs_dict_new(model->rank);
    for (const rsi_dict_entry *output = outputs->entries;
         output < outputs->entries + outputs->count; output++) {
        rs_tensor *y = rsi_live_tensor(output->tensor, "the result of forward");
        results = rs_dict_put(results, output->name, rsi_leave_module(model, y));
    }
    return results;
}

rs_dict *rs_train_step(rs_module *model, rs_dict *data, rs_dict *optimizers)
{
    model = model_in(model, "train_step");
    if (!model)
        return NULL;
    rs_step_fn *own = methods_of(model)->steps[RS_TRAIN_STEP];
    if (own && model->wrapping) /* MMEngine silently ignores the model's step here */
        return rsi_refuse(model->rank,
                          "train_step: the model's own step would go around its wrapper, "
                          "and nothing would be averaged; wrap its children instead");
    if (own)
        return own(model, data, optimizers);
    if (!rsi_live_dict(optimizers, "train_step") || optimizers->count != 1)
        return rsi_refuse(
            model->rank,
            "train_step: it takes one optimizer; for more, give the model a train step of its own");
    rs_optim_wrapper *wrapper = rs_dict_get_wrapper(optimizers, optimizers->entries[0].name);
    rs_wrapper_begin(wrapper, model);
    rs_dict *losses = run_model(model, data, RS_MODE_LOSS);
    rs_wrapper_end(wrapper, model);
    rs_dict *log = rs_parse_losses(losses);
    rs_update_params(wrapper, rs_dict_get(log, "loss"));
    return rs_rank_status(model->rank) ? NULL : log;
}

static rs_dict *predict(rs_module *model, rs_dict *data, rs_step_kind kind)
{
    if (!model)
        return NULL;
    rs_step_fn *own = methods_of(model)->steps[kind];
    return own ? own(model, data, NULL) : run_model(model, data, RS_MODE_PREDICT);
}

rs_dict *rs_val_step(rs_module *model, rs_dict *data)
{
    return predict(model_in(model, "val_step"), data, RS_VAL_STEP);
}

rs_dict *rs_test_step(rs_module *model, rs_dict *data)
{
    return predict(model_in(model, "test_step"), data, RS_TEST_STEP);
}
