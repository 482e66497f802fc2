/* Distributed data parallelism (Li et al. 2020).
 *
 * Parameters are made equal once. They then stay equal only because every member applies the same
 * update to the same averaged gradient. Gradients live in flat buckets, so that one all-reduce
 * serves many, and a bucket is sent as soon as backward has filled it. Buckets go strictly in
 * order, because collectives match by order: one that fills early waits for those before it.
 *
 * PyTorch rebuilds its buckets after the first backward, in the order in which gradients came. Here
 * they are fixed at wrapping; from three ranks on, another layout changes the last bits. Modules
 * have no buffers to broadcast before each forward, and a frozen parameter is broadcast once. */
#include <ranksim/collective.h>
#include <ranksim/math.h>

#include "grad_sync.h"
#include "map.h"
#include "replicas.h"

enum { FIRST_BUCKET_BYTES = 1 << 20, BUCKET_BYTES = 25 << 20 };

typedef struct ddp ddp;

typedef struct {
    rs_tensor *flat;
    int size, missing; /* parameters: all of them, and those not yet filled in */
    const char *name;  /* of the first */
    rs_work *work;
} bucket;

typedef struct {
    ddp *owner;
    rs_tensor *tensor, *slot;
    bucket *bucket;
    bool arrived, filled; /* in this backward: its gradient, and its slot */
} ddp_param;

struct ddp {
    rs_module *module;
    rs_group *group;
    bool find_unused, in_backward;
    bool reducing; /* this backward synchronises */
    int count, bucket_count, buckets_sent;
    ddp_param *params;
    int32_t *used; /* by parameter: whether it has had a gradient since the last reduction */
    bucket *buckets;
};

static void send_full_buckets(ddp *d)
{
    for (; d->buckets_sent < d->bucket_count && d->buckets[d->buckets_sent].missing == 0;
         d->buckets_sent++) {
        bucket *b = &d->buckets[d->buckets_sent];
        rs_label(d->module->rank, b->name);
        b->work = rs_all_reduce_async(b->flat, d->group, RS_SUM);
    }
}

/* Scaling comes before the sum, as in PyTorch, which keeps a 16-bit sum in range. */
static void fill_slot(ddp_param *p)
{
    if (rs_has_grad(p->tensor)) {
        rsi_map_into(p->slot, RSI_MAP_AFFINE, rs_grad(p->tensor), NULL,
                     1.0 / rs_group_size(p->owner->group), -0.0, "ddp");
        rs_set_grad(p->tensor, p->slot);
    } else {
        rs_fill_(p->slot, 0);
    }
    p->filled = true;
    p->bucket->missing--;
    send_full_buckets(p->owner);
}

/* PyTorch complains only at the next forward, and the other ranks block meanwhile. */
static void refuse_unused(const ddp *d)
{
    char names[320] = "";
    for (int i = d->count - 1; i >= 0; i--)
        if (!d->params[i].filled)
            rsi_append(names, sizeof names, "%s%s", *names ? ", " : "", d->params[i].tensor->name);
    if (*names)
        rsi_refuse(d->module->rank,
                   "ddp: backward gave no gradient to %s; if that is meant, turn on find_unused",
                   names);
}

static void finish_reducing(ddp *d)
{
    if (!d->find_unused)
        refuse_unused(d);
    for (int i = 0; i < d->count; i++)
        if (!d->params[i].filled)
            fill_slot(&d->params[i]);
    if (d->find_unused) {
        rs_label(d->module->rank, "used parameters");
        rs_bus_all_reduce(d->group, d->used, d->used, d->count, RS_I32, RS_MAX, NULL);
    }
    for (int i = 0; i < d->bucket_count; i++)
        rs_wait(d->buckets[i].work);
    /* One that nobody used keeps its lack of a gradient, so that optimizers skip it. */
    for (int i = 0; i < d->count; i++) {
        if (d->used[i])
            rs_set_grad(d->params[i].tensor, d->params[i].slot);
        d->used[i] = false;
    }
}

static void finish_backward(void *arg)
{
    ddp *d = arg;
    if (d->reducing)
        finish_reducing(d);
    d->in_backward = d->reducing = false;
}

static void join_backward(ddp *d)
{
    if (d->in_backward)
        return;
    d->in_backward = true;
    d->buckets_sent = 0;
    for (int i = 0; i < d->count; i++)
        d->params[i].arrived = d->params[i].filled = false;
    for (int i = 0; i < d->bucket_count; i++) {
        d->buckets[i].missing = d->buckets[i].size;
        d->buckets[i].work = NULL;
    }
    rs_after_backward(d->module->rank, finish_backward, d);
}

static void on_gradient(void *arg)
{
    ddp_param *p = arg;
    join_backward(p->owner);
    p->arrived = true;
    p->owner->used[p - p->owner->params] = true;
    if (p->owner->reducing)
        fill_slot(p);
}

static void begin_reducing(rs_node *node, rs_tensor *dy)
{
    ddp *d = *(ddp *const *)rs_saved_state(node);
    join_backward(d);
    d->reducing = true;
    /* A parameter that only the loss uses, after the module's forward, has its gradient by now. */
    for (int i = 0; i < d->count; i++)
        if (d->params[i].arrived && !d->params[i].filled)
            fill_slot(&d->params[i]);
    rs_add_grad(node, 0, dy);
}

