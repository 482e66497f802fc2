/* --checkpoint and --restore; and the own optimizer, router and state of own_parts.c. */
#include <math.h>
#include <stdlib.h>

#include "driving.h"
#include "safetensors.h"
#include "text.h"

SUITE(checkpoints);

#define SIZES "--layers 2 --hidden 8 --heads 2 --vocab 12 --seq 8"
#define LLAMA "llama " SIZES " --ffn 6 --experts 4 --batch 4 --clip 0.1 --dropout 0.1"
#define GPT "gpt " SIZES " --batch 4 --weight-decay 0.1 --tie-embeddings"
#define CONV "data-parallel --shape 2x2x4x4 --channels 3x2 --kernel 2"
#define OWN "'" OWN_PARTS_PROGRAM "'"

/* Writes `whole` after 4 steps, and `resumed` after 2 and, with the `later` options, 2 more. */
static void run_both_ways(const char *program, const char *options, const char *later)
{
    const char *rests[] = {"--steps 4 --checkpoint whole", "--steps 2 --checkpoint resumed",
                           "--steps 4 --restore resumed --checkpoint resumed"};
    for (int i = 0; i < RSI_COUNT(rests); i++) {
        result got = shell("%s run %s %s %s", program, options, i == 2 ? later : "", rests[i]);
        cr_assert_eq(got.status, 0, "%s %s:\n%s%s", options, rests[i], got.out, got.err);
    }
}

Test(checkpoints, under_the_same_layout_a_restored_run_has_the_unbroken_ones_bits)
{
    const char *cases[] = {
        LLAMA " --dtype bf16 --ranks 16 --tp 2 --pp 2 --cp 2 --ep 2 --distributed-optimizer "
              "--overlap-param-gather",
        LLAMA " --dtype f16 --ranks 2 --ep 2",
        GPT " --dtype bf16 --ranks 4 --pp 2 --distributed-optimizer --reuse-fp32-param",
        "optimizer --ranks 2 --layers 2 --hidden 96 --distributed-optimizer --reuse-fp32-param "
        "--no-reference",
        "optimizer --ranks 2 --layers 2 --hidden 96 --reuse-fp32-param --deterministic "
        "--no-reference",
        CONV " --dtype bf16 --optimizer adamw --wrapper fsdp --ranks 3 --ema 0.1",
        CONV " --momentum 0.9 --accumulate 2",
        CONV " --amp f16 --loss-scale 1024 --growth-interval 3 --optimizer adam",
    };
    for (int i = 0; i < RSI_COUNT(cases); i++) {
        run_both_ways("$RANKSIM", cases[i], "");
        cr_assert_eq(shell("cmp whole resumed").status, 0, "%s", cases[i]);
        cr_assert_str_eq(sql("select group_concat(a.step) from losses a join losses b using (step, "
                             "variant, loss)"
                             " where a.run = %d and b.run = %d and variant = 'parallel'",
                             3 * i + 1, 3 * i + 3),
                         "3,4", "%s", cases[i]);
    }
    run_both_ways(OWN, "own-parts", "");
    cr_assert_eq(shell("cmp whole resumed && grep -q fc.weight.state0 whole").status, 0);
}

static rsi_safetensors *open_tensors(const char *path)
{
    size_t size;
    const char *bytes = read_file(path, &size);
    rsi_safetensors *file = rsi_safetensors_parse(path, bytes, (int64_t)size, &(rsi_problem){0});
    cr_assert_not_null(file, "%s", path);
    return file;
}

static double element(const rsi_stored *tensor, int64_t index)
{
    double aligned, value;
    memcpy(&aligned, tensor->data + index * rs_dtype_size(tensor->dtype),
           (size_t)rs_dtype_size(tensor->dtype));
    rs_convert(&value, RS_F64, &aligned, tensor->dtype, 1);
    return value;
}

