/* The lessons of scenarios/examples, each as a program of its own. */
#include "arithmetic.h"
#include "support.h"

SUITE(lessons);

static const struct {
    const char *program, *weight;
} LESSONS[] = {
    {"lesson_tensor_parallel", "up.weight"},
    {"lesson_zero", "fc1.weight"},
    {"lesson_fsdp", "fc1.weight"},
    {"lesson_1f1b", "fc0.weight"},
};

/* With 7 stages, the pipeline's warm-up is longer than its batch. */
static const int RANKS[] = {1, 2, 3, 7};

static void assert_each_passes(const char *command, const char *says)
{
    int run = 0;
    for (int i = 0; i < RSI_COUNT(LESSONS); i++) {
        for (int j = 0; j < RSI_COUNT(RANKS); j++) {
            result got = shell("'%s/%s' %s --strict --ranks %d --steps 3", EXAMPLES_FOLDER,
                               LESSONS[i].program, command, RANKS[j]);
            cr_assert_eq(got.status, 0, "%s%s", got.out, got.err);
            assert_contains(got.out, says);

            /* A weight and its gradient were both compared, at each of the three steps. */
            const char *compared = sql("SELECT count(*) FROM (SELECT DISTINCT step, tensor FROM "
                                       "errors WHERE run = %d AND tensor IN ('%s', '%s.grad'))",
                                       ++run, LESSONS[i].weight, LESSONS[i].weight);
            cr_assert_str_eq(compared, "6", "%s: %s", LESSONS[i].program, compared);
        }
    }
}

Test(lessons, each_passes_run)
{
    assert_each_passes("run", "PASS");
}

Test(lessons, each_passes_verify)
{
    assert_each_passes("verify", "equivalent up to rounding");
}

Test(lessons, each_fits_in_100_lines)
{
    for (int i = 0; i < RSI_COUNT(LESSONS); i++) {
        result got =
            shell("test $(wc -l <\"$SOURCE/scenarios/examples/%s.c\") -le 100", LESSONS[i].program);
        cr_assert_eq(got.status, 0, "%s%s", LESSONS[i].program, got.err);
    }
}
