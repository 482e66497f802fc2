/* A rank's part in checkpoints. It reads or logs its own shard of each tensor by that shard's
 * placement, so another layout needs no conversion. For a parameter w, the tensors are:
 *
 *     w                          in the model's dtype
 *     w.master                   if the optimizer keeps a wider copy
 *     w.exp_avg, w.exp_avg_sq    Adam's state
 *     w.momentum_buffer          SGD's
 *     w.state0 to w.state3       that of a scenario's own optimizer
 *     w.step                     how many updates it has had
 *
 * Each function below goes both ways, so that what is restored is what was saved. */
#include <float.h>
#include <ranksim/checkpoint.h>
#include <stdlib.h>
#include <string.h>

#include "ema.h"
#include "module.h"
#include "optim.h"
#include "optim_wrapper.h"
#include "scenario_rank.h"

typedef struct {
    rsi_scenario_rank *self;
    rs_rank *rank;
    bool restoring;
} transfer;

typedef struct {
    char text[RSI_NAME_SIZE + 32];
} full_name;

static full_name name_with(const char *name, const char *suffix)
{
    full_name full;
    snprintf(full.text, sizeof full.text, "%s%s", name, suffix);
    return full;
}

static const char *restored_path(const transfer *t)
{
    return rsi_safetensors_path(t->self->checkpoints->restored);
}

/* `nudge_name` is as in rsi_init_from. */
static void restore(const transfer *t, const char *name, rs_tensor *x, const char *nudge_name)
{
    if (!rsi_usable(x))
        return;
    const rsi_stored *stored = rsi_safetensors_claim(t->self->checkpoints->restored, name);
    const rsi_region *region = &x->placement.region;
    if (!stored)
        rsi_refuse(t->rank, "%s is of another model or optimizer: it has no %s", restored_path(t),
                   name);
    else if (stored->shape.ndim != region->ndim ||
             rs_dtype_is_float(stored->dtype) != rs_dtype_is_float(x->dtype) ||
             memcmp(stored->shape.dims, region->global, (size_t)region->ndim * sizeof(int64_t)) !=
                 0)
        rsi_refuse(t->rank, "%s is of another model: its %s is %s %s, and this run's %s %s",
                   restored_path(t), name, rs_dtype_name(stored->dtype),
                   rsi_dims_text(stored->shape.dims, stored->shape.ndim).text,
                   rs_dtype_name(x->dtype), rsi_dims_text(region->global, region->ndim).text);
    else if (region->terms > 1)
        rsi_refuse(t->rank, "persist: %s is a term of a reduction, which cannot be restored", name);
    else
        rsi_init_from(x, nudge_name, (rsi_array){(void *)stored->data, stored->dtype});
}

static void save(const transfer *t, const char *name, const rs_tensor *x)
{
    rsi_side_log_add(&t->self->checkpoints->logs, t->self->run, name, RSI_RECORDED, x);
}

static void move_tensor(const transfer *t, const char *name, rs_tensor *x)
{
    if (t->restoring)
        restore(t, name, x, NULL);
    else
        save(t, name, x);
}

/* Returns the value, as it was or as it is restored. */
static double move_number(const transfer *t, const char *name, const char *suffix, rs_dtype dtype,
                          double value)
{
    full_name full = name_with(name, suffix);
    rs_tensor *x = rs_full(t->rank, dtype, RS_SCALAR, value);
    move_tensor(t, full.text, x);
    double found = rs_item(x), most = dtype == RS_I64 ? (double)RSI_MAX_ELEMENTS : FLT_MAX;
    if (t->restoring && !(found >= 0 && found <= most && (found > 0 || dtype == RS_I64)))
        rsi_refuse(t->rank, "%s: its %s cannot be %g", restored_path(t), full.text, found);
    return rs_rank_status(t->rank) ? value : found;
}

static int64_t move_count(const transfer *t, const char *name, const char *suffix, int64_t count)
{
    return (int64_t)move_number(t, name, suffix, RS_I64, (double)count);
}

