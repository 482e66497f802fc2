#include "replicas.h"

#include <string.h>

#include "grad_sync.h"

typedef struct {
    int64_t frozen, dtype, ndim, dims[RS_MAX_DIMS];
} description;

static rsi_phrase text_of(const description *d)
{
    return rsi_format("%s%s %s", d->frozen ? "frozen " : "", rs_dtype_name((rs_dtype)d->dtype),
                      rsi_dims_text(d->dims, (int)d->ndim).text);
}

static description describe(const rs_tensor *param)
{
    description d = {!param->node, param->dtype, param->shape.ndim, {0}};
    memcpy(d.dims, param->shape.dims, (size_t)d.ndim * sizeof *d.dims);
    return d;
}

static bool holds_wrapped(const rs_module *module)
{
    bool found = module->wrapping;
    for (int i = 0; !found && i < rs_child_count(module); i++)
        found = holds_wrapped(rs_child_at(module, i));
    return found;
}

bool rsi_check_replicas(const char *op, rs_module *module, rs_group *group)
{
    if (!rsi_live_module(module, op))
        return rsi_refuse(rs_group_owner(group), "%s: the module is NULL", op);
    if (rs_group_owner(group) != module->rank)
        return rsi_refuse(module->rank, "%s: the group is NULL or another rank's", op);
    if (holds_wrapped(module))
        return rsi_refuse(module->rank, "%s: the module, or one within it, is wrapped already", op);
    int first = rs_group_member(group, 0);
    int64_t own_count = rs_param_count(module), count = own_count;
    rs_label(module->rank, "parameter count");
    rs_bus_broadcast(group, &count, 1, RS_I64, 0, NULL);
    description *firsts = rs_scope_alloc(module->rank, count * (int64_t)sizeof *firsts);
    for (int i = 0; firsts && i < count && i < own_count; i++)
        firsts[i] = describe(rs_param_at(module, i));
    rs_label(module->rank, "parameter shapes");
    if (rs_bus_broadcast(group, firsts, count * (int64_t)sizeof *firsts, RS_U8, 0, NULL) || !firsts)
        return false;

    for (int i = 0; i < own_count; i++) {
        const rs_tensor *param = rs_param_at(module, i);
        description own = describe(param);
        if (i >= count || memcmp(&own, &firsts[i], sizeof own) != 0)
            return rsi_refuse(module->rank, "%s: %s is %s here but %s on rank %d", op, param->name,
                              text_of(&own).text, i < count ? text_of(&firsts[i]).text : "missing",
                              first);
    }
    return own_count == count ||
           rsi_refuse(module->rank,
                      "%s: there are %" PRId64 " parameters here but %" PRId64 " on rank %d", op,
                      own_count, count, first);
}

rs_tensor *rsi_before_backward(const rs_module *wrapped, rs_tensor *y, rs_tensor *param,
                               rs_backward_fn *backward, const void *state, int64_t state_bytes)
{
    y = rs_track(y, "wrapper", RS_TENSORS(y, param), backward);
    rsi_guard_node(y, wrapped);
    return rs_save_state(y, state, state_bytes);
}

bool rs_is_wrapped(const rs_module *module)
{
    return rsi_live_module(module, "is_wrapped") && module->wrapping;
}

void rs_set_grad_sync(rs_module *module, bool sync)
{
    rsi_set_grad_sync(module, sync);
}
