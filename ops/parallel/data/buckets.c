/* The grid optimizer's gradient buckets, as in Megatron's DistributedDataParallel.
 *
 * Gradients are views of a few flat buffers, so that one all-reduce averages many. Parameters lie
 * in the reverse of their order, which is the order in which backward reaches them; with overlap, a
 * bucket is sent as soon as it is full. The distributed optimizer, zero.c, reduce-scatters instead.
 * Parameters that name their own replicas, as experts do, have buckets of their own. */
#include "buckets.h"

#include <ranksim/collective.h>
#include <ranksim/math.h>

#include "grad_sync.h"
#include "grid_marks.h"
#include "module.h"
#include "zero.h"

static bool is_distributed(const rsi_buckets *all)
{
    return all->flags & RS_GRID_DISTRIBUTED;
}

/* Averaging in the collective (Megatron's average_in_collective) saves a pass over the bucket. */
static void reduce(rsi_bucket *b)
{
    b->reduced = true;
    if (rs_group_size(b->replicas) == 1)
        return;
    if (is_distributed(b->all)) {
        rsi_zero_scatter_grads(b);
    } else {
        rs_label(b->all->rank, b->name);
        rs_all_reduce(b->grads, b->replicas, RS_AVG);
    }
}

static void start_reduction(rsi_bucket *b)
{
    b->reduced = true;
    if (rs_group_size(b->replicas) == 1)
        return;
    if (is_distributed(b->all)) {
        b->reduction = rsi_zero_scatter_grads_async(b);
    } else {
        rs_label(b->all->rank, b->name);
        b->reduction = rs_all_reduce_async(b->grads, b->replicas, RS_AVG);
    }
}

static void on_gradient(void *arg)
{
    const rsi_bucketed *member = arg;
    rsi_bucket *b = member->bucket;
    if (b->reduced) {
        rsi_refuse(
            b->all->rank,
            "%s got a gradient after its bucket was reduced; call rs_zero_grad after each step, "
            "and turn gradient sync off for all but the last micro-batch",
            member->param->name);
    } else if (b->all->flags & RS_GRID_OVERLAP_GRAD_REDUCE && rsi_syncs_grads(b->chunk)) {
        b->missing--;
        if (b->missing == 0)
            start_reduction(b);
    }
}

/* An expert has fewer replicas than dp has ranks, but its gradient sums the tokens of them all. */
static void average_over_dp(const rsi_bucket *b)
{
    int replicas = rs_group_size(b->replicas), dp = rs_group_size(b->all->dp);
    if (replicas != dp)
        rs_mul_scalar_(rsi_view(b->grads, b->own_first, RS_SHAPE(b->own_count)),
                       (double)replicas / dp);
}

void rsi_finish_reductions(rsi_buckets *buckets)
{
    for (rsi_bucket *b = buckets->at; b < buckets->at + buckets->count; b++) {
        if (!b->reduced && buckets->flags & RS_GRID_OVERLAP_GRAD_REDUCE)
            rsi_refuse(buckets->rank,
                       "optim_step: %d of the %d parameters in the bucket of %s got no last "
                       "gradient, so its reduction never started",
                       b->missing, b->size, b->name);
        else if (!b->reduced)
            reduce(b);
        rs_wait(b->reduction);
        b->reduction = NULL;
        average_over_dp(b);
    }
}

void rsi_clear_buckets(rsi_buckets *buckets)
{
    for (rsi_bucket *b = buckets->at; b < buckets->at + buckets->count; b++) {
        rs_wait(b->reduction); /* of a step that was skipped */
        b->reduction = NULL;
        rsi_zero_lazily(b->grads, "zero_grad");
        b->missing = b->size;
        b->reduced = false;
    }
}

/* ---- Layout ---- */

static rs_group *replicas_of(const rsi_buckets *all, const rs_tensor *param)
{
    rs_group *named = rsi_grid_marks_of(param).replicas;
    return named ? named : all->dp;
}

/* Not if it is frozen, or has a place already, perhaps from an earlier chunk that shares it. */
static bool needs_place(const rs_tensor *param)
{
    return param->node && !rsi_grid_marks_of(param).bucketed;
}

