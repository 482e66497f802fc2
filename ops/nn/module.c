/* The module tree. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "module.h"

enum { MOST_NESTED_SCOPES = 512 };

/* What the tree keeps on a parameter, if it needs to. */
typedef struct {
    bool shared;
    void (*before_use)(void *arg);
    void *before_use_arg;
    rsi_guard guard;
} param_state;

static const rsi_attachment_kind param_state_kind = {sizeof(param_state)};

static void mark_shared(rs_tensor *param)
{
    param_state *state = rsi_attach(param->rank, &param->attachments, &param_state_kind);
    if (state)
        state->shared = true;
}

bool rsi_is_shared(const rs_tensor *param)
{
    const param_state *state = rsi_attached(param->attachments, &param_state_kind);
    return state && state->shared;
}

void rsi_before_use(rs_tensor *param, void (*hook)(void *arg), void *arg)
{
    param_state *state = rsi_attach(param->rank, &param->attachments, &param_state_kind);
    if (state) {
        state->before_use = hook;
        state->before_use_arg = arg;
    }
}

void rsi_guard_hooks(rs_tensor *param, const void *owner)
{
    param_state *state = rsi_attached(param->attachments, &param_state_kind);
    if (state)
        state->guard = rsi_guard_of(owner);
    rsi_guard_node(param, owner);
}

static bool list_append(rs_rank *rank, rsi_list *list, void *item)
{
    if (list->count == list->capacity) {
        int capacity = 2 * list->capacity + 4;
        void **items = realloc(list->items, (size_t)capacity * sizeof *items);
        if (!items) {
            rs_rank_fail(rank, RS_ERR_SYSTEM, "out of memory");
            return false;
        }
        *list = (rsi_list){list->count, capacity, items};
    }
    list->items[list->count++] = item;
    return true;
}

static void release_module(void *object)
{
    rs_module *module = object;
    rsi_free_attachments(module->attachments);
    free(module->params.items);
    free(module->own_params.items);
    free(module->children.items);
    free(module->name);
    free(module->state);
}

static const char *name_of_module(const void *object)
{
    return ((const rs_module *)object)->known_as;
}

RSI_ASSERT_FITS_HANDLE(rs_module);
const rsi_owned_kind rsi_module_kind = {
    .noun = "module",
    .advice = "; make it before the step loop, or call rs_keep_module",
    .name = name_of_module,
    .release = release_module};

static char *joined_name(rs_rank *rank, const char *prefix, const char *name)
{
    size_t size = strlen(prefix) + strlen(name) + sizeof ".";
    char *joined = rsi_calloc(rank, size, 1);
    if (joined)
        snprintf(joined, size, "%s%s%s", prefix, *prefix && *name ? "." : "", name);
    return joined;
}

rs_module *rs_module_new(rs_rank *rank, const char *name, rs_forward_fn *forward, const void *state,
                         int64_t state_bytes)
{
    if (!name)
        return rsi_refuse(rank, "module_new: the name is NULL");
    if (state_bytes < 0)
        return rsi_refuse(rank, "module_new: the state's size is negative");
    rs_module *module = rsi_own(rank, sizeof *module, &rsi_module_kind);
    if (!module)
        return NULL;
    module->rank = rank;
    module->name = joined_name(rank, "", name);
    module->forward = forward;
    module->state = rsi_calloc(rank, 1, (size_t)state_bytes);
    module->training = true;
    if (!module->name || !module->state)
        return NULL;
    if (state)
        memcpy(module->state, state, (size_t)state_bytes);
    if (*name)
        rsi_append(module->known_as, sizeof module->known_as, "\"%s\"", name);
    return module;
}

rs_module *rs_keep_module(rs_module *module)
{
    if (!rsi_live_module(module, "keep_module") || rs_rank_status(module->rank))
        return NULL;
    rsi_own_for_good(rsi_context_of(module->rank), &module->owned);
    return module;
}

void *rs_module_state(const rs_module *module)
{
    return rsi_live_module(module, "module_state") ? module->state : NULL;
}

static rs_tensor *name_param(rs_tensor *x, const char *prefix, const char *name)
{
    if (x)
        x->name = joined_name(x->rank, prefix, name);
    return rsi_usable(x) ? x : NULL;
}

bool rsi_holds_param(const rs_module *module, const rs_tensor *param)
{
    for (int i = 0; i < rs_param_count(module); i++)
        if (rs_param_at(module, i) == param)
            return true;
    return false;
}

static bool list_param(rs_module *module, rs_tensor *param)
{
    if (!*module->known_as)
        rsi_append(module->known_as, sizeof module->known_as, "that holds %s", param->name);
    /* Only a parameter that was shared can be met twice. */
    if (rsi_is_shared(param) && rsi_holds_param(module, param))
        return true;
    return list_append(module->rank, &module->params, param);
}

static rs_tensor *adopt(rs_module *module, rs_tensor *param)
{
    rsi_needs(module, param);
    bool listed =
        param && list_append(module->rank, &module->own_params, param) && list_param(module, param);
    return listed ? param : NULL;
}

rs_tensor *rs_add_param(rs_module *module, const char *name, rs_tensor *value)
{
    if (!rsi_live_module(module, "add_param"))
        return NULL;
    if (!name || !rsi_live_tensor(value, "add_param"))
        return rsi_refuse(module->rank, "add_param: the name or the value is NULL");
    if (value->placement.gap.length)
        return rsi_refuse(module->rank, "add_param: %s has two stretches of a dimension", name);
    rs_tensor *param = rsi_count_as(rs_requires_grad(rs_detach(value)), RS_MEMORY_PARAMETERS);
    return adopt(module, name_param(param, module->name, name));
}

