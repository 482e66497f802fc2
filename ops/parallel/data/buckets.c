/* Flat gradient buffers, and ZeRO's first stage (Rajbhandari et al. 2020).
 *
 * An all-reduce is a reduce-scatter followed by an all-gather. The distributed optimizer does its
 * update between the two: each dp rank receives one shard of the averaged gradient, updates that
 * shard, and gathers parameters in place of gradients. The traffic is the same, and the optimizer's
 * state shrinks by the number of ranks. Shards ignore where parameters begin and end. */
#include "buckets.h"

/* In elements, as in Megatron, where they keep kernels aligned. */
enum { PARAM_ALIGNMENT = 64, BUCKET_ALIGNMENT = 128 };

static rs_tensor *own_shard(const rsi_bucket *b, const rs_tensor *flat)
{
    return rsi_view(flat, b->own_first, RS_SHAPE(b->own_count));
}

/* Averaging in the collective (Megatron's average_in_collective) saves a pass over the bucket. */
static void reduce(rsi_bucket *b, bool async)
{
    rs_group *dp = b->all->dp;
    b->reduced = true;
    if (rs_group_size(dp) == 1)
        return;
    rs_label(b->all->rank, b->name);
    if (b->params && async)
        b->reduction = rs_reduce_scatter_async(own_shard(b, b->grads), b->grads, dp, RS_AVG);
    else if (b->params)
        rs_reduce_scatter(own_shard(b, b->grads), b->grads, dp, RS_AVG);
    else if (async)
        b->reduction = rs_all_reduce_async(b->grads, dp, RS_AVG);
    else
        rs_all_reduce(b->grads, dp, RS_AVG);
}

static void on_gradient(void *arg)
{
    const rsi_bucketed *member = arg;
    rsi_bucket *b = member->bucket;
    if (b->reduced)
        rsi_refuse(
            b->all->rank,
            "%s got a gradient after its bucket was reduced; call rs_zero_grad after each step, "
            "and turn gradient sync off for all but the last micro-batch",
            member->param->name);
    else if (b->all->flags & RS_GRID_OVERLAP_GRAD_REDUCE && !b->chunk->no_sync && --b->missing == 0)
        reduce(b, true);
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
            reduce(b, false);
        rs_wait(b->reduction);
        b->reduction = NULL;
    }
}

void rsi_zero_buckets(rsi_buckets *buckets)
{
    for (rsi_bucket *b = buckets->at; b < buckets->at + buckets->count; b++) {
        rs_wait(b->reduction); /* of a step that was skipped */
        b->reduction = NULL;
        rs_fill_(b->grads, 0);
        b->missing = b->size;
        b->reduced = false;
    }
}

static void start_gather(rsi_bucket *b)
{
    if (!b->stale || b->gather)
        return;
    rs_label(b->all->rank, b->name);
    b->gather = rs_all_gather_async(b->params, own_shard(b, b->params), b->all->dp);
}

static void finish_gather(rsi_bucket *b)
{
    if (b->stale && !b->gather) {
        rs_label(b->all->rank, b->name);
        rs_all_gather(b->params, own_shard(b, b->params), b->all->dp);
    }
    rs_wait(b->gather);
    b->gather = NULL;
    b->stale = false;
}

/* Forward meets the buckets in reverse, so the one before this is needed next. */
static void before_use(void *arg)
{
    rsi_bucket *b = arg;
    if (!b->stale)
        return;
    start_gather(b);
    finish_gather(b);
    if (b > b->all->at && b[-1].chunk == b->chunk)
        start_gather(b - 1);
}

void rsi_finish_gathers(rsi_buckets *buckets)
{
    for (int i = buckets->count - 1; i >= 0; i--)
        finish_gather(&buckets->at[i]);
}

void rsi_publish_params(rsi_buckets *buckets)
{
    for (int i = 0; i < buckets->count; i++)
        buckets->at[i].stale = buckets->at[i].params && rs_group_size(buckets->dp) > 1;
    if (!(buckets->flags & RS_GRID_OVERLAP_PARAM_GATHER))
        rsi_finish_gathers(buckets);
}

/* ---- Layout ---- */

static int64_t least_common_multiple(int64_t a, int64_t b)
{
    int64_t multiple = a;
    while (multiple % b)
        multiple += a;
    return multiple;
}

