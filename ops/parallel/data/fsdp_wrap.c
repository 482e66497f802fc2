/* Wrapping a module in FSDP: finding its units, and cutting each into shards. fsdp.c runs them.
 *
 * A unit's parameters are one flat vector, padded to a multiple of the group's size:
 *
 *     | fc.weight                        | fc.bias   | padding |
 *     | member 0         | member 1         | member 2         |
 *
 * Member 1 thus has a stretch of both parameters, and member 0 an empty shard of the bias. There
 * are no gaps; with use_orig_params PyTorch starts each parameter on a 16-byte boundary. */
#include <ranksim/math.h>

#include "clip.h"
#include "fsdp.h"
#include "model.h"
#include "replicas.h"

/* It has no state: a module that has one is a unit. */
static const rsi_attachment_kind unit_mark = {0};

rs_module *rs_fsdp_unit(rs_module *module)
{
    module = rsi_live_module(module, "fsdp_unit");
    if (module)
        rsi_attach(module->rank, &module->attachments, &unit_mark);
    return module;
}

static bool is_unit(const rs_module *module)
{
    return rsi_attached(module->attachments, &unit_mark);
}

static int count_units(const rs_module *module)
{
    int count = is_unit(module);
    for (int i = 0; i < rs_child_count(module); i++)
        count += count_units(rs_child_at(module, i));
    return count;
}

static void open_unit(rsi_fsdp *f, rs_module *module, bool frees_after_forward)
{
    rsi_fsdp_unit *u = &f->units[f->unit_count++];
    *u = (rsi_fsdp_unit){.owner = f,
                         .frees_after_forward = frees_after_forward,
                         .params = rs_scope_alloc(f->rank, rs_param_count(module) *
                                                               (int64_t)sizeof(rsi_fsdp_param))};
    module->wrapping = &rsi_fsdp_wrapping;
    module->wrapping_arg = u;
    rsi_needs(module, f->root);
}

/* Gives each parameter to the innermost unit around it, but a shared one to the root. */
static void collect(rsi_fsdp *f, rs_module *module, rsi_fsdp_unit *around, rs_sharding sharding)
{
    if (module->wrapping && module->wrapping_arg != &f->units[0])
        rsi_refuse(f->rank, "fsdp: the unit \"%s\" is in the tree twice", module->name);
    if (rs_rank_status(f->rank))
        return;
    if (is_unit(module) && !module->wrapping) {
        open_unit(f, module, sharding == RS_FULL_SHARD);
        around = module->wrapping_arg;
    }
    for (int i = 0; around->params && i < module->own_params.count; i++) {
        rs_tensor *param = module->own_params.items[i];
        if (!rsi_is_shared(param))
            around->params[around->count++].whole = param;
    }
    for (int i = 0; i < rs_child_count(module); i++)
        collect(f, rs_child_at(module, i), around, sharding);
}

static void shard_unit(rsi_fsdp_unit *u, rs_module *wrapper, rs_dtype dtype)
{
    const rsi_fsdp *f = u->owner;
    int64_t total = 0;
    for (rsi_fsdp_param *p = u->params; p < u->params + u->count; p++) {
        p->offset = total;
        total += p->whole->numel;
    }
    int64_t length = rsi_ceil_div(total, rs_group_size(f->group)),
            first = length * rs_group_index(f->group);
    u->shard = rsi_zeros(f->rank, dtype, RS_SHAPE(length), RS_MEMORY_PARAMETERS);
    u->flat = rsi_evicted(f->rank, f->param_dtype, RS_SHAPE(length * rs_group_size(f->group)),
                          RS_MEMORY_PARAMETERS);

    for (rsi_fsdp_param *p = u->params; p < u->params + u->count; p++) {
        rs_tensor *whole = p->whole;
        int64_t begin = rsi_min(rsi_max(first - p->offset, 0), whole->numel);
        int64_t end = rsi_min(rsi_max(first + length - p->offset, 0), whole->numel);
        p->shard_offset = end > begin ? p->offset + begin - first : 0;
        rs_tensor *shard = rsi_view(u->shard, p->shard_offset, RS_SHAPE(end - begin));
        if (whole->dtype != dtype)
            rsi_refuse(f->rank, "fsdp: %s is %s, but the first parameter is %s", whole->name,
                       rs_dtype_name(whole->dtype), rs_dtype_name(dtype));
        rs_copy_(shard, rsi_view(whole, begin, RS_SHAPE(end - begin)));
        u->name = u->name ? u->name : whole->name;
        p->shard = rsi_add_param_shard(wrapper, shard, whole, begin);
        rsi_rebind(whole, rsi_view(u->flat, p->offset, whole->shape));
        if (whole->node) {
            u->trainable = whole;
            rs_on_grad(whole, rsi_fsdp_join_backward, u);
            rsi_guard_node(whole, f->root);
        }
    }
}

