/* Built-in scenarios whose updates are scaled: see wrong_rate.c. */
#include "arithmetic.h"
#include "support.h"

SUITE(updates);

#define GPT "gpt --layers 1 --hidden 8 --heads 2 --vocab 16 --seq 4 --batch 2 --ranks 4 --tp 2"
#define DATA_PARALLEL "data-parallel --shape 2x2x6x6 --ranks 2"

static const char *said_of(double factor, const char *mode, const char *arguments, int status)
{
    result got =
        shell("FACTOR=%g '" WRONG_RATE_PROGRAM "' %s %s --steps 5", factor, mode, arguments);
    cr_assert_eq(got.status, status, "%g, %s %s:\n%s%s", factor, mode, arguments, got.out, got.err);
    return got.out;
}

Test(updates, a_scaled_update_fails_run_and_verify)
{
    static const char *const cases[] = {GPT,
                                        GPT " --lr 1e-5",
                                        GPT " --dtype bf16",
                                        GPT " --dtype bf16 --lr 1e-5 --distributed-optimizer",
                                        DATA_PARALLEL,
                                        DATA_PARALLEL " --lr 1e-5",
                                        DATA_PARALLEL " --dtype bf16"};
    for (int i = 0; i < 2 * RSI_COUNT(cases); i++) {
        const char *mode = i % 2 ? "verify" : "run";
        said_of(1, mode, cases[i / 2], 0);
        assert_contains(said_of(0, mode, cases[i / 2], 1), "its update is zero");
        assert_contains(said_of(1.25, mode, cases[i / 2], 1),
                        "its gradient was right, and its update is 1.");
    }
}

Test(updates, run_says_when_the_dtype_cannot_hold_the_update_and_verify_looks_in_f64)
{
    const char *tiny = DATA_PARALLEL " --dtype bf16 --lr 1e-7";
    assert_contains(said_of(1.25, "run", tiny, 0), "too small for the weights' dtype to hold");
    assert_contains(said_of(1.25, "verify", tiny, 1), "1.25 times the reference's");
}
