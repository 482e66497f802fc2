/* The scenarios gpt and optimizer, through the program. */
#include <math.h>
#include <stdlib.h>

#include "arithmetic.h"
#include "support.h"
#include "text.h"

SUITE(optimizer_gpt);

#define TINY "--layers 2 --hidden 8 --heads 2 --seq 4"

Test(optimizer_gpt, sizes_and_options_that_cannot_work_are_refused_before_a_run_begins)
{
    const char *cases[][2] = {
        {"gpt --ranks 6 --tp 2 --pp 2", "--ranks 6 is not a multiple of --tp times --pp, 4"},
        {"gpt --ranks 2 --tp 4", "--ranks 2 is not a multiple of --tp times --pp, 4"},
        {"gpt --tp 4 --heads 2", "--heads 2 is not a multiple of --tp, 4"},
        {"gpt --tp 4 --vocab 30", "--vocab 30 is not a multiple of --tp, 4"},
        {"gpt --tp 4 --seq 6 --sequence-parallel",
         "--seq 6 is not a multiple of --tp under --sequence-parallel, 4"},
        {"gpt --pp 2 --virtual-stages 3",
         "--layers 4 is not a multiple of --pp times --virtual-stages, 6"},
        {"gpt --batch 16 --micro-batch 3",
         "--batch 16 is not a multiple of dp (--ranks over --tp and --pp) times --micro-batch, 24"},
        {"gpt --hidden 60", "--hidden 60 is not a multiple of --heads, 8"},
        {"gpt --text short.txt --seq 3", "--text has 3 bytes, but one sample needs 4"},
        {"gpt --text empty.txt", "--text has 0 bytes"},
        {"gpt --text short.txt --seq 2 --vocab 99",
         "the byte 99 at offset 2, which is outside --vocab 99"},
        {"gpt --text missing.txt", "missing.txt"},
        {"gpt --load tokens.safetensors --vocab 7", "the token 7, which is outside --vocab 7"},
        {"gpt --load tokens.safetensors --text short.txt", "exclude each other"},
        {"optimizer --ranks 6 --tp 4", "--ranks 6 is not a multiple of --tp times --pp, 4"},
        {"optimizer --pp 8", "--layers 4 is not a multiple of --pp, 8"},
        {"optimizer --overlap-param-gather", "needs --distributed-optimizer"},
        {"optimizer --deterministic", "needs --reuse-fp32-param"},
        {"optimizer --reuse-fp32-param --dtype f32", "needs --dtype bf16"},
    };
    write_file("short.txt", "abc", 3);
    write_file("empty.txt", "", 0);
    write_tensor_file("tokens.safetensors", "tokens", RS_I64, RS_SHAPE(1, 1, 2), (double[]){0, 7});
    for (int i = 0; i < RSI_COUNT(cases); i++)
        assert_refused(ranksim("run %s", cases[i][0]), 2, cases[i][1]);
    cr_assert_neq(shell("test -e ranksim.db").status, 0);
    ranksim_ok("run gpt --ranks 2 --tp 2 --batch 1 " TINY " --seq 3 --text \"$SOURCE/dev\"");
    ranksim_ok("run gpt --ranks 1 --batch 1 " TINY " --seq 2 --text short.txt");
}

static const char *maybe(dice *d, const char *option)
{
    return roll(d, 0, 1) ? option : "";
}

static void run_random_options(dice *d, int tp, int dp, int pp)
{
    const char *optimizers[] = {"", "--distributed-optimizer",
                                "--distributed-optimizer --overlap-param-gather"};
    int chunks = (int)roll(d, 1, pp > 4 ? 2 : 3), micro_batch = (int)roll(d, 1, 2);
    int micro_batches = (int)roll(d, 1, pp > 4 ? pp + 2 : 2 * pp + 1);
    bool cuts_sequence = roll(d, 0, 1);
    char options[512] = "";
    rsi_append(options, sizeof options, "--seq %d %s %s", cuts_sequence ? tp * (tp > 2 ? 1 : 3) : 3,
               cuts_sequence ? "--sequence-parallel" : "", optimizers[roll(d, 0, 2)]);
    const char *switches[] = {"--tie-embeddings", "--dropout 0.2",      "--overlap-grad-reduce",
                              "--bucket-size 40", "--weight-decay 0.1", "--preset-moments"};
    for (int i = 0; i < RSI_COUNT(switches); i++)
        rsi_append(options, sizeof options, " %s", maybe(d, switches[i]));
    ranksim_ok("run gpt --dtype f64 --strict --steps 2 --clip 0.001 --ranks %d --tp %d --pp %d "
               "--virtual-stages %d --layers %d --heads %d --hidden %d --vocab %d --micro-batch %d "
               "--batch %d %s",
               tp * dp * pp, tp, pp, chunks, pp * chunks, tp, tp * (tp > 2 ? 2 : 4), 3 * tp,
               micro_batch, dp * micro_batch * micro_batches, options);
}