/* A real job builds a large model shard by shard. Here it is built whole first, and that peak would
 * hide every saving. */
static void restart_peaks(rs_rank *rank)
{
    rsi_context *context = rsi_healthy_context(rank);
    for (int kind = 0; context && kind <= RS_MEMORY_TOTAL; kind++)
        context->peak[kind] = context->live[kind];
}

static rs_tensor *forward(rs_module *self, rs_tensor *x)
{
    return rs_forward(rs_child_at(self, 0), x);
}

static rs_module *wrap(rs_module *module, rs_group *group, rs_sharding sharding, rs_group *replicas,
                       rs_dtype param_dtype, rs_dtype reduce_dtype)
{
    if (!rsi_check_replicas("fsdp", module, group) ||
        (replicas && !rsi_check_replicas("fsdp", module, replicas)))
        return NULL;
    if ((unsigned)sharding > RS_SHARD_GRAD_OP || !rs_dtype_is_float(param_dtype) ||
        !rs_dtype_is_float(reduce_dtype) || rs_param_count(module) == 0)
        return rsi_refuse(
            module->rank,
            "fsdp: it needs a known sharding, float types, and a module with parameters");
    rsi_fsdp *f = rs_scope_alloc(module->rank, sizeof *f);
    rsi_fsdp_unit *units =
        rs_scope_alloc(module->rank, (count_units(module) + 1) * (int64_t)sizeof(rsi_fsdp_unit));
    rs_module *wrapper = rs_module_new(module->rank, "", forward, NULL, 0);
    if (!wrapper || !f || !units)
        return NULL;
    *f = (rsi_fsdp){.rank = module->rank,
                    .root = module,
                    .group = group,
                    .replicas = replicas,
                    .param_dtype = param_dtype,
                    .reduce_dtype = reduce_dtype,
                    .units = units,
                    .pass_began = 1};

    /* The root's backward follows its forward at once, so freeing it between gains nothing. */
    open_unit(f, module, false);
    collect(f, module, &units[0], sharding);
    for (int i = 0; units[0].params && i < rs_param_count(module); i++)
        if (rsi_is_shared(rs_param_at(module, i)))
            units[0].params[units[0].count++].whole = rs_param_at(module, i);
    rs_dtype dtype = rs_param_at(module, 0)->dtype;
    for (int i = 0; i < f->unit_count && !rs_rank_status(f->rank); i++)
        shard_unit(&units[i], wrapper, dtype);
    rsi_add_child_without_params(wrapper, module);
    rsi_delegate_steps(wrapper, module);
    rsi_set_shard_group(wrapper, group);
    restart_peaks(f->rank);
    return rs_rank_status(f->rank) ? NULL : wrapper;
}

rs_module *rs_fsdp_with(rs_module *module, rs_group *group, rs_sharding sharding,
                        rs_group *replicas, rs_dtype param_dtype, rs_dtype reduce_dtype)
{
    rs_scope_begin(rs_group_owner(group));
    rs_module *wrapper = wrap(module, group, sharding, replicas, param_dtype, reduce_dtype);
    rsi_scope_end_into(rs_group_owner(group), wrapper ? module : NULL);
    return wrapper;
}

rs_module *rs_fsdp(rs_module *module, rs_group *group, rs_sharding sharding)
{
    module = rsi_live_module(module, "fsdp");
    rs_dtype dtype = rs_param_count(module) ? rs_param_at(module, 0)->dtype : RS_F32;
    return rs_fsdp_with(module, group, sharding, NULL, dtype, dtype);
}
