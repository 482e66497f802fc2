/* The mixed-precision step on the tp, dp and pp grid (Micikevicius et al. 2018; Megatron-LM).
 *
 * The model is in 16 bits, in which small updates would be lost, so the optimizer updates an f32
 * master and rounds it into the model. A rank does so for its shard of each parameter: all of it,
 * or under ZeRO the stretch that lies in the rank's shard of the bucket. step() is the outline, and
 * buckets.c and zero.c have the traffic over dp.
 *
 * It follows Megatron-LM core_v0.12.1, but has no loss scale. */
#include <math.h>

#include "buckets.h"
#include "chunks.h"
#include "clip.h"
#include "exchange.h"
#include "grid_axes.h"
#include "grid_marks.h"
#include "module.h"
#include "optim.h"
#include "residual.h"
#include "zero.h"

typedef struct {
    const rs_tensor *whole;
    rsi_grid_marks marks;
    rs_tensor *value, *grad;
    rs_tensor *master, *residual; /* at most one of them */
    bool counts;                  /* in the norm */
} param_shard;

typedef struct {
    rsi_buckets buckets;
    rs_group *tp, *norm_group;
    bool has_experts;    /* or other parameters that name their replicas */
    param_shard *shards; /* as the optimizer's slots */
    bool grads_spent;    /* a step has summed and clipped them in place */
    double max_norm, norm;
} grid_state;

/* Under sequence parallelism; tp peers have equal layouts, so one all-reduce serves all. */
static void sum_partial_grads(rs_optim *optim)
{
    const grid_state *state = optim->state;
    rs_tensor **grads =
        rs_scope_alloc(optim->rank, optim->slot_count * (int64_t)sizeof(rs_tensor *));
    int count = 0;
    for (int i = 0; grads && i < optim->slot_count; i++)
        if (state->shards[i].marks.partial_grad)
            grads[count++] = state->shards[i].grad;
    if (count == 0 || rs_group_size(state->tp) == 1)
        return;
    rs_tensor *joined = rsi_count_as(rs_cat(grads, count, 0), RS_MEMORY_GRADIENTS);
    rs_label(optim->rank, "partial gradients");
    rs_all_reduce(joined, state->tp, RS_SUM);
    for (int64_t i = 0, at = 0; i < count; at += grads[i++]->numel)
        rs_copy_(grads[i], rs_slice(joined, 0, at, grads[i]->numel));
}

static void sum_tied_grads(rs_optim *optim)
{
    const grid_state *state = optim->state;
    for (const param_shard *shard = state->shards; shard < state->shards + optim->slot_count;
         shard++) {
        if (shard->marks.tied_over) {
            rs_label(optim->rank, shard->whole->name);
            rs_all_reduce(shard->grad, shard->marks.tied_over, RS_SUM);
        }
    }
}

static double own_squares(const rs_optim *optim, bool of_experts)
{
    const grid_state *state = optim->state;
    double squares = 0;
    for (const param_shard *shard = state->shards; shard < state->shards + optim->slot_count;
         shard++)
        if (shard->counts && (shard->marks.replicas != NULL) == of_experts)
            squares += rsi_sum_of_squares(shard->grad);
    return squares;
}

/* Megatron sums the squares in f32, and looks for a NaN before the reduction over dp. Here they are
 * summed in f64, and the sum shows any NaN. */
static double global_norm(rs_optim *optim)
{
    const grid_state *state = optim->state;
    double squares = own_squares(optim, false), of_experts = own_squares(optim, true);
    /* Without ZeRO the norm's group leaves dp out, but the experts are spread over it. */
    bool distributed = state->buckets.flags & RS_GRID_DISTRIBUTED;
    if (state->has_experts && !distributed && rs_group_size(state->buckets.dp) > 1) {
        rs_label(optim->rank, "experts' gradient norm");
        rs_bus_all_reduce(state->buckets.dp, &of_experts, &of_experts, 1, RS_F64, RS_SUM, NULL);
    }
    squares += of_experts;
    if (rs_group_size(state->norm_group) > 1) {
        rs_label(optim->rank, "gradient norm");
        rs_bus_all_reduce(state->norm_group, &squares, &squares, 1, RS_F64, RS_SUM, NULL);
    }
    if (!isfinite(squares))
        rs_rank_fail(optim->rank, RS_ERR_CHECK, "optim_step: a gradient is NaN or infinite");
    return sqrt(squares);
}

static void update_shard(rs_optim *optim, const param_shard *shard, rsi_optim_slot *slot)
{
    const grid_state *state = optim->state;
    rsi_update update = optim->settings;
    update.step = ++slot->steps;
    /* Megatron spares 1-D parameters only when a learning-rate scheduler is used. */
    update.weight_decay = shard->whole->shape.ndim > 1 ? update.weight_decay : 0;
    update.first = rsi_writing(slot->states[0], "optim_step");
    update.second = rsi_writing(slot->states[1], "optim_step");
    update.rounded = rsi_writing(shard->master ? shard->value : NULL, "optim_step");
    update.residual = rsi_write(shard->residual, "optim_step");
    update.ties_to_even = state->buckets.flags & RS_GRID_DETERMINISTIC;
    rsi_apply_update(shard->value, shard->master ? shard->master : shard->value, shard->grad,
                     update);
}