rs_tensor *rsi_add_param_shard(rs_module *module, rs_tensor *shard, const rs_tensor *whole,
                               int64_t first)
{
    shard = rs_as_flat_piece(shard, whole, first);
    return adopt(module,
                 name_param(whole->node ? rs_requires_grad(shard) : shard, "", whole->name));
}

rs_tensor *rs_share_param(rs_module *module, rs_tensor *param)
{
    if (!rsi_live_module(module, "share_param"))
        return NULL;
    if (!rsi_live_tensor(param, "share_param") || !param->name)
        return rsi_refuse(module->rank, "share_param: this is not a parameter");
    mark_shared(param);
    return adopt(module, param);
}

rs_module *rs_add_child(rs_module *module, rs_module *child)
{
    if (!rsi_live_module(module, "add_child"))
        return NULL;
    if (!rsi_live_module(child, "add_child") || child == module)
        return rsi_refuse(module->rank, "add_child: the child is NULL or the module itself");
    rsi_add_child_without_params(module, child);
    for (int i = 0; i < child->params.count; i++) {
        rs_tensor *param = child->params.items[i];
        if (child->has_parent)
            mark_shared(param);
        list_param(module, param);
    }
    child->has_parent = true;
    return rs_rank_status(module->rank) ? NULL : child;
}

void rsi_add_child_without_params(rs_module *module, rs_module *child)
{
    rsi_needs(module, child);
    list_append(module->rank, &module->children, child);
}

rs_tensor *rsi_enter_module(rs_module *module, rs_tensor *x)
{
    for (int i = 0; i < module->own_params.count; i++) {
        const rs_tensor *param = module->own_params.items[i];
        const param_state *state = rsi_attached(param->attachments, &param_state_kind);
        if (state && state->before_use && rsi_guard_holds(state->guard, "forward"))
            state->before_use(state->before_use_arg);
    }
    return module->wrapping && module->wrapping->enter
               ? module->wrapping->enter(module->wrapping_arg, x)
               : x;
}

rs_tensor *rsi_leave_module(rs_module *module, rs_tensor *y)
{
    return module->wrapping && module->wrapping->leave
               ? module->wrapping->leave(module->wrapping_arg, y)
               : y;
}

rs_tensor *rs_forward(rs_module *module, rs_tensor *x)
{
    module = rsi_live_module(module, "forward");
    x = rsi_live_tensor(x, "forward");
    rsi_context *context = rsi_healthy_context(module ? module->rank : NULL);
    if (!module || !context)
        return rsi_refuse(rs_rank_of(x), "forward: the module is NULL");
    if (!x || !module->forward)
        return rsi_refuse(module->rank, "forward of \"%s\": %s", module->name,
                          x ? "the module has no forward function" : "x is NULL");
    if (context->depth > MOST_NESTED_SCOPES)
        return rsi_refuse(module->rank, "forward: modules nest more than %d deep",
                          MOST_NESTED_SCOPES);

    rs_scope_begin(module->rank);
    rs_tensor *y = module->forward(module, rsi_enter_module(module, x));
    y = rsi_leave_module(module, rsi_live_tensor(y, "the result of forward"));
    y = rs_scope_end(module->rank, y);
    if (!y)
        return rsi_refuse(module->rank, "forward of \"%s\" returned NULL", module->name);
    if (context->observe && *module->name)
        context->observe(module->rank, RSI_SEE_OUTPUT, module->name, y);
    return y;
}

int rs_param_count(const rs_module *module)
{
    return rsi_live_module(module, "param_count") ? module->params.count : 0;
}

static void *item_at(const rs_module *module, const rsi_list *list, int index, const char *what)
{
    if (index >= 0 && index < list->count)
        return list->items[index];
    return rsi_refuse(module->rank, "module \"%s\" has no %s %d", module->name, what, index);
}

rs_tensor *rs_param_at(const rs_module *module, int index)
{
    module = rsi_live_module(module, "param_at");
    return module ? item_at(module, &module->params, index, "parameter") : NULL;
}

rs_tensor *rs_param_named(const rs_module *module, const char *name)
{
    module = rsi_live_module(module, "param_named");
    name = name ? name : "";
    for (int i = 0; i < rs_param_count(module); i++)
        if (strcmp(rs_name_of(rs_param_at(module, i)), name) == 0)
            return rs_param_at(module, i);
    return rsi_refuse(module ? module->rank : NULL, "no parameter is named \"%s\"", name);
}

const char *rs_name_of(const rs_tensor *param)
{
    param = rsi_live_tensor(param, "name_of");
    return param && param->name ? param->name : "";
}

int rs_child_count(const rs_module *module)
{
    module = rsi_live_module(module, "child_count");
    return module ? module->children.count : 0;
}

rs_module *rs_child_at(const rs_module *module, int index)
{
    module = rsi_live_module(module, "child_at");
    return module ? item_at(module, &module->children, index, "child") : NULL;
}

void rs_set_training(rs_module *module, bool training)
{
    if (!rsi_live_module(module, "set_training"))
        return;
    module->training = training;
    for (int i = 0; i < rs_child_count(module); i++)
        rs_set_training(rs_child_at(module, i), training);
}

bool rs_is_training(const rs_module *module)
{
    module = rsi_live_module(module, "is_training");
    return module && module->training;
}

rs_module *rs_freeze(rs_module *module)
{
    module = rsi_live_module(module, "freeze");
    for (int i = 0; i < rs_param_count(module); i++) {
        rs_tensor *param = rs_param_at(module, i);
        rsi_node_release(param->node);
        param->node = NULL;
    }
    return module;
}
