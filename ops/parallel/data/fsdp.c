/* Fully sharded data parallelism (Zhao et al. 2023), which is ZeRO's third stage.
 *
 * A unit's parameters are one flat vector, padded to a multiple of the group's size, and each
 * member keeps one shard of it. The whole vector exists only while the unit works:
 *
 *     forward     all-gather, compute, free
 *     backward    all-gather, compute, free, reduce-scatter the gradient
 *
 * The optimizer sees only the shard, so its state is sharded too. Freeing keeps the tensors'
 * identity, so what forward saved for backward is valid again after the second all-gather.
 *
 * Members must reduce their units in one order, even if a parameter gets a gradient on only some of
 * them. So a unit is not done when its gradients have come, but when backward, which retraces
 * forward, is back at a time before the unit began. */
#include "replicas.h"

typedef struct fsdp fsdp;

typedef struct {
    rs_tensor *whole, *piece;
    int64_t offset;       /* of the whole in the flat vector */
    int64_t piece_offset; /* in the shard */
} member;

typedef struct {
    fsdp *owner;
    const char *name;
    rs_tensor *flat, *shard;
    member *members;
    int count;
    rs_tensor *trainable; /* any such parameter, or NULL */
    bool frees_after_forward;
    int64_t began; /* its first call in the latest pass, by the owner's clock */
    bool in_backward;
    int64_t done_before; /* `began`, for the pass that backward is in */
} unit;

struct fsdp {
    rs_rank *rank;
    rs_group *group, *replicas;
    rs_dtype param_dtype, reduce_dtype;
    unit *units; /* the root first */
    int unit_count;
    bool in_backward;
    int64_t clock,
        pass_began; /* the clock ticks when a unit is entered; a pass is a root's forward */
};

/* One forward of a unit. */
typedef struct {
    unit *unit;
    int64_t began, ended;
} call;

static void gather(const unit *u)
{
    const fsdp *f = u->owner;
    if (u->count == 0)
        return;
    rs_tensor *sent =
        u->shard->dtype == f->param_dtype ? NULL : rsi_converted(u->shard, f->param_dtype, "fsdp");
    const void *in = rsi_read(rsi_count_as(sent ? sent : u->shard, RS_MEMORY_PARAMETERS), "fsdp");
    rs_label(f->rank, u->name);
    rs_bus_all_gather(f->group, in, rsi_refill(u->flat), u->shard->numel, f->param_dtype, NULL);
    rs_release(sent);
}

/* Dividing partly before the sum and partly after keeps a 16-bit sum from overflow and underflow.
 */
static int early_divisor(int members)
{
    int divisor = 1;
    while (members % divisor == 0 && divisor * divisor < members)
        divisor *= 2;
    return divisor;
}

static rs_tensor *averaged_shard(const unit *u)
{
    const fsdp *f = u->owner;
    int members = rs_group_size(f->group) * rs_group_size(f->replicas),
        early = early_divisor(members);
    rs_tensor *flat = rsi_zeros(f->rank, f->reduce_dtype, u->flat->shape, RS_MEMORY_GRADIENTS);
    for (const member *m = u->members; m < u->members + u->count; m++) {
        rs_tensor *grad = rs_has_grad(m->whole) ? rs_grad(m->whole) : NULL;
        rsi_map_into(rsi_view(flat, m->offset, m->whole->shape), RSI_MAP_DIVIDE_BY, grad, NULL,
                     early, 0, "fsdp");
        rs_release(grad);
        rs_clear_grad(m->whole);
    }
    rs_tensor *shard =
        rsi_count_as(rs_empty(f->rank, f->reduce_dtype, u->shard->shape), RS_MEMORY_GRADIENTS);
    rs_label(f->rank, u->name);
    rs_reduce_scatter(shard, flat, f->group, RS_SUM);
    if (rs_group_size(f->replicas) > 1) {
        rs_label(f->rank, u->name);
        rs_all_reduce(shard, f->replicas, RS_SUM);
    }
    rs_tensor *mean = f->reduce_dtype == u->shard->dtype
                          ? shard
                          : rs_empty(f->rank, u->shard->dtype, u->shard->shape);
    return rsi_map_into(rsi_count_as(mean, RS_MEMORY_GRADIENTS), RSI_MAP_DIVIDE_BY, shard, NULL,
                        (double)members / early, 0, "fsdp");
}

