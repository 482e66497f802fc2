/* A product and a collective, plain or fused, against a golden result in f32 or f64. */
#include <math.h>

#include "bounds.h"
#include "fp8_options.h"
#include "option_checks.h"

enum { ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE };

/* One rank's matrix of [ranks, rows, in]. */
static rs_tensor *draw(rs_rank *r, const char *name, const char *rows_option, int64_t rank)
{
    int64_t rows = rs_int(r, rows_option), in = rs_int(r, "in");
    rs_tensor *x = rs_as_slice(rs_empty(r, rs_default_dtype(r), RS_SHAPE(1, rows, in)), 0, rank,
                               rs_int(r, "ranks"));
    return rs_reshape(rs_init_normal(x, name, 0, rs_real(r, "std")), RS_SHAPE(rows, in));
}

static void record_output(rs_rank *r, rs_tensor *y, int64_t rank)
{
    rs_tensor *row = rs_reshape(y, RS_SHAPE(1, rs_dim(y, 0), rs_dim(y, 1)));
    rs_record(r, "output", rs_as_slice(row, 0, rank, rs_int(r, "ranks")));
}

static void single(rs_rank *r)
{
    int64_t ranks = rs_int(r, "ranks"), seq = rs_int(r, "seq"), out = rs_int(r, "out"),
            in = rs_int(r, "in");
    rs_dtype dtype = rs_default_dtype(r), wide = rs_dtype_wide(dtype);
    rs_tensor *x = rs_cast(
        rs_init_normal(rs_empty(r, dtype, RS_SHAPE(ranks, seq, in)), "input", 0, rs_real(r, "std")),
        wide);
    rs_tensor *w = rs_cast(rs_init_normal(rs_empty(r, dtype, RS_SHAPE(ranks, out, in)), "weight", 0,
                                          rs_real(r, "std")),
                           wide);
    int op = rs_choice(r, "op");

    while (rs_next_step(r)) {
        if (op == ALL_GATHER) {
            for (int64_t i = 0; i < ranks; i++)
                record_output(r,
                              rs_linear(rs_reshape(x, RS_SHAPE(-1, in)),
                                        rs_reshape(rs_slice(w, 0, i, 1), RS_SHAPE(out, in)), NULL),
                              i);
            continue;
        }
        /* The sum of the ranks' products is one product over all their features. */
        rs_tensor *sum = rs_linear(rs_reshape(rs_transpose(x, 0, 1), RS_SHAPE(seq, -1)),
                                   rs_reshape(rs_transpose(w, 0, 1), RS_SHAPE(out, -1)), NULL);
        for (int64_t i = 0; i < ranks; i++)
            record_output(
                r, op == ALL_REDUCE ? sum : rs_slice(sum, 0, i * (seq / ranks), seq / ranks), i);
    }
}

static void parallel(rs_rank *r)
{
    static rs_tensor *(*const ops[])(rs_tensor *, rs_tensor *, rs_tensor *, rs_group *, unsigned,
                                     rs_fp8 *) = {rs_all_gather_matmul, rs_matmul_reduce_scatter,
                                                  rs_matmul_all_reduce};
    rs_group *world = rs_world_group(r);
    int self = rs_group_index(world);
    rs_tensor *x = draw(r, "input", "seq", self), *w = draw(r, "weight", "out", self);
    rs_fp8 *fp8 = fp8_from_options(r, world);
    while (rs_next_step(r))
        record_output(
            r,
            ops[rs_choice(r, "op")](x, w, NULL, world, rs_switch(r, "fused") ? RS_FUSED : 0, fp8),
            self);
}

/* The reference is not quantised, so no bound holds for operands that underflow or saturate. */
static void require_no_scaling(rs_rank *r, const char *name)
{
    double size = typical_size(r, name, rs_real(r, "std"));
    if (size != 0 && (size < 0x1p-5 || size > 64))
        rs_fail(r,
                "--fp8-recipe te-delayed starts with a scale of 1, so the %s needs values of size "
                "0.03125 to 64, not %g",
                name, size);
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    int64_t ranks = rs_int(r, "ranks");
    if (rs_choice(r, "op") == REDUCE_SCATTER)
        require_multiple(r, "seq", "--ranks", ranks);
    double summed = rs_choice(r, "op") == ALL_GATHER ? 1 : (double)ranks,
           terms = summed * (double)rs_int(r, "in");
    /* Each rank in the sum rounds twice: its product and its hop. */
    double bound = rounding_bound(rs_default_dtype(r), 2 * summed, terms);
    rs_dtype operands = prepare_fp8(s, r);
    if (operands != rs_default_dtype(r)) /* the reference is not quantised */
        bound += rs_dtype_epsilon(operands);
    if (!rs_chose(r, "fp8", "off") && rs_chose(r, "fp8-recipe", "te-delayed")) {
        require_no_scaling(r, "input");
        require_no_scaling(r, "weight");
    }
    /* A sum's error scales with its terms even where they cancel. */
    double size = rounding_size(r, sqrt(terms) * typical_size(r, "input", rs_real(r, "std")) *
                                       typical_size(r, "weight", rs_real(r, "std")));

    if (rs_switch(r, "fused")) {
        rs_variant(s, "unfused", parallel, "fused=off");
        rs_compare(s, "unfused", "single", "output", bound, bound * size);
    }
    rs_variant(s, "parallel", parallel, "");
    rs_compare(s, "parallel", "single", "output", bound, bound * size);
    if (rs_chose(r, "criterion", "none"))
        return;
    if (!rs_switch(r, "fused"))
        rs_fail(r,
                "--criterion judges the fused form against the unfused one, so it needs --fused");
    if (operands == rs_dtype_wide(operands))
        rs_fail(r, "--criterion needs --dtype bf16 or f16, or --fp8: its golden result must be "
                   "more precise than the forms that it judges");
    /* MindSpeed's criterion has no floor, so on an output of a few elements chance can fail it. */
    rs_compare_accuracy(s, "parallel", "unfused", "single", "output",
                        rs_chose(r, "criterion", "l1"));
}

RS_SCENARIO(matmul, s,
            "A product with an all-gather, reduce-scatter or all-reduce, against one product")
{
    rs_param_choice(s, "op", "all-gather|reduce-scatter|all-reduce",
                    "the collective, before or after the product");
    rs_param_switch(s, "fused", false,
                    "cut the work into chunks, and overlap transfers with products");
    rs_param_int(s, "seq", 120, "rows of each rank's input");
    rs_param_int(s, "in", 128, "columns of each rank's input");
    rs_param_int(s, "out", 256, "rows of each rank's weight");
    rs_param_real(s, "std", 1, "standard deviation of inputs and weights");
    rs_param_choice(s, "criterion", "none|l0|l1",
                    "also apply MindSpeed's accuracy criterion at this level");
    declare_fp8(s);
    rs_limits(s, "seq=1..1e9 in=1..1e9 out=1..1e9");
    rs_fuzz_ranges(s, "seq=1..32 in=1..40 out=1..12 criterion=none");

    rs_variant(s, "single", single, "ranks=1");
    rs_prepare(s, prepare);
}