/* Makes a bucket of the members from `first` on, which take `length` elements. */
static void close_bucket(rsi_buckets *all, const rs_module *chunk, int first, int64_t length)
{
    if (first == all->member_count)
        return;
    const rs_tensor *lead = all->members[first].param;
    bool distributed = all->flags & RS_GRID_DISTRIBUTED;
    int shards = distributed ? rs_group_size(all->dp) : 1, size = all->member_count - first;
    if (distributed)
        length = rsi_round_up(length, least_common_multiple(shards, BUCKET_ALIGNMENT));
    rsi_bucket *b = &all->at[all->count++];
    *b = (rsi_bucket){all,
                      chunk,
                      lead->name,
                      .own_first = distributed ? length / shards * rs_group_index(all->dp) : 0,
                      .own_count = length / shards,
                      .size = size,
                      .missing = size};
    b->params = distributed
                    ? rsi_zeros(all->rank, lead->dtype, RS_SHAPE(length), RS_MEMORY_PARAMETERS)
                    : NULL;

    for (rsi_bucketed *m = &all->members[first]; m < all->members + all->member_count; m++) {
        m->bucket = b;
        rsi_rebind(m->param,
                   b->params ? rs_copy_(rsi_view(b->params, m->offset, m->param->shape), m->param)
                             : NULL);
        m->param->before_use = before_use;
        m->param->before_use_arg = b;
    }
    b->grads =
        rsi_zeros(all->rank, rs_dtype_wide(lead->dtype), RS_SHAPE(length), RS_MEMORY_GRADIENTS);
    for (rsi_bucketed *m = &all->members[first]; m < all->members + all->member_count; m++) {
        rs_set_grad(m->param, rsi_view(b->grads, m->offset, m->param->shape));
        rs_on_grad(m->param, on_gradient, m);
    }
}

static void lay_out_chunk(rsi_buckets *all, const rs_module *chunk, int64_t bucket_elements)
{
    bool distributed = all->flags & RS_GRID_DISTRIBUTED;
    int first = all->member_count;
    int64_t length = 0;
    for (int i = rs_param_count(chunk) - 1; i >= 0 && !rs_rank_status(all->rank); i--) {
        rs_tensor *param = rs_param_at(chunk, i);
        if (!param->node || param->before_use) /* frozen, or shared with an earlier chunk */
            continue;
        /* Alone in a bucket, the copies of a tied parameter are cut into the same shards on every
         * stage. */
        bool alone = distributed && param->tied_over;
        if (alone) {
            close_bucket(all, chunk, first, length);
            first = all->member_count, length = 0;
        }
        length = rsi_round_up(length, distributed ? PARAM_ALIGNMENT : 1);
        all->members[all->member_count++] = (rsi_bucketed){param, NULL, length};
        length += param->numel;
        if (alone || length >= bucket_elements) {
            close_bucket(all, chunk, first, length);
            first = all->member_count, length = 0;
        }
    }
    close_bucket(all, chunk, first, length);
}

bool rsi_make_buckets(rsi_buckets *buckets, rs_module *const *chunks, int count, rs_mesh *grid,
                      unsigned flags, int64_t bucket_elements)
{
    rs_rank *rank = chunks[0]->rank;
    int64_t params = 0;
    for (int i = 0; i < count; i++)
        params += rs_param_count(chunks[i]);
    *buckets =
        (rsi_buckets){rank, rs_mesh_group(grid, "dp"), flags,
                      .at = rs_scope_alloc(rank, params * (int64_t)sizeof(rsi_bucket)),
                      .members = rs_scope_alloc(rank, params * (int64_t)sizeof(rsi_bucketed))};
    if (!buckets->at || !buckets->members)
        return false;
    if (bucket_elements == 0)
        bucket_elements = rsi_max(40000000, INT64_C(1000000) * rs_group_size(buckets->dp));
    /* Only the first chunk of the first stage ends the backward; the others' reductions hide behind
     * it. */
    bool splits =
        flags & RS_GRID_OVERLAP_GRAD_REDUCE && rs_group_index(rs_mesh_group(grid, "pp")) == 0;
    for (int i = 0; i < count; i++)
        lay_out_chunk(buckets, chunks[i], splits && i == 0 ? bucket_elements : INT64_MAX);
    return !rs_rank_status(rank);
}