static void assert_close(const char *found_path, const char *expected_path, double tolerance)
{
    rsi_safetensors *found = open_tensors(found_path), *expected = open_tensors(expected_path);
    const rsi_stored *b;
    for (int64_t i = 0; (b = rsi_safetensors_at(expected, i)); i++) {
        const rsi_stored *a = rsi_safetensors_claim(found, b->name);
        cr_assert(a && a->bytes == b->bytes, "%s", b->name);
        double error = 0, scale = 0;
        for (int64_t j = 0; j < b->bytes / rs_dtype_size(b->dtype); j++) {
            double gap = fabs(element(a, j) - element(b, j));
            error = fmax(error, isnan(gap) ? INFINITY : gap); /* fmax would drop a NaN */
            scale = fmax(scale, fabs(element(b, j)));
        }
        cr_assert_leq(error, tolerance * scale, "%s is off by %g of %g", b->name, error, scale);
    }
    rsi_safetensors_free(found);
    rsi_safetensors_free(expected);
}

Test(checkpoints, under_another_layout_it_has_them_to_rounding_in_f64)
{
    const char *cases[][2] = {
        {LLAMA " --ranks 8 --tp 2 --cp 2 --ep 4 --distributed-optimizer",
         "--ranks 4 --tp 1 --pp 2 --cp-style ulysses --ep 1 --no-distributed-optimizer"},
        {GPT " --ranks 1", "--ranks 8 --tp 2 --pp 2 --distributed-optimizer"},
        {CONV " --ranks 3 --optimizer adamw --ema 0.1", "--wrapper fsdp --ranks 2 --shape 3x2x4x4"},
    };
    for (int i = 0; i < RSI_COUNT(cases); i++) {
        run_both_ways("$RANKSIM", rsi_format("%s --dtype f64", cases[i][0]).text, cases[i][1]);
        assert_close("resumed", "whole", 1e-10);
    }
}

Test(checkpoints, the_gate_on_tensors_leaves_out_the_steps_before_a_restore)
{
    ranksim_ok("run " GPT " --ranks 2 --no-reference --steps 2 --checkpoint state");
    ranksim_ok("run " GPT " --ranks 2 --no-reference --steps 4 --restore state");
    ranksim_ok("run " GPT " --ranks 2 --no-reference --steps 4");
    assert_contains(ranksim_ok("compare 2 3 --tensor-tolerance 0").out, "Left out, at steps");
}

Test(checkpoints, a_restored_run_verifies_replays_and_may_change_its_dtype)
{
    ranksim_ok("run " LLAMA " --dtype bf16 --ranks 2 --steps 2 --checkpoint state");
    const char *out =
        ranksim_ok("verify " LLAMA " --dtype bf16 --ranks 2 --tp 2 --steps 3 --restore state").out;
    assert_contains(out, "Restored after step 2");
    assert_contains(out, "Compared at step 3");
    assert_contains(ranksim_ok("replay last").out, "REPRODUCED");
    ranksim_ok("run " LLAMA " --ranks 2 --steps 3 --restore state");
}

/* Written by: ranksim run SAMPLED --steps 2 --checkpoint checkpoint-version-1.safetensors */
#define SAMPLED                                                                                    \
    "llama --dtype bf16 --ranks 1 --layers 1 --hidden 4 --heads 1 --ffn 2 --vocab 4 --seq 4 "      \
    "--batch 2 --experts 2 --lr 0.01"

Test(checkpoints, the_sample_of_format_1_still_restores)
{
    ranksim_ok(
        "run " SAMPLED
        " --steps 3 --restore \"$SOURCE/tests/scenarios/api/checkpoint-version-1.safetensors\" "
        "--checkpoint resumed");
    ranksim_ok("run " SAMPLED " --steps 3 --checkpoint whole");
    assert_close("resumed", "whole", 0.02); /* another CPU may round otherwise */
}

