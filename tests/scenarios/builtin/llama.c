/* The scenario llama, through the program. */
#include <stdlib.h>

#include "driving.h"
#include "text.h"

SUITE(llama);

#define TINY "--layers 2 --hidden 8 --heads 2 --ffn 6 --vocab 12 --seq 8"

Test(llama, layouts_that_cannot_work_are_refused)
{
    const char *cases[][2] = {
        {"--tp 2 --cp 3", "--ranks 8 is not a multiple of --tp times --cp times --pp, 6"},
        {"--cp 2 --seq 6", "--seq 6 is not a multiple of twice --cp"},
        {"--cp 4 --cp-style ulysses --seq 6", "--seq 6 is not a multiple of --cp, 4"},
        {"--cp 4 --tp 2 --cp-style ulysses --heads 4",
         "--heads 4 is not a multiple of --tp times --cp"},
        {"--cp 2 --tp 4 --seq 4 --sequence-parallel",
         "--cp times --tp under --sequence-parallel, 8"},
        {"--kv-heads 3", "--heads 8 is not a multiple of --kv-heads, 3"},
        {"--kv-heads 2 --tp 4", "--kv-heads 2 is not a multiple of --tp, 4"},
        {"--hidden 24", "--hidden 24 is not a multiple of twice --heads"},
        {"--ffn 5 --tp 2", "--ffn 5 is not a multiple of --tp"},
        {"--ep 2", "--ep needs --experts"},
        {"--experts 1", "--top-k 2 is more than --experts 1"},
        {"--experts 3 --ep 2", "--experts 3 is not a multiple of --ep, 2"},
        {"--experts 4 --ep 4 --pp 4", "--ep 4 does not divide cp times dp"},
        {"--cp 2 --batch 6", "dp (--ranks over --tp, --cp and --pp) times --micro-batch, 4"},
    };
    for (int i = 0; i < RSI_COUNT(cases); i++)
        assert_refused(ranksim("run llama %s", cases[i][0]), 2, cases[i][1]);
}

/* With 6 experts and few tokens, some experts are idle. */
static void run_random_layout(dice *d)
{
    int tp = (int)roll(d, 1, 2), pp = (int)roll(d, 1, 2), cp = (int)roll(d, 1, 3),
        dp = (int)roll(d, 1, 2);
    int ep = (int)roll(d, 1, 3), chunks = (int)roll(d, 1, 2);
    ep = cp * dp % ep ? cp : ep;
    const char *switches[] = {
        "--tie-embeddings",   "--dropout 0.2",
        "--recompute",        "--sequence-parallel",
        "--cp-style ulysses", "--overlap-grad-reduce --bucket-size 40",
        "--balance-loss 0.1", "--distributed-optimizer --overlap-param-gather"};
    char options[256] = "";
    for (int i = 0; i < RSI_COUNT(switches); i++)
        rsi_append(options, sizeof options, " %s", roll(d, 0, 1) ? switches[i] : "");
    ranksim_ok(
        "run llama --dtype f64 --strict --steps 2 --clip 0.001 --ranks %d --tp %d --pp %d --cp %d "
        "--ep %d "
        "--virtual-stages %d --layers %d --heads %d --kv-heads %d --hidden %d --seq %d --batch %d "
        "--experts 6 --top-k %d --ffn 2 --vocab 6 %s",
        tp * pp * cp * dp, tp, pp, cp, ep, chunks, pp * chunks, tp * cp, tp, 4 * tp * cp, 2 * cp,
        dp * (1 + chunks), 1 + (tp + cp) % 2, options);
}

Test(llama, random_layouts_on_five_axes_equal_one_rank_in_f64)
{
    dice d = {20};
    for (int i = 0; i < 16; i++)
        run_random_layout(&d);
    cr_assert_str_eq(sql("select min(value) > 0.001 from scalars where name = 'grad_norm'"), "1");
    cr_assert_str_eq(sql("select max(max_abs) < 1e-10 from errors where step = 1"), "1");
    cr_assert_str_eq(
        sql("select count(*) > 0 from tensors where tensor like '%%w1.weight.grad' and l2 = 0"),
        "1");
}

