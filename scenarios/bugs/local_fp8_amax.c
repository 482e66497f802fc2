/* Seen in Megatron-LM. A tensor has one FP8 scale, which comes from its largest magnitude on any
 * rank. The maxima are reduced over the data-parallel group only, so the tensor-parallel ranks
 * quantise their parts of one tensor with different scales. */
#include "bug_options.h"
#include "option_checks.h"
#include "small_model.h"

enum { TP = 2 };

static void record(rs_rank *r, rs_fp8 *fp8, rs_tensor *y)
{
    rs_record(r, "input_scale", rs_full(r, RS_F32, RS_SCALAR, rs_fp8_scale(fp8, RS_FP8_INPUT)));
    rs_record(r, "weight_scale", rs_full(r, RS_F32, RS_SCALAR, rs_fp8_scale(fp8, RS_FP8_WEIGHT)));
    rs_record(r, "y", y);
}

static void single(rs_rank *r)
{
    rs_fp8 *fp8 = rs_fp8_new(r, RS_FP8_E4M3, RS_FP8_CURRENT, NULL);
    rs_module *fc = rs_nn_linear(r, "fc", rs_int(r, "width"), TP * rs_int(r, "width"));
    while (rs_next_step(r)) {
        rs_tensor *x = own_rows(rs_world_group(r), "x");
        record(r, fp8, rs_fp8_linear(x, rs_param_at(fc, 0), rs_param_at(fc, 1), fp8));
    }
}

static void parallel(rs_rank *r)
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "dp,tp", (int[]){-1, TP});
    rs_group *dp = rs_mesh_group(mesh, "dp"), *tp = rs_mesh_group(mesh, "tp");
    rs_group *amax_group = rs_switch(r, "fixed") ? rs_mesh_group(mesh, "dp,tp") : dp;
    rs_fp8 *fp8 = rs_fp8_new(r, RS_FP8_E4M3, RS_FP8_CURRENT, amax_group);
    rs_module *fc = rs_nn_column_linear_with(r, "fc", rs_int(r, "width"), TP * rs_int(r, "width"),
                                             tp, RS_SEQUENCE_PARALLEL, fp8);
    while (rs_next_step(r)) {
        rs_tensor *y = rs_forward(fc, own_rows(rs_world_group(r), "x"));
        record(r, fp8, rs_as_shard(rs_as_shard(y, dp, 0), tp, 1));
    }
}

/* Both variants quantise the same values with the same scales, so FP8 adds nothing to the bound. */
static void prepare(rs_scenario *s, rs_rank *r)
{
    require_multiple(r, "ranks", "the tensor-parallel size", TP);
    if (rs_default_dtype(r) == RS_F64)
        rs_fail(r, "--dtype f64 cannot be combined with FP8");
    prepare_bug(s, r);
}

RS_SCENARIO(bug_local_fp8_amax, s, "FP8 maxima are reduced over data but not tensor parallelism")
{
    declare_bug(s, single, parallel);
    rs_low_precision(s, "FP8", RS_E4M3);
    rs_prepare(s, prepare);
}