Test(checkpoints, a_file_that_does_not_fit_gets_one_line_and_nothing_is_lost)
{
    ranksim_ok("run " LLAMA " --ranks 1 --steps 2 --checkpoint state --save saved");
    ranksim_ok("run " CONV " --steps 2 --ema 0.1 --checkpoint conv");
    shell("cp state kept; head -c 20000 state >cut; head -c 200 state >stub;"
          " sed 's/\"checkpoint_version\":\"1\"/\"checkpoint_version\":\"7\"/' state >newer");
    const char *cases[][2] = {
        {LLAMA " --ranks 1 --restore cut", "which is truncated"},
        {LLAMA " --ranks 1 --restore stub", "the file is truncated"},
        {LLAMA " --ranks 1 --restore newer", "format version 7, and this ranksim reads version 1"},
        {LLAMA " --ranks 1 --restore saved", "saved is not a checkpoint"},
        {LLAMA " --ranks 1 --restore missing", "cannot read missing"},
        {LLAMA " --ranks 1 --restore state --heads 1",
         "of another model: it has --heads 2, and this run 1"},
        {LLAMA " --ranks 1 --restore state --rope-base 500", "it has --rope-base 1"},
        {LLAMA " --ranks 1 --restore state --norm-eps 0.1", "it has --norm-eps"},
        {LLAMA " --ranks 1 --restore state --kv-heads 1",
         "k_proj.weight is f32 [8, 8], and this run's f32 [4, 8]"},
        {LLAMA " --ranks 1 --restore state --steps 2", "has reached step 2"},
        {LLAMA " --ranks 1 --save ./state", "would both write"},
        {GPT " --ranks 1 --restore state", "the scenario llama made it, not gpt"},
        {CONV " --restore conv", "this run has no use for its ema."},
        {CONV " --restore conv --ema 0.1 --optimizer adam", "it has no conv1.weight.exp_avg"},
        {CONV " --restore conv --ema 0.1 --accumulate 4", "--restore would begin within a window"},
        {CONV " --steps 4 --accumulate 3", "--checkpoint would fall within a window"},
    };
    for (int i = 0; i < RSI_COUNT(cases); i++)
        assert_refused(ranksim("run %s --checkpoint state", cases[i][0]), 2, cases[i][1]);
    assert_refused(ranksim("run " LLAMA " --ranks 1 --restore state --save state"), 2,
                   "would write over state");
    assert_refused(ranksim("run " LLAMA " --ranks 1 --checkpoint nowhere/state"), 2,
                   "cannot write");
    cr_assert_str_eq(sql("select count(*) from runs"), "2");

    result got = shell(OWN " run own-parts --fault drifting-state --checkpoint state");
    assert_refused(got, 2, "the ranks do not agree on rows_seen");
    cr_assert_eq(shell("cmp state kept && ! ls *.part").status, 0);
}

Test(checkpoints, ones_own_optimizer_is_judged_at_every_update)
{
    for (int verify = 0; verify < 2; verify++) {
        const char *mode = verify ? "verify" : "run";
        result got = shell(OWN " %s own-parts", mode);
        cr_assert_eq(got.status, 0, "%s%s", got.out, got.err);
        assert_contains(got.out, "8 updates");
        got = shell(OWN " %s own-parts --fault local-norm", mode);
        cr_assert_eq(got.status, 1);
        assert_contains(got.out, "fc.weight gets a wrong update: its gradient was right");
    }
}

Test(checkpoints, the_reference_takes_a_choice_at_a_near_tie_and_no_other)
{
    for (int verify = 0; verify < 2; verify++) {
        result got = shell(OWN " %s own-parts --fault worst-choice", verify ? "verify" : "run");
        cr_assert_eq(got.status, 1, "%s%s", got.out, got.err);
        assert_contains(got.out, "routed tokens, first at step 1 in router");
        got = shell(OWN " %s own-parts --fault tipped-tie", verify ? "verify" : "run");
        cr_assert_eq(got.status, 0, "%s%s", got.out, got.err);
        assert_contains(got.out, "for 48 of 48 routed tokens");
    }
}