static void step(rs_optim *optim)
{
    grid_state *state = optim->state;
    if (state->grads_spent)
        rsi_refuse(optim->rank, "optim_step: a step has used these gradients already; call "
                                "rs_zero_grad after each step");
    state->grads_spent = true;
    rsi_zero_finish_gathers(&state->buckets); /* of any bucket that forward did not use */
    rsi_finish_reductions(&state->buckets);
    sum_partial_grads(optim);
    sum_tied_grads(optim);
    state->norm = global_norm(optim);
    rsi_scale_grads(optim->params, rsi_clip_factor(state->norm, state->max_norm));

    rsi_observe_params(optim->params, true);
    for (int i = 0; i < optim->slot_count; i++)
        update_shard(optim, &state->shards[i], &optim->slots[i]);
    rsi_observe_params(optim->params, false);
    rsi_zero_publish_params(&state->buckets);
}

static void zero_grad(rs_optim *optim)
{
    grid_state *state = optim->state;
    state->grads_spent = false;
    rsi_clear_buckets(&state->buckets);
}

/* ---- The masters, for checkpoints ---- */

/* Where the residuals keep one more bit, if they do. */
static float *tie_flags(const grid_state *state, rs_tensor *second_moment)
{
    return state->buckets.flags & RS_GRID_DETERMINISTIC ? rsi_write(second_moment, "optim_master")
                                                        : NULL;
}

static rs_tensor *master(rs_optim *optim, int index)
{
    const char *op = "optim_master";
    const grid_state *state = optim->state;
    const param_shard *shard = &state->shards[index];
    rs_tensor *copy = rsi_converted(shard->master ? shard->master : shard->value,
                                    rs_dtype_wide(shard->value->dtype), op);
    if (!shard->residual)
        return copy;
    rs_tensor *second_moment =
        rsi_converted(optim->slots[index].states[1], RS_F32, op); /* merging clears the flags */
    float *merged = rsi_write(copy, op), *flags = tie_flags(state, second_moment);
    const uint16_t *high = rsi_read(shard->value, op), *low = rsi_read(shard->residual, op);
    if (!rs_rank_status(optim->rank))
        rsi_merge_masters(merged, high, low, flags, shard->value->numel);
    rs_release(second_moment);
    return copy;
}

static void set_master(rs_optim *optim, int index, const rs_tensor *values)
{
    const char *op = "optim_set_master";
    const grid_state *state = optim->state;
    const param_shard *shard = &state->shards[index];
    rs_tensor *wide = rsi_converted(values, rs_dtype_wide(shard->value->dtype), op);
    rsi_copy_into(shard->master, wide, op);
    rsi_copy_into(shard->value, wide, op);
    if (shard->residual) {
        const float *whole = rsi_read(wide, op);
        uint16_t *high = rsi_write(shard->value, op), *low = rsi_write(shard->residual, op);
        float *flags = tie_flags(state, optim->slots[index].states[1]);
        if (!rs_rank_status(optim->rank))
            rsi_split_masters(high, low, whole, flags, shard->value->numel);
    }
    rs_release(wide);
}

static void sync_params(rs_optim *optim, bool changed)
{
    grid_state *state = optim->state;
    if (changed)
        rsi_zero_publish_params(&state->buckets);
    rsi_zero_finish_gathers(&state->buckets);
}

static const rsi_optim_methods methods = {step, zero_grad, master, set_master, sync_params};

/* ---- Making it ---- */

/* Adds nothing if the parameter does not meet this rank's shard. */
static void make_shard(param_shard *shard, rs_module *holder, const rsi_bucketed *m,
                       const grid_state *state, bool counts)
{
    const rsi_bucket *b = m->bucket;
    int64_t begin = rsi_max(b->own_first - m->offset, 0),
            end = rsi_min(b->own_first + b->own_count - m->offset, m->param->numel);
    if (end <= begin)
        return;
    rs_shape shape = RS_SHAPE(end - begin);
    rs_dtype wide = rs_dtype_wide(m->param->dtype);
    rs_tensor *value = rsi_view(m->param, begin, shape);
    *shard = (param_shard){
        .whole = m->param,
        .marks = rsi_grid_marks_of(m->param),
        .value = rsi_add_param_shard(holder, value, m->param, begin),
        .grad = rsi_view(b->grads, m->offset + begin, shape),
        .counts = counts,
    };
    rs_set_grad(shard->value, shard->grad);
    if (state->buckets.flags & RS_GRID_REUSE_FP32_PARAM)
        shard->residual =
            rs_fill_(rsi_count_as(rs_empty(holder->rank, RS_I16, shape), RS_MEMORY_OPTIMIZER),
                     (int16_t)RSI_NO_RESIDUAL);
    else if (m->param->dtype != wide)
        shard->master =
            rsi_count_as(rsi_converted(shard->value, wide, "grid_adamw"), RS_MEMORY_OPTIMIZER);
}