static void finish_unit(unit *u)
{
    rsi_evict(u->flat);
    u->in_backward = false;
    u->done_before = 0;
    if (!u->trainable)
        return;
    rs_scope_begin(u->owner->rank);
    rs_tensor *shard = averaged_shard(u);
    for (const member *m = u->members; m < u->members + u->count; m++) {
        rs_tensor *grad = rsi_view(shard, m->piece_offset, m->piece->shape);
        if (rs_has_grad(m->piece))
            rs_add_(rs_grad(m->piece), grad, 1);
        else if (m->piece->node)
            rs_set_grad(m->piece, grad);
    }
    rs_scope_end(u->owner->rank, NULL);
}

static void finish_backward(void *arg)
{
    fsdp *f = arg;
    for (int i = f->unit_count - 1; i >= 0; i--) {
        if (f->units[i].in_backward)
            finish_unit(&f->units[i]);
        rsi_evict(f->units[i].flat);
    }
    f->in_backward = false;
    f->pass_began = ++f->clock;
}

static void join_backward(void *arg)
{
    unit *u = arg;
    if (!u->owner->in_backward)
        rs_after_backward(u->owner->rank, finish_backward, u->owner);
    u->owner->in_backward = u->in_backward = true;
}

static void before_backward(rs_node *node, rs_tensor *dy)
{
    const call *c = rs_saved_state(node);
    const fsdp *f = c->unit->owner;
    for (int i = f->unit_count - 1; i >= 0; i--)
        if (f->units[i].in_backward && f->units[i].done_before > c->ended)
            finish_unit(&f->units[i]);
    join_backward(c->unit);
    c->unit->done_before = c->began;
    if (!rsi_is_readable(c->unit->flat))
        gather(c->unit);
    rs_add_grad(node, 0, dy);
}

static rs_tensor *enter(void *arg, rs_tensor *x)
{
    unit *u = arg;
    fsdp *f = u->owner;
    f->clock++;
    if (u == f->units)
        f->pass_began = f->clock;
    if (u->began < f->pass_began)
        u->began = f->clock;
    gather(u);
    bool converts = x && rs_dtype_is_float(x->dtype) && x->dtype != u->owner->param_dtype;
    return converts ? rs_cast(x, u->owner->param_dtype) : x;
}

static rs_tensor *leave(void *arg, rs_tensor *y)
{
    unit *u = arg;
    if (u->frees_after_forward || !u->flat->storage->context->grad_enabled)
        rsi_evict(u->flat);
    return rsi_before_backward(y, u->trainable, before_backward,
                               &(call){u, u->began, u->owner->clock}, sizeof(call));
}

/* ---- Wrapping ---- */

static int count_units(const rs_module *module)
{
    int count = module->fsdp_unit;
    for (int i = 0; i < rs_child_count(module); i++)
        count += count_units(rs_child_at(module, i));
    return count;
}

static void open_unit(fsdp *f, rs_module *module, bool frees_after_forward)
{
    static const rsi_wrapping wrapping = {enter, leave};
    unit *u = &f->units[f->unit_count++];
    *u = (unit){f, .frees_after_forward = frees_after_forward,
                .members =
                    rs_scope_alloc(f->rank, rs_param_count(module) * (int64_t)sizeof(member))};
    module->wrapping = &wrapping;
    module->wrapping_arg = u;
}

/* Gives each parameter to the innermost unit around it, but a shared one to the root. */
static void collect(fsdp *f, rs_module *module, unit *around, rs_sharding sharding)
{
    if (module->wrapping && module->wrapping_arg != &f->units[0])
        rsi_refuse(f->rank, "fsdp: the unit \"%s\" is in the tree twice", module->name);
    if (rs_rank_status(f->rank))
        return;
    if (module->fsdp_unit && !module->wrapping) {
        open_unit(f, module, sharding == RS_FULL_SHARD);
        around = module->wrapping_arg;
    }
    for (int i = 0; around->members && i < module->own_params.count; i++) {
        rs_tensor *param = module->own_params.items[i];
        if (!param->shared)
            around->members[around->count++].whole = param;
    }
    for (int i = 0; i < rs_child_count(module); i++)
        collect(f, rs_child_at(module, i), around, sharding);
}

