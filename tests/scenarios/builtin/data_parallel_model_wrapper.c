/* The scenarios data-parallel and model-wrapper, through the program. */
#include "support.h"

SUITE(data_parallel_model_wrapper);

#define SMALL "data-parallel --shape 2x2x4x4 --channels 3x2 --kernel 2 "

Test(data_parallel_model_wrapper, every_option_together_verifies_under_every_wrapper)
{
    const char *const wrappers[] = {"ddp --bucket-bytes 9 --find-unused", "separate", "fsdp",
                                    "fsdp --sharding grad-op", "fsdp --sharding hybrid"};
    for (size_t i = 0; i < sizeof wrappers / sizeof *wrappers; i++)
        ranksim_ok("verify " SMALL "--ranks 6 --steps 5 --accumulate 2 --relu --momentum 0.9 "
                   "--weight-decay 0.1 --clip 0.2 --clip-value 0.05 --ema 0.1 --wrapper %s",
                   wrappers[i]);
}

Test(data_parallel_model_wrapper, a_parameter_may_be_unused_on_some_ranks_at_some_steps)
{
    const char *const wrappers[] = {"ddp --find-unused --amp f16", "ddp --find-unused --ema 0.1",
                                    "fsdp --amp bf16", "fsdp --optimizer adam --accumulate 2"};
    for (size_t i = 0; i < sizeof wrappers / sizeof *wrappers; i++) {
        ranksim_ok("run " SMALL "--ranks 3 --steps 4 --unused-every 2 --wrapper %s", wrappers[i]);
        ranksim_ok("verify " SMALL "--ranks 3 --steps 4 --unused-every 2 --wrapper %s",
                   wrappers[i]);
    }
    /* These two differ first at step 2. */
    ranksim_ok("run " SMALL "--ranks 3 --steps 2 --find-unused --unused-every 2");
    ranksim_ok("run " SMALL "--ranks 3 --steps 2 --find-unused --unused-every 3");
    cr_assert_str_eq(sql("SELECT count(DISTINCT loss) FROM losses WHERE variant = 'parallel' AND "
                         "run > 8 GROUP BY step ORDER BY step"),
                     "1\n2");
}

Test(data_parallel_model_wrapper, an_overflow_is_a_recorded_skipped_step)
{
    ranksim_ok("run " SMALL "--wrapper fsdp --amp f16 --loss-scale 1073741824 --steps 24");
    const char *value = "SELECT CAST(value AS INT) FROM scalars WHERE variant = 'parallel'";
    cr_assert_str_eq(sql("%s AND name = 'skipped' AND step IN (1, 24) ORDER BY step", value),
                     "1\n0");
    cr_assert_str_eq(sql("%s AND name = 'loss_scale' AND step = 2", value), "268435456");
}

Test(data_parallel_model_wrapper, a_run_whose_every_update_is_skipped_passes)
{
    ranksim_ok("run " SMALL "--amp f16 --loss-scale 1e12 --steps 2");
    ranksim_ok("verify " SMALL "--amp f16 --loss-scale 1e12 --steps 2");
}

/* One rank's bias gradient happens to round almost exactly here. */
Test(data_parallel_model_wrapper, verify_expects_the_rounding_of_amp_and_not_of_f32)
{
    ranksim_ok("verify data-parallel --steps 1 --seed 4219 --ranks 5 --shape 3x1x3x3 --channels "
               "2x2 --kernel 1x2 --clip 0.05 --amp bf16");
}

Test(data_parallel_model_wrapper, peak_memory_is_stored_by_rank_and_shown)
{
    /* Layers of 27 and 26 floats, in shards of 7. */
    ranksim_ok("run " SMALL "--wrapper fsdp --optimizer adam --steps 2");
    cr_assert_str_eq(sql("SELECT parameters / 4, optimizer / 8 FROM memory WHERE variant = "
                         "'parallel' ORDER BY rank"),
                     "42|14\n42|14\n42|14\n42|11");
    const char *shown = ranksim_ok("show last").out;
    assert_contains(shown, "gradients");
    assert_contains(shown, "activations");
}

Test(data_parallel_model_wrapper, options_that_do_not_go_together_are_refused)
{
    const char *const cases[][2] = {
        {"data-parallel --shape 4x3x16", "four sizes"},
        {"data-parallel --kernel 9", "--shape is too small"},
        {"data-parallel --optimizer adam --momentum 0.9", "--momentum is for"},
        {"data-parallel --amp --dtype bf16", "needs --dtype f32"},
        {"data-parallel --sharding hybrid", "--sharding is for"},
        {"data-parallel --wrapper fsdp --find-unused", "not for --wrapper fsdp"},
        {"data-parallel --wrapper fsdp --sharding hybrid --ranks 5", "4 and 6"},
        {"data-parallel --unused-every 2", "--unused-every needs"},
        {"data-parallel --unused-every 2 --find-unused --wrapper separate", "--unused-every needs"},
        {"data-parallel --ema 1", "below 1"},
        {"model-wrapper --dtype f16", "f32 or f64"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(ranksim("run %s", cases[i][0]), 2, cases[i][1]);
}
