#include "fp8_options.h"

void declare_fp8(rs_scenario *s)
{
    rs_param_choice(s, "fp8", "off|hybrid|e4m3|e5m2",
                    "multiply in FP8; hybrid is e4m3 with e5m2 for gradients");
    rs_param_choice(s, "fp8-recipe",
                    "delayed|current/tensorwise|blockwise|mx/mxfp8|mx-32x32/mxfp8-32x32|"
                    "te-delayed|te-blockwise|te-mx",
                    "how FP8 scales are chosen; te- is Transformer Engine's way");
    rs_fuzz_ranges(s, "fp8=off|off|off|hybrid|e4m3|e5m2");
}

rs_fp8 *fp8_from_options(rs_rank *r, rs_group *amax_group)
{
    if (rs_chose(r, "fp8", "off"))
        return NULL;
    return rs_fp8_new(r, (rs_fp8_format)(rs_choice(r, "fp8") - 1),
                      (rs_fp8_recipe)rs_choice(r, "fp8-recipe"), amax_group);
}

int64_t fp8_block_side(rs_rank *r)
{
    switch (rs_choice(r, "fp8-recipe")) {
    case RS_FP8_BLOCKWISE:
    case RS_FP8_TE_BLOCKWISE: return 128;
    case RS_FP8_MX:
    case RS_FP8_MX_SQUARE:
    case RS_FP8_TE_MX: return 32;
    default: return 1;
    }
}

rs_dtype prepare_fp8(rs_scenario *s, rs_rank *r)
{
    if (rs_chose(r, "fp8", "off"))
        return rs_default_dtype(r);
    if (rs_default_dtype(r) == RS_F64)
        rs_fail(r, "--fp8 and --dtype f64 exclude each other: with f64, everything is f64");
    rs_dtype coarsest = rs_chose(r, "fp8", "e4m3") ? RS_E4M3 : RS_E5M2;
    rs_low_precision(s, "FP8", coarsest);
    return coarsest;
}
