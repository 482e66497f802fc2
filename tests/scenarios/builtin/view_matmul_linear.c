/* The scenarios view, matmul and linear, through the program. */
#include <math.h>

#include "arithmetic.h"
#include "support.h"

SUITE(view_matmul_linear);

Test(view_matmul_linear, sizes_and_options_that_cannot_work_are_refused_before_a_run_begins)
{
    const char *cases[][2] = {
        {"linear --ranks 4 --out 10", "--out 10 is not a multiple of --ranks, 4; the nearest that "
                                      "work are 8 and 12"},
        {"linear --ranks 4 --style row --in 3", "the nearest that works is 4"},
        {"linear --ranks 4 --sequence-parallel --seq 6", "--seq 6 is not a multiple"},
        {"linear --sequence-parallel --gather-output", "exclude each other"},
        {"linear --form te --gather-output", "--gather-output and --form te exclude"},
        {"linear --style row --sequence-parallel --no-input-is-parallel", "exclude each other"},
        {"linear --style row --form te --no-input-is-parallel", "exclude each other"},
        {"linear --style row --gather-output", "is for --style column"},
        {"linear --no-input-is-parallel", "is for --style row"},
        {"linear --fp8 e4m3 --dtype f64", "exclude each other"},
        {"matmul --ranks 4 --op reduce-scatter --seq 7", "the nearest that work are 4 and 8"},
        {"matmul --criterion l0 --dtype bf16", "it needs --fused"},
        {"matmul --criterion l0 --fused --dtype f32", "needs --dtype bf16 or f16"},
        {"view --to axbxc", "--to"},
        {"view --to -1x-1", "only one size may be inferred"},
        {"view --shape 8x2 --to 5x3",
         "viewed as --to: the shape [5, 3] is invalid for 16 elements"},
        {"view --shape 8x2 --to 0x-1", "beside a 0"},
        {"view --shard-dim 2", "not one of the 2 dimensions"},
        {"view --ranks 2 --rule dtensor --shape 5x4 --to 20", "needs 2 ranks to divide 5"},
    };
    for (int i = 0; i < RSI_COUNT(cases); i++)
        assert_refused(ranksim("run %s", cases[i][0]), 2, cases[i][1]);
    cr_assert_neq(shell("test -e ranksim.db").status, 0);
}

Test(view_matmul_linear, other_dimensions_are_free)
{
    ranksim_ok("run linear --ranks 3 --fused --bias --seq 5 --batch 1 --in 7 --out 6");
    ranksim_ok("run linear --ranks 3 --fused --bias --seq 5 --batch 1 --in 6 --out 7 --style row");
    ranksim_ok("run matmul --ranks 3 --fused --seq 5 --in 7 --out 2 --op all-gather");
    ranksim_ok("run matmul --ranks 3 --fused --seq 1 --in 7 --out 2 --op all-reduce");
    ranksim_ok("run view --ranks 7 --shape 5x4 --to 5x2x2 --reshard --expect sharded");
}

Test(view_matmul_linear, a_view_may_start_from_a_partial_sum)
{
    ranksim_ok("run view --ranks 3 --shape 5x4 --to 5x2x2 --steps 5 --partial-every 2");
    cr_assert_str_eq(sql("SELECT calls FROM traffic WHERE variant = 'parallel' AND rank = 0 AND "
                         "kind LIKE 'reduce_scatter%%'"),
                     "2");
}

Test(view_matmul_linear, bounds_allow_for_underflow)
{
    ranksim_ok("run matmul --dtype f16 --std 1e-4 --op all-reduce --seq 8 --out 8");
    ranksim_ok("run linear --dtype f16 --std 1e-7 --style row --seq 4 --in 16 --out 16");
    ranksim_ok("run linear --dtype f16 --std 1e-7 --style column --seq 4 --in 16 --out 16");
}

Test(view_matmul_linear, the_loss_bound_allows_for_an_error_that_all_tokens_share)
{
    ranksim_ok("run linear --data positive --fp8 e4m3 --fp8-recipe blockwise --seq 512 --in 8 "
               "--out 8 --seed 4");
}

Test(view_matmul_linear, a_view_that_is_not_the_expected_one_fails)
{
    cr_assert_eq(ranksim("run view --ranks 2 --to -1 --expect sharded").status, 1);
    ranksim_ok("run view --ranks 2 --to -1 --expect sharded --rule dtensor");
}

Test(view_matmul_linear, a_nan_never_passes_matmul)
{
    const char *options[] = {"--op all-gather", "--op reduce-scatter --fp8 e4m3",
                             "--op all-reduce --dtype bf16 --fused --criterion l0",
                             "--no-reference"};
    for (int faulty = 0; faulty < 2; faulty++) {
        write_tensor_file("in.safetensors", "input", RS_F32, RS_SHAPE(2, 2, 2),
                          (double[]){1, 2, 3, 4, 5, 6, 7, faulty ? NAN : 8});
        for (int i = 0; i < RSI_COUNT(options); i++) {
            result got =
                ranksim("run matmul --ranks 2 --seq 2 --in 2 --load in.safetensors %s", options[i]);
            cr_assert_eq(got.status, faulty, "%s: %s%s", options[i], got.out, got.err);
        }
    }
}

Test(view_matmul_linear, random_configurations_raise_no_alarm)
{
    const char *names[] = {"view", "matmul", "linear"};
    for (int i = 0; i < RSI_COUNT(names); i++) {
        result got = shell("$RANKSIM fuzz %s --cases 12 --max-ranks 5 --list >cases && test -s "
                           "cases && sed -n 's/^.*ranksim verify //p' cases | while read -r c; do "
                           "$RANKSIM run $c && $RANKSIM verify $c || exit; done",
                           names[i]);
        cr_assert_eq(got.status, 0, "%s%s", got.out, got.err);
        cr_assert_str_eq(sql("select count(*) from runs where scenario = '%s'", names[i]), "24");
    }
}