/* From the master if there is one. A parameter is its rounding, and a run in f64 can use all of the
 * master's bits. */
static void restore_weights(const transfer *t, const char *name, rs_tensor *x)
{
    rsi_safetensors *file = t->self->checkpoints->restored;
    full_name master = name_with(name, ".master");
    bool has_master = rsi_safetensors_claim(file, name) && rsi_safetensors_claim(file, master.text);
    restore(t, has_master ? master.text : name, x, name);
}

static void move_module(const transfer *t, const char *unused, void *object)
{
    rs_module *module = rsi_live_module(object, "persist_module");
    for (int i = 0; i < rs_param_count(module); i++) {
        rs_tensor *param = rs_param_at(module, i);
        if (t->restoring)
            restore_weights(t, param->name, param);
        else
            save(t, param->name, param);
    }
    int64_t *updates = module ? rsi_ema_updates(module) : NULL;
    if (updates)
        *updates = move_count(t, module->name, ".updates", *updates);
}

static void move_states(const transfer *t, rs_optim *optim, int index, const char *name)
{
    static const char *const suffixes[][RSI_MOST_STATES] = {
        [RSI_SGD] = {".momentum_buffer"},
        [RSI_ADAM] = {".exp_avg", ".exp_avg_sq"},
        [RSI_OWN_OPTIMIZER] = {".state0", ".state1", ".state2", ".state3"},
    };
    bool stateless =
        optim->family == RSI_SGD && optim->settings.momentum == 0 && !optim->slots[index].states[0];
    for (int which = 0; !stateless && which < optim->state_count; which++) {
        rs_tensor *state = rs_optim_state(optim, index, which);
        /* The second moment's sign may hold a bit of the master, which is saved with that. */
        bool drops_sign = !t->restoring && optim->family == RSI_ADAM && which == 1;
        rs_tensor *moved = drops_sign ? rs_abs(state) : state;
        if (moved)
            moved->placement = state->placement;
        move_tensor(t, name_with(name, suffixes[optim->family][which]).text, moved);
    }
    rs_optim_set_steps(optim, index, move_count(t, name, ".step", rs_optim_steps(optim, index)));
}

static void move_master(const transfer *t, rs_optim *optim, int index, const rs_tensor *param)
{
    rs_tensor *master = rs_optim_master(optim, index);
    if (t->restoring) {
        restore_weights(t, param->name, master);
        rs_optim_set_master(optim, index, master);
        return;
    }
    save(t, param->name, param);
    if (rs_dtype_of(master) != param->dtype)
        save(t, name_with(param->name, ".master").text, master);
}

static void sync_copies(rs_optim *optim, bool changed)
{
    if (optim && optim->methods->sync && !rs_rank_status(optim->rank))
        optim->methods->sync(optim, changed);
}

static void move_optim(const transfer *t, const char *unused, void *object)
{
    rs_optim *optim = rsi_live_optim(object, "persist_optim");
    sync_copies(optim, false);
    for (int i = 0; optim && i < optim->slot_count && !rs_rank_status(t->rank); i++) {
        const rs_tensor *param = rs_param_at(optim->params, i);
        rs_scope_begin(t->rank);
        if (param->node) /* or it is frozen */
            move_states(t, optim, i, param->name);
        move_master(t, optim, i, param);
        rs_scope_end(t->rank, NULL);
    }
    if (t->restoring)
        sync_copies(optim, true);
}

/* Within a window each rank has gradients of its own, which no other layout could take over. */
static void require_full_windows(rs_rank *rank, const char *who, int64_t losses, int64_t accumulate)
{
    if (losses % accumulate)
        rsi_refuse(rank,
                   "%s within a window of gradient accumulation: %" PRId64
                   " steps are not a multiple of %" PRId64,
                   who, losses, accumulate);
}