Test(optimizer_gpt, every_grid_of_up_to_16_ranks_equals_one_rank_in_f64)
{
    dice d = {6};
    for (int tp = 1; tp <= 16; tp++)
        for (int dp = 1; tp * dp <= 16; dp++)
            for (int pp = 1; tp * dp * pp <= 16; pp++)
                run_random_options(&d, tp, dp, pp);
    cr_assert_str_eq(sql("select count(*) from runs where verdict = 'pass'"), "110");
    cr_assert_str_eq(sql("select min(value) > 0.001 from scalars where name = 'grad_norm'"), "1");
    cr_assert_str_eq(sql("select max(max_abs) < 1e-11 from errors"), "1");
}

Test(optimizer_gpt, a_tied_embedding_may_span_the_chunks_of_one_stage)
{
    ranksim_ok(
        "run gpt --dtype f64 --strict --ranks 2 --virtual-stages 2 --tie-embeddings --batch 6 " TINY
        " --distributed-optimizer --overlap-grad-reduce --overlap-param-gather --bucket-size 1");
}

Test(optimizer_gpt, a_stage_holds_only_its_own_layers)
{
    /* A layer has (12 * 64 + 7 * 8) / 2 + 6 * 8 parameters on a rank, and a word table 16 * 8. */
    ranksim_ok("run optimizer --ranks 4 --tp 2 --pp 2 --steps 1 --vocab 32 " TINY);
    cr_assert_str_eq(
        sql("select parameters / 2 from memory where variant = 'parallel' order by rank"),
        "620\n620\n604\n604");
}

Test(optimizer_gpt, deterministic_reuse_trains_a_gpt_to_the_same_bits)
{
    for (int reuse = 0; reuse < 2; reuse++)
        ranksim_ok("run gpt --dtype bf16 --ranks 6 --tp 2 --batch 6 --distributed-optimizer "
                   "--preset-moments " TINY " %s",
                   reuse ? "--reuse-fp32-param --deterministic" : "");
    cr_assert_str_eq(sql("select count(distinct digest) from runs"), "1");
}

Test(optimizer_gpt, a_bf16_gpt_on_8_ranks_learns_more_than_byte_frequencies)
{
    const char text[] = "abcdefghabcdefghabcdefghabcdefgh";
    write_file("text", text, sizeof text - 1);
    ranksim_ok("run gpt --dtype bf16 --tp 2 --pp 2 --text text --batch 8 --micro-batch 2 --steps "
               "60 --lr 0.02 --vocab 128 --check-every 20 " TINY);
    cr_assert_lt(strtod(sql("select max(loss) from losses where step = 60"), NULL), log(8) / 2);
}

Test(optimizer_gpt, bounds_allow_for_underflow_and_for_runs_that_part)
{
    ranksim_ok(
        "run gpt --dtype f16 --ranks 4 --batch 512 --micro-batch 128 --vocab 2048 --steps 1 " TINY);
    ranksim_ok(
        "run gpt --dtype f32 --ranks 2 --tp 2 --batch 2 --micro-batch 2 --lr 0.05 --steps 300 "
        "--check-every 100 --text \"$SOURCE/dev\" " TINY);
    cr_assert_str_eq(sql("select max(rel_l2) > 0.01 from errors where run = 2"), "1");
}

Test(optimizer_gpt, a_long_run_still_holds_its_first_gradients_to_a_tight_bound)
{
    ranksim_ok("run gpt --dtype f64 --ranks 2 --batch 2 --lr 0.01 --steps 40 " TINY);
    cr_assert_str_eq(sql("select max(step) from errors where tensor like '%%.grad'"), "3");
    cr_assert_str_eq(
        sql("select max(max_abs / share) < 1e-9 from worst_errors where tensor like '%%.grad'"),
        "1");
}

Test(optimizer_gpt, random_configurations_raise_no_alarm)
{
    const char *names[] = {"optimizer", "gpt"};
    for (int i = 0; i < RSI_COUNT(names); i++) {
        result got = shell("$RANKSIM fuzz %s --cases 12 --max-ranks 6 --list | sed -n "
                           "'s/^.*ranksim verify //p' | xargs -L 1 $RANKSIM run",
                           names[i]);
        cr_assert_eq(got.status, 0, "%s%s", got.out, got.err);
        cr_assert_str_eq(sql("select count(*) from runs where scenario = '%s'", names[i]), "12");
    }
}
