#include "follow.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "layer.h"

static int by_name_and_kind(const void *left, const void *right)
{
    const rsi_record *a = *(const rsi_record *const *)left, *b = *(const rsi_record *const *)right;
    int names = strcmp(a->name, b->name);
    return names ? names : (int)a->kind - (int)b->kind;
}

static bool list_leaders_updates(rsi_run_rank *rank)
{
    rsi_leader *leader = &rank->leader;
    if (leader->listed && leader->step == rank->step)
        return true;
    leader->listed = rsi_peek_at_updates(&leader->updates, leader->logs, leader->ranks, rank->step);
    leader->step = rank->step;
    if (!leader->listed)
        rs_rank_fail(rank->rank, RS_ERR_SYSTEM, "out of memory");
    else if (leader->updates.count > 1)
        qsort(leader->updates.at, (size_t)leader->updates.count, sizeof(const rsi_record *),
              by_name_and_kind);
    return leader->listed;
}

/* Where the leader's records of this name and kind begin. Sets `count`. */
static const rsi_record **find_records(const rsi_step_records *sorted, const rsi_record *key,
                                       int *count)
{
    const rsi_record **first = sorted->count ? bsearch(&key, sorted->at, (size_t)sorted->count,
                                                       sizeof(const rsi_record *), by_name_and_kind)
                                             : NULL;
    while (first && first > sorted->at && by_name_and_kind(first - 1, &key) == 0)
        first--;
    for (*count = 0; first && first + *count < sorted->at + sorted->count &&
                     by_name_and_kind(first + *count, &key) == 0;)
        ++*count;
    return first;
}

static bool fetch(rsi_run_rank *rank, const char *name, rsi_record_kind kind,
                  const rsi_region *region, double *values)
{
    int count;
    const rsi_record **records =
        find_records(&rank->leader.updates, &(rsi_record){name, kind}, &count);
    if (!records)
        return false;
    rsi_span *spans = rsi_calloc(rank->rank, (size_t)count, sizeof *spans);
    rsi_window *window = spans ? malloc(sizeof *window) : NULL;
    if (spans && !window)
        rs_rank_fail(rank->rank, RS_ERR_SYSTEM, "out of memory");

    rsi_assembly assembly = {0};
    for (int i = 0; window && i < count; i++)
        spans[i].record = records[i];
    if (window)
        rsi_assembly_begin(&assembly, spans, count, window);
    bool fits = rsi_readable(&assembly) && rsi_same_whole(&assembly.whole, region) &&
                assembly.whole.count == region->count;
    if (fits)
        rsi_assembly_gather(&assembly, values);
    free(window);
    free(spans);

    for (int64_t i = 0; fits && i < region->count; i++)
        fits = isfinite(values[i]);
    return fits && !assembly.fault;
}

void rsi_nudge_weights(const rsi_run_rank *rank, const char *name, double *weights, int64_t count)
{
    const rsi_variant *variant = &rank->config->plan.variants[rank->variant];
    uint64_t seed = variant->nudge_seed << 48 ^ (uint64_t)rank->step;
    uint64_t key = XXH3_64bits_withSeed(name, strlen(name), seed);
    double size = 2 * variant->nudge * variant->nudge_gain; /* they are rounded already */
    for (int64_t i = 0; size != 0 && i < count; i++) {
        int64_t draw = (int64_t)XXH3_64bits_withSeed(&i, sizeof i, key);
        weights[i] += weights[i] * size * (double)draw * 0x1p-63;
    }
}

int64_t rsi_follow(rsi_run_rank *rank, const char *name, const rsi_region *region, double *gradient,
                   double *weights)
{
    if (!rank->leader.logs || !list_leaders_updates(rank) ||
        !fetch(rank, name, RSI_GRADIENT, region, gradient) ||
        !fetch(rank, name, RSI_UPDATE, region, weights))
        return -1;
    rsi_nudge_weights(rank, name, weights, region->count);
    int64_t pushed = 0;
    for (int64_t i = 0; i < region->count; i++)
        pushed += gradient[i] != 0;
    return pushed;
}
