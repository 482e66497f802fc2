/* ZeRO's first stage (Rajbhandari et al. 2020), which Megatron calls the distributed optimizer.
 *
 * Under plain data parallelism every rank gets the whole averaged gradient and makes the same
 * update, so all keep the same masters and moments. But an all-reduce is a reduce-scatter followed
 * by an all-gather, and the update can go between the two. For a bucket on three ranks:
 *
 *                         rank 0       rank 1       rank 2
 *     backward            g0 g1 g2     g0 g1 g2     g0 g1 g2     each from its own batch
 *     reduce-scatter      G0 .  .      .  G1 .      .  .  G2     averaged
 *     update              W0 .  .      .  W1 .      .  .  W2     grid_optim.c
 *     all-gather          W0 W1 W2     W0 W1 W2     W0 W1 W2
 *
 * The same two collectives run, and a rank needs optimizer state only for its shard. A bf16
 * parameter costs 2 bytes, its gradient 4, its master 4 and its moments 8: 18 in all, and here
 * 6 + 12 / dp. Keeping a residual in place of the master (kernels/residual.c) makes the 12 a 10.
 *
 * Shards ignore where parameters begin and end, so a rank updates a stretch of some parameters and
 * nothing of others:
 *
 *     | fc2.bias | fc2.weight           | fc1.bias | fc1.weight        | padding |
 *     | rank 0                 | rank 1                 | rank 2                 |
 */
#include "zero.h"

#include <ranksim/collective.h>
#include <ranksim/math.h>

#include "module.h"

static rs_tensor *own_shard(const rsi_bucket *b, const rs_tensor *flat)
{
    return rsi_view(flat, b->own_first, RS_SHAPE(b->own_count));
}

/* Before the update. */
void rsi_zero_scatter_grads(rsi_bucket *b)
{
    rs_label(b->all->rank, b->name);
    rs_reduce_scatter(own_shard(b, b->grads), b->grads, b->replicas, RS_AVG);
}

/* After it. The model's parameters are views of b->params, so nothing needs copying back. */
static void gather_params(rsi_bucket *b)
{
    rs_label(b->all->rank, b->name);
    rs_all_gather(b->params, own_shard(b, b->params), b->replicas);
}

/* ---- With overlap: the reduce-scatter hides behind backward, the all-gather behind the next
 * forward. Until then a bucket is stale: the other ranks' shards hold old values. ---- */

rs_work *rsi_zero_scatter_grads_async(rsi_bucket *b)
{
    rs_label(b->all->rank, b->name);
    return rs_reduce_scatter_async(own_shard(b, b->grads), b->grads, b->replicas, RS_AVG);
}

static void start_gather(rsi_bucket *b)
{
    if (!b->stale || b->gather)
        return;
    rs_label(b->all->rank, b->name);
    b->gather = rs_all_gather_async(b->params, own_shard(b, b->params), b->replicas);
}

static void finish_gather(rsi_bucket *b)
{
    if (b->stale && !b->gather)
        gather_params(b);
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
    if (b > b->all->at && b[-1].chunk == b->chunk && b[-1].replicas == b->replicas)
        start_gather(b - 1);
}

void rsi_zero_finish_gathers(rsi_buckets *buckets)
{
    for (int i = buckets->count - 1; i >= 0; i--)
        finish_gather(&buckets->at[i]);
}

void rsi_zero_publish_params(rsi_buckets *buckets)
{
    for (int i = 0; i < buckets->count; i++)
        buckets->at[i].stale = buckets->at[i].params && rs_group_size(buckets->at[i].replicas) > 1;
    if (!(buckets->flags & RS_GRID_OVERLAP_PARAM_GATHER))
        rsi_zero_finish_gathers(buckets);
}

/* ---- Layout ---- */

/* In elements, as in Megatron, where they keep kernels aligned. */
enum { PARAM_ALIGNMENT = 64, BUCKET_ALIGNMENT = 128 };

static int64_t least_common_multiple(int64_t a, int64_t b)
{
    int64_t multiple = a;
    while (multiple % b)
        multiple += a;
    return multiple;
}

int64_t rsi_zero_param_offset(int64_t length)
{
    return rsi_round_up(length, PARAM_ALIGNMENT);
}

int64_t rsi_zero_shard_bucket(rsi_bucket *b, const rsi_bucketed *members, int64_t length)
{
    int shards = rs_group_size(b->replicas);
    length = rsi_round_up(length, least_common_multiple(shards, BUCKET_ALIGNMENT));
    b->own_count = length / shards;
    b->own_first = b->own_count * rs_group_index(b->replicas);

    b->params =
        rsi_zeros(b->all->rank, members->param->dtype, RS_SHAPE(length), RS_MEMORY_PARAMETERS);
    for (const rsi_bucketed *m = members; b->params && m < members + b->size; m++) {
        rs_tensor *place = rsi_view(b->params, m->offset, m->param->shape);
        rsi_rebind(m->param, rs_copy_(place, m->param));
        rsi_before_use(m->param, before_use, b);
    }
    return length;
}