static void shard_unit(unit *u, rs_module *wrapper, rs_dtype dtype)
{
    const fsdp *f = u->owner;
    int64_t total = 0;
    for (member *m = u->members; m < u->members + u->count; total += m++->whole->numel)
        m->offset = total;
    int64_t length = rsi_ceil_div(total, rs_group_size(f->group)),
            first = length * rs_group_index(f->group);
    u->shard = rsi_zeros(f->rank, dtype, RS_SHAPE(length), RS_MEMORY_PARAMETERS);
    u->flat = rsi_evicted(f->rank, f->param_dtype, RS_SHAPE(length * rs_group_size(f->group)),
                          RS_MEMORY_PARAMETERS);

    for (member *m = u->members; m < u->members + u->count; m++) {
        rs_tensor *whole = m->whole;
        int64_t begin = rsi_min(rsi_max(first - m->offset, 0), whole->numel);
        int64_t end = rsi_min(rsi_max(first + length - m->offset, 0), whole->numel);
        m->piece_offset = end > begin ? m->offset + begin - first : 0;
        rs_tensor *piece = rsi_view(u->shard, m->piece_offset, RS_SHAPE(end - begin));
        if (whole->dtype != dtype)
            rsi_refuse(f->rank, "fsdp: %s is %s, but the first parameter is %s", whole->name,
                       rs_dtype_name(whole->dtype), rs_dtype_name(dtype));
        rs_copy_(piece, rsi_view(whole, begin, RS_SHAPE(end - begin)));
        u->name = u->name ? u->name : whole->name;
        m->piece = rsi_add_piece(wrapper, piece, whole, begin);
        rsi_rebind(whole, rsi_view(u->flat, m->offset, whole->shape));
        if (whole->node) {
            u->trainable = whole;
            rs_on_grad(whole, join_backward, u);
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
    return rs_forward(self->inner, x);
}

rs_module *rs_fsdp_with(rs_module *module, rs_group *group, rs_sharding sharding,
                        rs_group *replicas, rs_dtype param_dtype, rs_dtype reduce_dtype)
{
    if (!rsi_check_replicas("fsdp", module, group) ||
        (replicas && !rsi_check_replicas("fsdp", module, replicas)))
        return NULL;
    if ((unsigned)sharding > RS_SHARD_GRAD_OP || !rs_dtype_is_float(param_dtype) ||
        !rs_dtype_is_float(reduce_dtype) || rs_param_count(module) == 0)
        return rsi_refuse(
            module->rank,
            "fsdp: it needs a known sharding, float types, and a module with parameters");
    fsdp *f = rs_scope_alloc(module->rank, sizeof *f);
    unit *units = rs_scope_alloc(module->rank, (count_units(module) + 1) * (int64_t)sizeof(unit));
    rs_module *wrapper = rs_module_new(module->rank, "", forward, NULL, 0);
    if (!wrapper || !f || !units)
        return NULL;
    *f = (fsdp){module->rank, group, replicas, param_dtype, reduce_dtype, units, .pass_began = 1};

    /* The root's backward follows its forward at once, so freeing it in between would gain nothing.
     */
    open_unit(f, module, false);
    collect(f, module, &units[0], sharding);
    for (int i = 0; units[0].members && i < rs_param_count(module); i++)
        if (rs_param_at(module, i)->shared)
            units[0].members[units[0].count++].whole = rs_param_at(module, i);
    rs_dtype dtype = rs_param_at(module, 0)->dtype;
    for (int i = 0; i < f->unit_count && !rs_rank_status(f->rank); i++)
        shard_unit(&units[i], wrapper, dtype);
    wrapper->inner = module;
    wrapper->shard_group = group;
    rsi_list_append(f->rank, &wrapper->children, module);
    restart_peaks(f->rank);
    return rs_rank_status(f->rank) ? NULL : wrapper;
}

rs_module *rs_fsdp(rs_module *module, rs_group *group, rs_sharding sharding)
{
    rs_dtype dtype = rs_param_count(module) ? rs_param_at(module, 0)->dtype : RS_F32;
    return rs_fsdp_with(module, group, sharding, NULL, dtype, dtype);
}

rs_module *rs_fsdp_unit(rs_module *module)
{
    if (module)
        module->fsdp_unit = true;
    return module;
}
