/* Fully sharded data parallelism (Zhao et al. 2023), which is ZeRO's third stage.
 *
 * The model is cut into units. A unit's parameters are one flat vector, of which each member keeps
 * one shard (fsdp_wrap.c). The whole vector exists only while the unit works:
 *
 *     forward     all-gather, compute, free
 *     backward    all-gather, compute, free, reduce-scatter the gradient
 *
 * The optimizer sees only the shard, so its state is sharded too. Freeing keeps the tensors'
 * identity, so what forward saved for backward is valid again after the second all-gather.
 *
 * So a member holds its shards, the root and one more unit, where DDP holds the model. It pays with
 * three collectives a unit, where DDP's all-reduce counts as two. RS_SHARD_GRAD_OP (ZeRO's second
 * stage) does not free after forward, and so saves the second all-gather and less memory.
 *
 * Unlike PyTorch's, this FSDP has no prefetching and no no_sync: all-gathers block, and every
 * backward reduces. */
#include "fsdp.h"

#include <ranksim/collective.h>
#include <ranksim/math.h>

#include "map.h"
#include "replicas.h"

/* Mixed precision and hybrid sharding, at the end of the file. */
static rs_tensor *shard_in_param_dtype(const rsi_fsdp_unit *u);
static rs_tensor *input_in_param_dtype(const rsi_fsdp *f, rs_tensor *x);
static int early_divisor(const rsi_fsdp *f);
static rs_tensor *finish_average(const rsi_fsdp_unit *u, rs_tensor *sum);

/* ---- The two collectives ---- */

static void gather_params(const rsi_fsdp_unit *u)
{
    const rsi_fsdp *f = u->owner;
    if (u->count == 0)
        return;
    rs_tensor *shard = shard_in_param_dtype(u);
    const void *in = rsi_read(shard, "fsdp");
    rs_label(f->rank, u->name);
    rs_bus_all_gather(f->group, in, rsi_refill(u->flat), u->shard->numel, f->param_dtype, NULL);
    if (shard != u->shard)
        rs_release(shard);
}

/* Moves the gradients into one flat vector. A parameter without one counts as zeros. So if no
 * member uses it, weight decay and momentum still move it, which on one rank they would not. */
static rs_tensor *take_flat_grad(const rsi_fsdp_unit *u)
{
    const rsi_fsdp *f = u->owner;
    rs_tensor *flat = rsi_zeros(f->rank, f->reduce_dtype, u->flat->shape, RS_MEMORY_GRADIENTS);
    for (const rsi_fsdp_param *p = u->params; p < u->params + u->count; p++) {
        rs_tensor *grad = rs_has_grad(p->whole) ? rs_grad(p->whole) : NULL;
        rs_tensor *place = rsi_view(flat, p->offset, p->whole->shape);
        rsi_map_into(place, RSI_MAP_DIVIDE_BY, grad, NULL, early_divisor(f), 0, "fsdp");
        rs_release(grad);
        rs_clear_grad(p->whole);
    }
    return flat;
}

static void add_shard_grads(const rsi_fsdp_unit *u, const rs_tensor *mean)
{
    for (const rsi_fsdp_param *p = u->params; p < u->params + u->count; p++) {
        rs_tensor *grad = rsi_view(mean, p->shard_offset, p->shard->shape);
        if (rs_has_grad(p->shard))
            rs_add_(rs_grad(p->shard), grad, 1);
        else if (p->shard->node)
            rs_set_grad(p->shard, grad);
    }
}

static void scatter_grads(const rsi_fsdp_unit *u)
{
    const rsi_fsdp *f = u->owner;
    rs_scope_begin(f->rank);
    rs_tensor *flat = take_flat_grad(u);
    rs_tensor *sum =
        rsi_count_as(rs_empty(f->rank, f->reduce_dtype, u->shard->shape), RS_MEMORY_GRADIENTS);
    rs_label(f->rank, u->name);
    rs_reduce_scatter(sum, flat, f->group, RS_SUM);
    add_shard_grads(u, finish_average(u, sum));
    rs_scope_end(f->rank, NULL);
}

/* ---- When they run ----
 *
 * Members must reduce their units in one order, even if a parameter gets a gradient on only some of
 * them. So a unit is not done when its gradients have come, but when backward, which retraces
 * forward, is back at a time before the unit began. Time is a clock that ticks when a unit is
 * entered. For a root that calls A, B and then A again:
 *
 *     forward        clock   the call's (began, ended)
 *     enter root     1       (1, 4)
 *       A            2       (2, 2)
 *       B            3       (3, 3)
 *       A            4       (2, 4)     `began` is the unit's first call
 *
 *     backward       time    units that began later      then
 *     root           4       none                        (the root was never freed)
 *       A            4       none                        gather A
 *       B            3       none: A began at 2          gather B
 *       A            2       B: free it, reduce-scatter  (A is still there)
 *     the end                A and the root: the same
 */