static bool check_model(rs_rank *rank, rs_module *const *chunks, int count, unsigned flags,
                        int64_t bucket_elements)
{
    if (flags >= 2 * RS_GRID_DETERMINISTIC || bucket_elements < 0)
        return rsi_refuse(rank, "grid_adamw: it needs known flags and a bucket size of 0 or more");
    if (flags & RS_GRID_OVERLAP_PARAM_GATHER && !(flags & RS_GRID_DISTRIBUTED))
        return rsi_refuse(rank,
                          "grid_adamw: only the distributed optimizer has a gather to overlap");
    const rs_tensor *first = NULL;
    for (int c = 0; c < count; c++) {
        for (int i = 0; i < rs_param_count(chunks[c]); i++) {
            const rs_tensor *param = rs_param_at(chunks[c], i);
            if (!param->node) /* frozen, and so left alone */
                continue;
            first = first ? first : param;
            rs_dtype needed = flags & RS_GRID_REUSE_FP32_PARAM ? RS_BF16 : first->dtype;
            if (param->dtype != needed)
                return rsi_refuse(rank, "grid_adamw: %s is %s but needs to be %s", param->name,
                                  rs_dtype_name(param->dtype), rs_dtype_name(needed));
            if (rsi_has_grad_hook(param))
                return rsi_refuse(rank, "grid_adamw: %s is under DDP or another optimizer already",
                                  param->name);
        }
    }
    return !rs_rank_status(rank);
}

static rs_optim *new_optim(rs_module *const *chunks, int count, rs_mesh *grid, double lr,
                           unsigned flags, int64_t bucket_elements)
{
    rs_rank *rank = chunks[0]->rank;
    grid_state *state = rs_scope_alloc(rank, sizeof *state);
    rsi_grid_axes axes = rsi_axes_of_grid(grid, flags);
    if (!state ||
        !rsi_make_buckets(&state->buckets, chunks, count, axes.pp, axes.dp, flags,
                          bucket_elements) ||
        !rsi_check_uncut(&state->buckets, &axes))
        return NULL;
    const bool *counts = rsi_count_once(&state->buckets, axes.tp);
    state->has_experts = rsi_any_names_replicas(&state->buckets);
    state->tp = axes.tp;
    state->norm_group = axes.norm;
    state->norm = NAN;
    state->shards =
        rs_scope_alloc(rank, state->buckets.member_count * (int64_t)sizeof(param_shard));
    rs_module *holder = rs_module_new(rank, "", NULL, NULL, 0);
    for (int i = state->buckets.member_count - 1; i >= 0 && holder && counts && state->shards; i--)
        make_shard(&state->shards[rs_param_count(holder)], holder, &state->buckets.members[i],
                   state, counts[i]);

    rs_optim *optim = rsi_decouple_decay(rsi_optim_new(holder, &methods, RSI_ADAM, lr));
    if (!optim)
        return NULL;
    optim->state = state;
    optim->wide_state = true;
    for (int i = 0; i < optim->slot_count; i++)
        for (int which = 0; which < 2; which++)
            rs_release(rs_optim_state(optim, i, which));
    for (int i = 0; i < state->buckets.member_count; i++)
        rsi_guard_hooks(state->buckets.members[i].param, optim);
    for (int i = 0; i < count; i++)
        rsi_needs(optim, chunks[i]);
    return rs_rank_status(rank) ? NULL : optim;
}

rs_optim *rs_grid_adamw(rs_module *const *chunks, int count, rs_mesh *grid, double lr,
                        unsigned flags, int64_t bucket_elements)
{
    rs_rank *rank = rsi_owner_of_chunks("grid_adamw", chunks, count, rs_mesh_axis(grid, 0));
    if (!rank || !check_model(rank, chunks, count, flags, bucket_elements))
        return NULL;
    rs_scope_begin(rank);
    rs_optim *optim = new_optim(chunks, count, grid, lr, flags, bucket_elements);
    rsi_scope_end_into(rank, optim);
    return optim;
}

static grid_state *state_of(const rs_optim *optim, const char *op)
{
    optim = rsi_live_optim(optim, op);
    if (optim && optim->methods != &methods)
        return rsi_refuse(optim->rank, "this optimizer is not from rs_grid_adamw");
    return optim ? optim->state : NULL;
}

void rs_grid_set_clip(rs_optim *optim, double max_norm)
{
    grid_state *state = state_of(optim, "grid_set_clip");
    if (state && max_norm >= 0)
        state->max_norm = max_norm;
    else if (state)
        rsi_refuse(optim->rank, "grid_set_clip: the norm is %g, but must be 0 or more", max_norm);
}

double rs_grid_grad_norm(const rs_optim *optim)
{
    const grid_state *state = state_of(optim, "grid_grad_norm");
    return state ? state->norm : NAN;
}

void rs_grid_sync(rs_optim *optim)
{
    grid_state *state = state_of(optim, "grid_sync");
    if (!state)
        return;
    rs_scope_begin(optim->rank);
    sync_params(optim, false);
    rs_scope_end(optim->rank, NULL);
}