static void move_wrapper(const transfer *t, const char *name, void *object)
{
    rs_optim_wrapper *wrapper = rsi_live_wrapper(object, "persist_wrapper");
    if (!wrapper)
        return;
    move_optim(t, NULL, wrapper->optim);
    wrapper->losses = move_count(t, name, ".losses", wrapper->losses);
    require_full_windows(t->rank,
                         t->restoring ? "--restore would begin" : "--checkpoint would fall",
                         wrapper->losses, wrapper->accumulate);
    if (wrapper->scales) {
        wrapper->scale = move_number(t, name, ".loss_scale", RS_F64, wrapper->scale);
        wrapper->good_updates = move_count(t, name, ".good_updates", wrapper->good_updates);
    }
}

/* Like a loaded tensor, it is nudged where initial values are. */
static void move_own_tensor(const transfer *t, const char *name, void *x)
{
    if (t->restoring)
        restore(t, name, x, name);
    else
        save(t, name, x);
}

/* ---- The list of what is persisted ---- */

typedef void mover(const transfer *t, const char *name, void *object);

struct rsi_persisted {
    rsi_persisted *earlier;
    mover *move;
    void *object;
    char name[RSI_NAME_SIZE];
};

static void move_in_scope(const transfer *t, const rsi_persisted *item)
{
    rs_scope_begin(t->rank);
    item->move(t, item->name, item->object);
    rs_scope_end(t->rank, NULL);
}

void rsi_forget_persisted(rsi_scenario_rank *self)
{
    for (rsi_persisted *earlier; self->persisted; self->persisted = earlier) {
        earlier = self->persisted->earlier;
        free(self->persisted);
    }
}

/* Optimizers go first, since one may have to bring its module's parameters up to date. */
static void save_all(rsi_scenario_rank *self)
{
    transfer t = {self, self->run->rank, .restoring = false};
    for (int modules = 0; modules < 2; modules++)
        for (const rsi_persisted *item = self->persisted; item; item = item->earlier)
            if ((item->move == move_module) == modules)
                move_in_scope(&t, item);
    rsi_forget_persisted(self);
}

/* `object` is live, or NULL after an error. NULL unless the rank is to write a checkpoint. */
static rsi_scenario_rank *persist(rs_rank *r, const char *name, mover *move, void *object)
{
    rsi_scenario_rank *self = rsi_variant_rank_of(r, "persist");
    if (!self || rs_rank_status(r))
        return NULL;
    if (!object || rsi_handle_rank(object) != r || !name || strlen(name) >= RSI_NAME_SIZE)
        return rsi_refuse(
            r, "persist: it needs something of this rank's, and a name of under %d bytes",
            RSI_NAME_SIZE);
    if (self->run->step > 0)
        return rsi_refuse(r, "persist: call it before the step loop");
    rsi_persisted item = {.earlier = self->persisted, .move = move, .object = object};
    memcpy(item.name, name, strlen(name));
    if (self->checkpoints->restored)
        move_in_scope(&(transfer){self, r, .restoring = true}, &item);
    if (!self->checkpoints->path || self->run->variant != self->run->config->plan.subject)
        return NULL;
    rsi_persisted *kept = rsi_calloc(r, 1, sizeof *kept);
    if (!kept)
        return NULL;
    *kept = item;
    self->persisted = kept;
    self->after_last_step = save_all;
    return self;
}

void rs_persist_module(rs_rank *r, rs_module *module)
{
    persist(r, "", move_module, rsi_live_module(module, "persist_module"));
}

void rs_persist_optim(rs_rank *r, rs_optim *optim)
{
    persist(r, "", move_optim, rsi_live_optim(optim, "persist_optim"));
}

void rs_persist_wrapper(rs_rank *r, const char *name, rs_optim_wrapper *wrapper)
{
    if (persist(r, name, move_wrapper, rsi_live_wrapper(wrapper, "persist_wrapper")))
        require_full_windows(r, "--checkpoint would fall", wrapper->total, wrapper->accumulate);
}

void rs_persist(rs_rank *r, const char *name, rs_tensor *x)
{
    persist(r, name, move_own_tensor, rsi_live_tensor(x, "persist"));
}