/* Whether to synchronise is decided here, at forward, as in PyTorch. */
static rs_tensor *leave(void *arg, rs_tensor *y)
{
    ddp *d = arg;
    if (!rsi_syncs_grads(d->module) || d->count == 0)
        return y;
    return rsi_before_backward(d->module, y, d->params[d->count - 1].tensor, begin_reducing, &arg,
                               sizeof arg);
}

/* Takes parameters from `first` until the bucket has `bytes`, and returns the next. */
static int make_bucket(ddp *d, int first, int64_t bytes)
{
    const rs_tensor *lead = d->params[first].tensor;
    int end = first;
    int64_t elements = 0;
    while (end < d->count && d->params[end].tensor->dtype == lead->dtype &&
           elements * rs_dtype_size(lead->dtype) < bytes)
        elements += d->params[end++].tensor->numel;

    bucket *b = &d->buckets[d->bucket_count++];
    *b = (bucket){rsi_zeros(lead->rank, lead->dtype, RS_SHAPE(elements), RS_MEMORY_GRADIENTS),
                  end - first, .name = lead->name};
    for (int64_t i = first, at = 0; i < end; at += d->params[i++].tensor->numel) {
        d->params[i].bucket = b;
        d->params[i].slot = rsi_view(b->flat, at, d->params[i].tensor->shape);
    }
    return end;
}

static rs_module *wrap(rs_module *module, rs_group *group, int64_t bucket_bytes, bool find_unused)
{
    static const rsi_wrapping wrapping = {NULL, leave};
    if (!rsi_check_replicas("ddp", module, group))
        return NULL;
    if (bucket_bytes < 0)
        return rsi_refuse(module->rank, "ddp: the bucket size is negative");
    int64_t count = rs_param_count(module);
    ddp *d = rs_scope_alloc(module->rank, sizeof *d);
    if (d)
        *d = (ddp){.module = module,
                   .group = group,
                   .find_unused = find_unused,
                   .params = rs_scope_alloc(module->rank, count * (int64_t)sizeof(ddp_param)),
                   .used = rs_scope_alloc(module->rank, count * (int64_t)sizeof(int32_t)),
                   .buckets = rs_scope_alloc(module->rank, count * (int64_t)sizeof(bucket))};
    if (!d || rs_rank_status(module->rank))
        return NULL;

    /* Backward reaches the last parameters first. */
    for (int i = (int)count - 1; i >= 0; i--) {
        rs_tensor *param = rs_param_at(module, i);
        rs_label(module->rank, param->name);
        rs_broadcast(param, group, 0);
        if (param->node) {
            d->params[d->count] = (ddp_param){d, param};
            rs_on_grad(param, on_gradient, &d->params[d->count++]);
            rsi_guard_node(param, module);
        }
    }
    for (int next = 0; next < d->count;)
        next = make_bucket(d, next,
                           bucket_bytes ? bucket_bytes
                           : next == 0  ? FIRST_BUCKET_BYTES
                                        : BUCKET_BYTES);
    module->wrapping = &wrapping;
    module->wrapping_arg = d;
    return rs_rank_status(module->rank) ? NULL : module;
}

rs_module *rs_ddp_with(rs_module *module, rs_group *group, int64_t bucket_bytes, bool find_unused)
{
    rs_scope_begin(rs_group_owner(group));
    module = wrap(module, group, bucket_bytes, find_unused);
    rsi_scope_end_into(rs_group_owner(group), module);
    return module;
}

rs_module *rs_ddp(rs_module *module, rs_group *group)
{
    return rs_ddp_with(module, group, 0, false);
}

static bool is_trainable(const rs_module *module)
{
    for (int i = 0; i < rs_param_count(module); i++)
        if (rs_param_at(module, i)->node)
            return true;
    return false;
}

/* Two wrappers would both claim the gradient of a parameter that two children share. */
static bool children_are_apart(const rs_module *module)
{
    for (int p = 0; p < rs_param_count(module); p++) {
        const rs_tensor *param = rs_param_at(module, p);
        int holders = 0;
        for (int i = 0; rsi_is_shared(param) && param->node && i < rs_child_count(module); i++)
            holders += rsi_holds_param(rs_child_at(module, i), param);
        if (holders > 1)
            return rsi_refuse(module->rank, "separate_ddp: two children share %s; use rs_ddp",
                              param->name);
    }
    return true;
}

rs_module *rs_separate_ddp(rs_module *module, rs_group *group, int64_t bucket_bytes,
                           bool find_unused)
{
    if (!rsi_live_module(module, "separate_ddp"))
        return rsi_refuse(rs_group_owner(group), "separate_ddp: the module is NULL");
    if (!children_are_apart(module))
        return NULL;
    for (int i = 0; i < rs_child_count(module); i++)
        if (is_trainable(rs_child_at(module, i)) &&
            !rs_ddp_with(rs_child_at(module, i), group, bucket_bytes, find_unused))
            return NULL;
    return module;
}
