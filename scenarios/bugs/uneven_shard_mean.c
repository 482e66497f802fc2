/* Seen in PyTorch's DTensor. The mean of a sharded tensor is taken as the average of the shards'
 * means. That holds only if the shards are equal; three rows on two ranks are not. */
#include "bounds.h"
#include "bug_options.h"

static rs_tensor *draw(rs_rank *r)
{
    return rs_init_uniform(rs_empty(r, rs_default_dtype(r), RS_SHAPE(rs_int(r, "rows"), 4)), "x", 0,
                           1);
}

static void single(rs_rank *r)
{
    while (rs_next_step(r))
        rs_record(r, "mean", rs_mean(draw(r)));
}

static void parallel(rs_rank *r)
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "dp", (int[]){-1});
    while (rs_next_step(r)) {
        rs_tensor *x = draw(r), *local = rs_to_local(rs_distribute(x, mesh, "S0"));
        rs_tensor *share = rs_mul_scalar(rs_sum(local), 1 / (double)rs_numel(x));
        rs_sharded *mean = rs_switch(r, "fixed")
                               ? rs_from_local(share, mesh, "P", RS_SCALAR)
                               : rs_from_local(rs_mean(local), mesh, "Pavg", RS_SCALAR);
        rs_record(r, "mean", rs_full_tensor(mean));
    }
}

/* Each rank's share is rounded twice, and once more when it is added. */
static void prepare(rs_scenario *s, rs_rank *r)
{
    rs_compare(s, "parallel", "single", "mean",
               rounding_bound(rs_default_dtype(r), 2 + (double)rs_int(r, "ranks"), 1), 0);
}

RS_SCENARIO(bug_uneven_shard_mean, s, "The means of unequal shards get equal weight")
{
    declare_variants(s, single, parallel);
    rs_param_int(s, "rows", 3, "rows of the whole tensor");
    rs_limits(s, "rows=1..4096");
    rs_fuzz_ranges(s, "rows=1..20");
    rs_prepare(s, prepare);
}
