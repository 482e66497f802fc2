#include "follow.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "arithmetic.h"
#include "layer.h"
#include "vectorize.h"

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

static double nudge_size(const rsi_run_rank *rank)
{
    const rsi_variant *variant = &rank->config->plan.variants[rank->variant];
    return 2 * variant->nudge * variant->nudge_gain; /* the weights are rounded already */
}

static void nudge(const rsi_run_rank *rank, const char *name, double *weights, int64_t first,
                  int64_t count)
{
    uint64_t seed = rank->config->plan.variants[rank->variant].nudge_seed << 48;
    uint64_t key = XXH3_64bits_withSeed(name, strlen(name), seed ^ (uint64_t)rank->step);
    double size = nudge_size(rank);
    for (int64_t i = first; size != 0 && i < first + count; i++, weights++) {
        int64_t draw = (int64_t)XXH3_64bits_withSeed(&i, sizeof i, key);
        *weights += *weights * size * (double)draw * 0x1p-63;
    }
}

void rsi_nudge_weights(const rsi_run_rank *rank, const char *name, double *weights, int64_t count)
{
    nudge(rank, name, weights, 0, count);
}

/* -1 if one is not finite. */
RSI_VECTORIZED static int64_t count_nonzero(const double *values, int64_t count)
{
    int64_t nonzero = 0, finite = 0;
    for (int64_t i = 0; i < count; i++) {
        nonzero += values[i] != 0;
        finite += fabs(values[i]) <= DBL_MAX;
    }
    return finite == count ? nonzero : -1;
}

/* Returns how many elements are not zero, or -1 if they cannot be followed. */
static int64_t copy_out(const rsi_run_rank *rank, rsi_assembly *assembly, rsi_array to)
{
    enum { BLOCK = 2048 };
    _Alignas(RSI_CACHE_LINE) double values[BLOCK];
    const rsi_record *record = assembly->spans[0].record;
    bool nudged = record->kind == RSI_UPDATE && nudge_size(rank) != 0;
    int64_t nonzero = 0;
    for (int64_t first = 0; first < assembly->whole.count; first += BLOCK) {
        int64_t count = rsi_min(BLOCK, assembly->whole.count - first);
        const void *stored = rsi_assembly_read(assembly, first, count);
        rsi_widen(values, stored, assembly->dtype, count);
        int64_t more = count_nonzero(values, count);
        if (more < 0)
            return -1;
        nonzero += more;
        if (nudged)
            nudge(rank, record->name, values, first, count);
        rs_convert(rsi_element(to, first), to.dtype, nudged ? values : stored,
                   nudged ? RS_F64 : assembly->dtype, count);
    }
    return assembly->fault ? -1 : nonzero;
}

/* As copy_out, for the leader's records of this name and kind. */
static int64_t fetch(rsi_run_rank *rank, const char *name, rsi_record_kind kind,
                     const rsi_region *region, rsi_array to)
{
    int count;
    const rsi_record **records =
        find_records(&rank->leader.updates, &(rsi_record){name, kind}, &count);
    if (!records)
        return -1;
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
    int64_t nonzero = fits ? copy_out(rank, &assembly, to) : -1;
    free(window);
    free(spans);
    return nonzero;
}

int64_t rsi_follow(rsi_run_rank *rank, const char *name, const rsi_region *region,
                   rsi_array gradient, rsi_array weights)
{
    if (!rank->leader.logs || !list_leaders_updates(rank))
        return -1;
    int64_t pushed = fetch(rank, name, RSI_GRADIENT, region, gradient);
    return pushed < 0 || fetch(rank, name, RSI_UPDATE, region, weights) < 0 ? -1 : pushed;
}
