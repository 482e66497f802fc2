/* MMEngine's BaseModel: named batches and losses, and the three steps. */
#include <ranksim/training.h>
#include <string.h>

#include "nn_internal.h"

enum { MOST_ENTRIES = 64 };

typedef struct {
    const char *name;
    rs_tensor *tensor;
    rs_optim_wrapper *wrapper;
} entry;

struct rs_dict {
    rs_rank *rank;
    int count;
    entry entries[MOST_ENTRIES];
};

rs_dict *rs_dict_new(rs_rank *rank)
{
    rs_dict *dict = rs_scope_alloc(rank, sizeof *dict);
    if (dict)
        dict->rank = rank;
    return dict;
}

static int position_of(const rs_dict *dict, const char *name)
{
    int i = 0;
    while (i < dict->count && strcmp(dict->entries[i].name, name ? name : "") != 0)
        i++;
    return i;
}

static rs_dict *put(rs_dict *dict, entry added)
{
    if (!dict)
        return NULL;
    int at = position_of(dict, added.name);
    if (!added.name || (!added.tensor && !added.wrapper) || at == MOST_ENTRIES)
        return rsi_refuse(dict->rank,
                          "dict_put: it takes up to %d entries, each with a name and a value",
                          MOST_ENTRIES);
    dict->entries[at] = added;
    dict->count += at == dict->count;
    return dict;
}

rs_dict *rs_dict_put(rs_dict *dict, const char *name, rs_tensor *x)
{
    return put(dict, (entry){name, x, NULL});
}

rs_dict *rs_dict_put_wrapper(rs_dict *dict, const char *name, rs_optim_wrapper *wrapper)
{
    return put(dict, (entry){name, NULL, wrapper});
}

static void *get(const rs_dict *dict, const char *name, bool tensor)
{
    if (!dict)
        return NULL;
    int at = position_of(dict, name);
    entry found = at < dict->count ? dict->entries[at] : (entry){0};
    void *value = tensor ? (void *)found.tensor : (void *)found.wrapper;
    return value ? value
                 : rsi_refuse(dict->rank, "dict_get: no %s is named \"%s\"",
                              tensor ? "tensor" : "optimizer", name ? name : "");
}

rs_tensor *rs_dict_get(const rs_dict *dict, const char *name)
{
    return get(dict, name, true);
}

rs_optim_wrapper *rs_dict_get_wrapper(const rs_dict *dict, const char *name)
{
    return get(dict, name, false);
}

const char *rs_dict_name_at(const rs_dict *dict, int index)
{
    return dict && index >= 0 && index < dict->count ? dict->entries[index].name : NULL;
}

rs_dict *rs_parse_losses(rs_dict *losses)
{
    if (!losses)
        return NULL;
    rs_tensor *means[MOST_ENTRIES], *total = NULL;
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

struct rsi_model {
    rs_model_fn *forward;
    rs_preprocess_fn *preprocess;
    rs_step_fn *steps[RS_TEST_STEP + 1];
};

rs_module *rs_model_new(rs_rank *rank, rs_model_fn *forward, rs_preprocess_fn *preprocess,
                        const void *state, int64_t state_bytes)
{
    rsi_model *methods = rs_scope_alloc(rank, sizeof *methods);
    rs_module *model = rs_module_new(rank, "", NULL, state, state_bytes);
    if (!model || !methods)
        return NULL;
    *methods = (rsi_model){forward, preprocess};
    model->model = methods;
    return model;
}

/* The model itself, inside FSDP's module if there is one; NULL after an error. */
static rs_module *model_in(rs_module *module, const char *op)
{
    rs_module *model = module && module->inner ? module->inner : module;
    if (!model || rs_rank_status(model->rank))
        return NULL;
    return model->model ? model
                        : rsi_refuse(model->rank, "%s: this module is not from rs_model_new", op);
}

void rs_model_set_step(rs_module *model, rs_step_kind kind, rs_step_fn *step)
{
    model = model_in(model, "model_set_step");
    if (model && (unsigned)kind > RS_TEST_STEP)
        rsi_refuse(model->rank, "model_set_step: %d is not a kind of step", (int)kind);
    else if (model)
        model->model->steps[kind] = step;
}

static rs_dict *run_model(rs_module *model, rs_dict *data, rs_model_mode mode)
{
    if (model->model->preprocess)
        data = model->model->preprocess(model, data, mode == RS_MODE_LOSS);
    if (!data || !model->model->forward)
        return rsi_refuse(model->rank, "a step needs data, and a model with a forward function");
    rsi_enter_module(model, NULL);
    rs_dict *outputs = model->model->forward(model, data, mode);
    if (!outputs)
        return rsi_refuse(model->rank, "the model's forward returned NULL");
    /* A new dict, because forward may have returned one that outlives this step. */
    rs_dict *results = rs_dict_new(model->rank);
    for (const entry *output = outputs->entries; output < outputs->entries + outputs->count;
         output++)
        results = rs_dict_put(results, output->name, rsi_leave_module(model, output->tensor));
    return results;
}

rs_dict *rs_train_step(rs_module *model, rs_dict *data, rs_dict *optimizers)
{
    model = model_in(model, "train_step");
    if (!model)
        return NULL;
    if (model->model->steps[RS_TRAIN_STEP] && model->wrapping)
        return rsi_refuse(model->rank,
                          "train_step: the model's own step would go around its wrapper, "
                          "and nothing would be averaged; wrap its children instead");
    if (model->model->steps[RS_TRAIN_STEP])
        return model->model->steps[RS_TRAIN_STEP](model, data, optimizers);
    if (!optimizers || optimizers->count != 1)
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
    rs_step_fn *own = model->model->steps[kind];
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