/* Makes a bucket of the members from `first` on, which take `length` elements. */
static void close_bucket(rsi_buckets *all, const rs_module *chunk, int first, int64_t length)
{
    if (first == all->member_count)
        return;
    rsi_bucketed *members = &all->members[first];
    const rs_tensor *lead = members->param;
    int size = all->member_count - first;
    rsi_bucket *b = &all->at[all->count++];
    *b = (rsi_bucket){.all = all,
                      .chunk = chunk,
                      .name = lead->name,
                      .replicas = replicas_of(all, lead),
                      .own_count = length,
                      .size = size,
                      .missing = size};
    if (is_distributed(all))
        length = rsi_zero_shard_bucket(b, members, length);

    b->grads =
        rsi_zeros(all->rank, rs_dtype_wide(lead->dtype), RS_SHAPE(length), RS_MEMORY_GRADIENTS);
    for (rsi_bucketed *m = members; m < members + size; m++) {
        m->bucket = b;
        rsi_mark_bucketed(m->param);
        rs_set_grad(m->param, rsi_view(b->grads, m->offset, m->param->shape));
        rs_on_grad(m->param, on_gradient, m);
    }
}

/* Those of the chunk's parameters that have these replicas. */
static void lay_out(rsi_buckets *all, const rs_module *chunk, const rs_group *replicas,
                    int64_t bucket_elements)
{
    bool distributed = is_distributed(all);
    int first = all->member_count;
    int64_t length = 0;
    for (int i = rs_param_count(chunk) - 1; i >= 0 && !rs_rank_status(all->rank); i--) {
        rs_tensor *param = rs_param_at(chunk, i);
        if (!needs_place(param) || replicas_of(all, param) != replicas)
            continue;
        /* Alone in a bucket, a tied parameter is cut into the same shards on every stage. */
        bool alone = distributed && rsi_grid_marks_of(param).tied_over;
        if (alone) {
            close_bucket(all, chunk, first, length);
            first = all->member_count, length = 0;
        }
        if (distributed)
            length = rsi_zero_param_offset(length);
        all->members[all->member_count++] = (rsi_bucketed){param, NULL, length};
        length += param->numel;
        if (alone || length >= bucket_elements) {
            close_bucket(all, chunk, first, length);
            first = all->member_count, length = 0;
        }
    }
    close_bucket(all, chunk, first, length);
}

static void lay_out_chunk(rsi_buckets *all, const rs_module *chunk, int64_t bucket_elements)
{
    for (int i = rs_param_count(chunk) - 1; i >= 0 && !rs_rank_status(all->rank); i--)
        if (needs_place(rs_param_at(chunk, i)))
            lay_out(all, chunk, replicas_of(all, rs_param_at(chunk, i)), bucket_elements);
}

bool rsi_make_buckets(rsi_buckets *buckets, rs_module *const *chunks, int count, const rs_group *pp,
                      rs_group *dp, unsigned flags, int64_t bucket_elements)
{
    rs_rank *rank = chunks[0]->rank;
    int64_t params = 0;
    for (int i = 0; i < count; i++)
        params += rs_param_count(chunks[i]);
    *buckets =
        (rsi_buckets){.rank = rank,
                      .dp = dp,
                      .flags = flags,
                      .at = rs_scope_alloc(rank, params * (int64_t)sizeof(rsi_bucket)),
                      .members = rs_scope_alloc(rank, params * (int64_t)sizeof(rsi_bucketed))};
    if (!buckets->at || !buckets->members)
        return false;
    if (bucket_elements == 0) /* Megatron's default */
        bucket_elements = rsi_max(40000000, INT64_C(1000000) * rs_group_size(buckets->dp));
    /* Only the first stage's first chunk gains by several buckets. It ends the backward, and the
     * other chunks' reductions hide behind it. */
    bool splits = flags & RS_GRID_OVERLAP_GRAD_REDUCE && rs_group_index(pp) == 0;
    for (int i = 0; i < count; i++)
        lay_out_chunk(buckets, chunks[i], splits && i == 0 ? bucket_elements : INT64_MAX);
    return !rs_rank_status(rank);
}
