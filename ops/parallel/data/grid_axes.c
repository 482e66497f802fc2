#include "grid_axes.h"

#include <string.h>
#include <xxhash.h>

#include "grid_marks.h"
#include "tensor.h"

static void add_name(rsi_phrase *names, const char *name)
{
    rsi_append(names->text, sizeof names->text, "%s%s", *names->text ? "," : "", name);
}

static rs_group *group_along(rs_mesh *grid, rsi_phrase names)
{
    return *names.text ? rs_mesh_group(grid, names.text) : NULL;
}

/* Every axis but pp and tp counts as dp, as context parallelism does in Megatron. */
rsi_grid_axes rsi_axes_of_grid(rs_mesh *grid, unsigned flags)
{
    rsi_grid_axes axes = {0};
    rsi_phrase norm_names = {""};
    for (int dim = 0; dim < rs_mesh_ndim(grid); dim++) {
        const char *name = rsi_mesh_axis_name(grid, dim);
        bool is_pp = strcmp(name, "pp") == 0, is_tp = strcmp(name, "tp") == 0;
        if (is_pp || is_tp)
            *(is_pp ? &axes.pp : &axes.tp) = rs_mesh_axis(grid, dim);
        else
            add_name(&axes.dp_names, name);
        if (!is_pp && !is_tp && strcmp(name, "dp") != 0)
            axes.dp_has_more |= rs_group_size(rs_mesh_axis(grid, dim)) > 1;
        if (is_pp || is_tp || flags & RS_GRID_DISTRIBUTED)
            add_name(&norm_names, name);
    }
    axes.dp = group_along(grid, axes.dp_names);
    axes.norm = group_along(grid, norm_names);
    return axes;
}

static rs_group *named_replicas(const rsi_bucketed *member)
{
    return rsi_grid_marks_of(member->param).replicas;
}

bool rsi_any_names_replicas(const rsi_buckets *buckets)
{
    for (int i = 0; i < buckets->member_count; i++)
        if (named_replicas(&buckets->members[i]))
            return true;
    return false;
}

/* Averaging would mix up the parts of a parameter that another axis cuts, as ep cuts experts. */
bool rsi_check_uncut(const rsi_buckets *buckets, const rsi_grid_axes *axes)
{
    for (const rsi_bucketed *m = buckets->members; m < buckets->members + buckets->member_count;
         m++) {
        if (rs_group_size(m->bucket->replicas) == 1 || !(axes->dp_has_more || named_replicas(m)))
            continue;
        const rsi_region *own = &m->param->placement.region;
        rsi_region first = *own;
        rs_label(buckets->rank, m->param->name);
        rs_bus_broadcast(m->bucket->replicas, first.offset, own->ndim, RS_I64, 0, NULL);
        if (memcmp(first.offset, own->offset, sizeof first.offset) != 0)
            return rsi_refuse(buckets->rank,
                              "grid_adamw: the ranks %s%s hold different parts of %s, but its "
                              "gradient would be averaged over them; see rs_grid_mark_replicas",
                              named_replicas(m) ? "that are named as replicas" : "along ",
                              named_replicas(m) ? "" : axes->dp_names.text, m->param->name);
    }
    return !rs_rank_status(buckets->rank);
}

/* An expert may be cut over tp or not, whatever else cuts it, and tp ranks may even have different
 * ones. So they compare what they hold: [tp, members] hashes of a name and a place. */
static const uint64_t *holdings_over(rs_group *tp, const rsi_buckets *buckets)
{
    int64_t count = buckets->member_count;
    uint64_t *all = rs_scope_alloc(buckets->rank, rs_group_size(tp) * count * (int64_t)sizeof *all);
    if (!all)
        return NULL;
    uint64_t *own = all + rs_group_index(tp) * count;
    for (int64_t i = 0; i < count; i++) {
        const rs_tensor *param = buckets->members[i].param;
        const rsi_region *region = &param->placement.region;
        own[i] = XXH3_64bits_withSeed(region->offset, sizeof region->offset,
                                      XXH3_64bits(param->name, strlen(param->name)));
    }
    rs_label(buckets->rank, "parameters' places");
    rs_bus_all_gather(tp, own, all, count, RS_I64, NULL);
    return all;
}

static bool is_first_copy_over_tp(const rsi_buckets *buckets, int member, const rs_group *tp,
                                  const uint64_t *holdings)
{
    const rs_tensor *param = buckets->members[member].param;
    const rsi_region *region = &param->placement.region;
    int64_t self = rs_group_index(tp), count = buckets->member_count;
    if (!holdings)
        return self == 0 || rsi_product(region->global, region->ndim) > param->numel;
    for (int64_t peer = 0; peer < self; peer++)
        if (holdings[peer * count + member] == holdings[self * count + member])
            return false;
    return true;
}

/* A copy counts on one tp rank, and a tied one on one stage. Without ZeRO, which leaves each
 * replica a shard of its own, an expert counts on its first replica. */
const bool *rsi_count_once(const rsi_buckets *buckets, rs_group *tp)
{
    bool compares = rsi_any_names_replicas(buckets) && rs_group_size(tp) > 1;
    const uint64_t *holdings = compares ? holdings_over(tp, buckets) : NULL;
    bool *counts = rs_scope_alloc(buckets->rank, buckets->member_count * (int64_t)sizeof *counts);
    for (int i = 0; counts && i < buckets->member_count; i++) {
        rsi_grid_marks marks = rsi_grid_marks_of(buckets->members[i].param);
        counts[i] = is_first_copy_over_tp(buckets, i, tp, holdings) &&
                    rs_group_index(marks.tied_over) == 0 &&
                    (buckets->flags & RS_GRID_DISTRIBUTED || rs_group_index(marks.replicas) == 0);
    }
    return counts;
}