/* One forward of a unit. */
typedef struct {
    rsi_fsdp_unit *unit;
    int64_t began, ended;
} call;

static rs_tensor *before_forward(void *unit, rs_tensor *x)
{
    rsi_fsdp_unit *u = unit;
    rsi_fsdp *f = u->owner;
    f->clock++;
    if (u == f->units) /* the root */
        f->pass_began = f->clock;
    if (u->began < f->pass_began)
        u->began = f->clock;
    gather_params(u);
    return input_in_param_dtype(f, x);
}

static void after_backward(rsi_fsdp_unit *u)
{
    rsi_evict(u->flat);
    u->in_backward = false;
    u->done_before = 0;
    if (u->trainable)
        scatter_grads(u);
}

static void before_backward(rs_node *node, rs_tensor *dy)
{
    const call *c = rs_saved_state(node);
    const rsi_fsdp *f = c->unit->owner;
    for (int i = f->unit_count - 1; i >= 0; i--)
        if (f->units[i].in_backward && f->units[i].done_before > c->ended)
            after_backward(&f->units[i]);
    rsi_fsdp_join_backward(c->unit);
    c->unit->done_before = c->began;
    if (!rsi_is_readable(c->unit->flat))
        gather_params(c->unit);
    rs_add_grad(node, 0, dy);
}

static rs_tensor *after_forward(void *unit, rs_tensor *y)
{
    rsi_fsdp_unit *u = unit;
    bool backward_may_follow = u->flat->storage->context->grad_enabled;
    if (u->frees_after_forward || !backward_may_follow)
        rsi_evict(u->flat);
    call c = {.unit = u, .began = u->began, .ended = u->owner->clock};
    return rsi_before_backward(u->owner->root, y, u->trainable, before_backward, &c, sizeof c);
}

const rsi_wrapping rsi_fsdp_wrapping = {.enter = before_forward, .leave = after_forward};

static void finish_backward(void *fsdp)
{
    rsi_fsdp *f = fsdp;
    for (int i = f->unit_count - 1; i >= 0; i--) {
        if (f->units[i].in_backward)
            after_backward(&f->units[i]);
        rsi_evict(f->units[i].flat);
    }
    f->in_backward = false;
    f->pass_began = ++f->clock;
}

void rsi_fsdp_join_backward(void *unit)
{
    rsi_fsdp_unit *u = unit;
    if (!u->owner->in_backward)
        rs_after_backward(u->owner->rank, finish_backward, u->owner);
    u->owner->in_backward = u->in_backward = true;
}

/* ---- Mixed precision and hybrid sharding ----
 *
 * Shards and their gradients keep the model's dtype, while units compute in param_dtype and reduce
 * in reduce_dtype. Hybrid sharding has several groups with the same shards, the replicas. */

/* The unit's shard itself, or a converted copy. */
static rs_tensor *shard_in_param_dtype(const rsi_fsdp_unit *u)
{
    rs_dtype dtype = u->owner->param_dtype;
    if (u->shard->dtype == dtype)
        return u->shard;
    return rsi_count_as(rsi_converted(u->shard, dtype, "fsdp"), RS_MEMORY_PARAMETERS);
}

static rs_tensor *input_in_param_dtype(const rsi_fsdp *f, rs_tensor *x)
{
    bool converts = x && rs_dtype_is_float(x->dtype) && x->dtype != f->param_dtype;
    return converts ? rs_cast(x, f->param_dtype) : x;
}

static int ranks_averaged(const rsi_fsdp *f)
{
    return rs_group_size(f->group) * rs_group_size(f->replicas);
}

/* Dividing partly before a 16-bit sum and partly after keeps it from overflow and underflow. */
static int early_divisor(const rsi_fsdp *f)
{
    int ranks = ranks_averaged(f), divisor = 1;
    while (ranks % divisor == 0 && divisor * divisor < ranks)
        divisor *= 2;
    return divisor;
}

/* From the group's sum to the mean over all ranks, in the shard's dtype. */
static rs_tensor *finish_average(const rsi_fsdp_unit *u, rs_tensor *sum)
{
    const rsi_fsdp *f = u->owner;
    if (rs_group_size(f->replicas) > 1) {
        rs_label(f->rank, u->name);
        rs_all_reduce(sum, f->replicas, RS_SUM);
    }
    rs_tensor *mean = f->reduce_dtype == u->shard->dtype
                          ? sum
                          : rs_empty(f->rank, u->shard->dtype, u->shard->shape);
    double late_divisor = (double)ranks_averaged(f) / early_divisor(f);
    return rsi_map_into(rsi_count_as(mean, RS_MEMORY_GRADIENTS), RSI_MAP_DIVIDE_BY, sum, NULL,
                        late_divisor, 0, "fsdp");
}
