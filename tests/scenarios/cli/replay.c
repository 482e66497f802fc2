#include "fixtures.h"

SUITE(replay);

Test(replay, reproduces_runs_and_stores_the_repeat_only_when_asked)
{
    ranksim_ok("run " TINY " --dtype bf16 --ranks 3 --lr 0.1234567890123456 --order tree");
    ranksim_ok("verify " TINY);
    assert_contains(ranksim_ok("replay 1").out, "REPRODUCED");
    cr_assert_null(strstr(ranksim_ok("replay").out, "changed"));
    cr_assert_str_eq(sql("SELECT count(*) FROM runs"), "2");
    cr_assert_str_eq(member(ranksim_ok("replay 1 --store --json").out, "$.stored_as"), "3");
    cr_assert_str_eq(sql("SELECT count(DISTINCT digest || options) FROM runs WHERE id != 2"), "1");
}

Test(replay, says_when_the_build_or_the_cpu_has_changed)
{
    ranksim_ok("run " TINY);
    sql("UPDATE stored_run SET build = 'older', cpu = 'another'");
    const char *text = ranksim_ok("replay 1").out;
    assert_contains(text, "The build has changed");
    assert_contains(text, "The CPU has changed");
}

static void write_bias(double value)
{
    write_tensor_file("bias.safetensors", "conv1.bias", RS_F32, RS_SHAPE(2),
                      (double[]){value, value});
}

Test(replay, blames_a_loaded_file_that_has_changed_and_says_where_the_runs_part)
{
    write_bias(1);
    ranksim_ok("run " TINY " --load bias.safetensors");
    cr_assert_eq(shell("mkdir away && cd away && $RANKSIM replay --db ../ranksim.db").status, 0);
    write_bias(2);
    for (int store = 0; store < 2; store++) {
        result got = ranksim("replay 1 %s", store ? "--store" : "");
        cr_assert_eq(got.status, 1, "%s", got.err);
        assert_contains(got.out, "A loaded file has changed");
        assert_contains(got.out, "The runs part at step 1");
    }
    shell("rm bias.safetensors");
    assert_refused(ranksim("replay 1"), 2, "bias.safetensors");
}

Test(replay, refuses_what_it_cannot_repeat_and_gives_the_command)
{
    invent((invented){.mode = "torchrun", .steps = 2});
    assert_refused(ranksim("replay"), 2, "ranksim torchrun invented");
    invent((invented){.steps = 2});
    assert_refused(ranksim("replay"), 2, "this program does not have");
    ranksim_ok("run " TINY);
    sql("UPDATE stored_run SET verdict = 'incomplete'");
    assert_refused(ranksim("replay"), 2, "did not finish");
}
