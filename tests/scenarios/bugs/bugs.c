/* The bugs of scenarios/bugs, and their correct twins. */
#include "arithmetic.h"
#include "support.h"

SUITE(bugs);

static const struct {
    const char *name, *finding; /* its class, step and tensor */
    const char *says;
} BUGS[] = {
    {"unsummed-norm-grad", "drift|1|norm.bias.grad", "replica drift in norm.bias.grad"},
    {"reduced-copy", "drift|1|row.output", "replica drift in row.output"},
    {"sync-wrong-micro-batch", "drift|1|fc3.weight.grad", "replica drift in fc3.weight.grad"},
    {"local-fp8-amax", "drift|1|weight_scale", "Not checked in f64, since FP8"},
    {"tied-embedding-offset", "wrong|1|embedding.weight.grad",
     "in [12:24, 0:12] of [36, 12], on rank 0"},
    {"mean-of-means", "wrong|1|fc3.weight.grad", "even in f64: by 0.5"},
    {"loss-scaled-twice", "wrong|1|fc3.weight.grad",
     "it is 2 times the reference, and 2 is the size of group cp"},
    {"averaged-clip-norm", "wrong|1|grad_norm", "grad_norm is the first tensor that differs"},
    {"dirty-grad-buffer", "wrong|2|fc3.weight.grad", "Everything was right at step 1"},
    {"uneven-shard-mean", "wrong|1|mean", "and should be"},
    {"stale-gathered-weight", "race|2|", "read before wait: linear reads fc2.weight"},
    {"bucket-reused-in-flight", "race|1|", "write before wait"},
    {"bf16-gradient-sum", "precision|1|fc1.weight.grad", "is right in f64, but in bf16 it is off"},
    {"missing-log-key", "hang|1|", "\"loss_bbox\" (1 f32, avg) of group world, waiting for rank 1"},
    {"bucket-order", "mismatch|1|", "the labels differ"},
    {"crossed-pipeline-messages", "mismatch|1|", "a receive met the wrong send"},
    {"labels-shifted-after-split", "wrong|1|fc2.weight.grad", "even in f64: by 44"},
    {"undivided-expert-grad", "wrong|1|fc3.weight.grad", "2 is the size of group ep"},
    {"skipped-idle-expert", "hang|1|", "of group ep, waiting for rank 1"},
    {"redrawn-dropout", "wrong|1|fc2.weight.grad", "Right: loss"},
};

Test(bugs, each_is_caught_where_it_starts_on_one_screen)
{
    for (int i = 0; i < RSI_COUNT(BUGS); i++) {
        result got = ranksim("verify bug-%s", BUGS[i].name);
        cr_assert_eq(got.status, 1, "%s%s", got.out, got.err);
        assert_contains(got.out, BUGS[i].says);
        cr_assert_str_eq(sql("SELECT class, step, tensor FROM findings WHERE run = %d", i + 1),
                         BUGS[i].finding);
        int lines = 0;
        for (const char *c = got.out; *c; c++)
            lines += *c == '\n';
        cr_assert_leq(lines, 20, "%s", got.out);
    }
    cr_assert_str_eq(shell("$RANKSIM list | grep -c bug-").out, "20\n");
}

Test(bugs, each_fixed_twin_passes_verify_and_run)
{
    for (int i = 0; i < RSI_COUNT(BUGS); i++) {
        assert_contains(ranksim_ok("verify bug-%s --fixed", BUGS[i].name).out,
                        "equivalent up to rounding");
        ranksim_ok("run bug-%s --fixed", BUGS[i].name);
    }
}

Test(bugs, a_tolerance_for_bf16_misses_the_mean_of_means)
{
    ranksim_ok("run bug-mean-of-means");
}

Test(bugs, the_bf16_sum_is_good_enough_on_96_ranks)
{
    ranksim_ok("verify bug-bf16-gradient-sum --ranks 96");
}