Test(llama, recomputation_saves_memory_and_changes_no_bit)
{
    for (int again = 0; again < 2; again++)
        ranksim_ok("run llama --dtype bf16 --ranks 4 --cp 2 --pp 2 --ep 2 --experts 2 --dropout "
                   "0.1 --steps 2 --batch 3 " TINY " --layers 8 %s",
                   again ? "--recompute" : "");
    cr_assert_str_eq(sql("select count(distinct digest) from runs"), "1");
    cr_assert_str_eq(sql("select 3 * min(activations) < max(activations) from memory where variant "
                         "= 'parallel' and rank = 0"),
                     "1");
}

Test(llama, a_ranks_activations_fall_with_cp)
{
    for (int cp = 1; cp <= 4; cp *= 4)
        ranksim_ok("run llama --no-reference --steps 1 --batch 1 --ranks %d --cp %d " TINY
                   " --seq 128",
                   cp, cp);
    cr_assert_str_eq(
        sql("select 3 * min(activations) < max(activations) from memory where rank = 0"), "1");
}

#define FLIPPING                                                                                   \
    "llama --dtype bf16 --ranks 2 --tp 2 --experts 8 --batch 8 --micro-batch 8 --steps 1 " TINY    \
    " --seq 32 --hidden 32 --ffn 32 --vocab 256"

Test(llama, choices_that_rounding_flips_are_told_and_raise_no_alarm)
{
    assert_contains(ranksim_ok("run " FLIPPING).out,
                    "Choices differed between parallel and single for");
    cr_assert_str_eq(sql("select max(rel_l2) > 0.05 from errors where tensor like '%%.grad'"), "1");
    const char *out = ranksim_ok("verify " FLIPPING).out;
    assert_contains(out, "Choices differed between bf16 and f64 for");
    assert_contains(out, "only the check in f64 is sharp");
    cr_assert_null(strstr(ranksim_ok("run " FLIPPING " --dtype f64").out, "Choices"));
}

Test(llama, bounds_allow_for_loaded_weights_that_make_attention_sharp)
{
    const char *sizes =
        "llama --dtype f64 --ranks 2 --steps 1 --batch 2 --heads 2 --ffn 16 --vocab 16 --seq 16";
    ranksim_ok("run %s --lr 0.5 --save sharp --checkpoint state",
               sizes); /* Adam moves each weight by lr */
    ranksim_ok("run %s --cp 2 --load sharp", sizes);
    ranksim_ok("run %s --cp 2 --restore state --steps 2", sizes);
    cr_assert_str_eq(sql("select max(rel_l2) between 2e-14 and 1e-11 from errors where run = 2 and "
                         "tensor like '%%.grad'"),
                     "1");
    cr_assert_str_eq(sql("select max(max_abs / share) < 1e-6 from worst_errors where run = 2"),
                     "1");
}

Test(llama, more_steps_do_not_loosen_the_bounds_of_the_first)
{
    for (int steps = 1; steps <= 40; steps += 39)
        ranksim_ok("run llama --dtype bf16 --ranks 2 --batch 2 --lr 0.1 --steps %d " TINY, steps);
    /* The long run's worst share is at least that of its first step. */
    cr_assert_str_eq(
        sql("select count(*) > 20 and min(b.share >= a.share) from worst_errors a join worst_errors"
            " b using (tensor) where a.run = 1 and b.run = 2 and tensor like '%%.grad'"),
        "1");
}

Test(llama, the_balance_loss_reaches_a_router_that_has_no_other_gradient)
{
    for (int on = 0; on < 2; on++)
        ranksim_ok(
            "run llama --ranks 1 --batch 1 --steps 1 --experts 4 --top-k 1 --balance-loss %d " TINY,
            on);
    cr_assert_str_eq(
        sql("select max(l2) > 0 from tensors where tensor like '%%gate.weight.grad' group by run"),
        "0\n1");
}
