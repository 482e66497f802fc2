/* Options as users really type them. */
#include "driving.h"

SUITE(spelling);

Test(spelling, other_spellings_give_the_same_run)
{
    static const char *const spellings[] = {
        "--dtype bf16 --shape 1x2x12x5x5 --async --check-every 2 --lr 0.01",
        "--dtype=BF16 --shape=1X2X12X5X5 --async=true --check_every=2 --lr=1e-2",
        "--DType bfloat16 --shape 1,2,12,5,5 --async on --Check-Every 2.0 --lr .01",
        "--dtype torch.bfloat16 --shape '[1, 2, 12, 5, 5]' --async 1 --check-every +2 --lr 0.01",
        "--dtype ' bf16 ' --shape '(1,2,12,5,5,)' --async=YES --check-every 2 --lr 0.010",
        "--dtype f16 --dtype bf16 --shape 1×2×12×5×5 --no-async --async --check-every 2 --lr 0.01",
    };
    for (int i = 0; i < RSI_COUNT(spellings); i++)
        ranksim_ok("%s %s", i % 2 ? "RUN Conv3D --steps 3" : "run conv3d --steps 3", spellings[i]);
    cr_assert_str_eq(sql("SELECT count(DISTINCT options), count(DISTINCT digest) FROM runs"),
                     "1|1");
    cr_assert_str_eq(of_last_run("json_extract(options, '$.dtype', '$.shape', '$.async', '$.lr')"),
                     "[\"bf16\",\"1x2x12x5x5\",true,0.01]");
}

Test(spelling, a_windows_line_ending_is_ignored)
{
    static const char *const endings[] = {
        "",           " ", " --json", " --ranks 2", " --async on", " --save saved", " --load saved",
        " --tag mine"};
    for (int i = 0; i < RSI_COUNT(endings); i++)
        ranksim_ok("run collective%s\r", endings[i]);
    ranksim_ok("show mine\r");
    ranksim_ok("list\r");
    cr_assert_str_eq(shell("ls").out, "ranksim.db\nsaved\n");
}

Test(spelling, a_choice_that_begins_with_off_works_as_a_switch)
{
    static const char *const forms[][2] = {
        {"--fault", "value"},          {"--fault --steps 1", "value"}, {"--fault on", "value"},
        {"--fault gap", "gap"},        {"--fault=gap", "gap"},         {"--fault=no", "off"},
        {"--fault --no-fault", "off"},
    };
    for (int i = 0; i < RSI_COUNT(forms); i++) {
        faulty("run records %s", forms[i][0]);
        cr_assert_str_eq(
            sql("SELECT json_extract(options, '$.fault') FROM runs WHERE id = %d", i + 1),
            forms[i][1]);
    }
    assert_refused(faulty("run records --fault gpa"), 2, "one of off, value, gap");
    result help = faulty("run records --help");
    assert_contains(help.out, "--fault [value|gap|");
}

Test(spelling, the_stored_command_repeats_the_run)
{
    ranksim_ok("run collective --save \"it's here\"");
    shell("LC_ALL=C sed -i 's/\"output\"/ \"input\"/' \"it's here\"");
    ranksim_ok("run collective --load \"it's here\" --op all_to_all --no-reference --seed 7");
    cr_assert_eq(shell("PATH=$(dirname \"$RANKSIM\"):$PATH; %s", of_last_run("command")).status, 0);
    cr_assert_str_eq(
        sql("SELECT count(*), count(DISTINCT options || digest) FROM runs WHERE id > 1"), "2|1");
}

Test(spelling, help_is_there_in_every_usual_form)
{
    static const char *const forms[][2] = {
        {"--help", "Exit status"},
        {"-h", "Exit status"},
        {"help", "Exit status"},
        {"help run", "conv3d"},
        {"run --help", "collective"},
        {"run conv3d --steps 7 -h", "steps to run [20]"},
        {"run conv3d --help", "--dtype f64|f32|bf16|f16"},
        {"--version", "OpenBLAS"},
        {"list", "conv3d  "},
    };
    for (int i = 0; i < RSI_COUNT(forms); i++) {
        result got = ranksim_ok("%s", forms[i][0]);
        assert_contains(got.out, forms[i][1]);
    }
    cr_assert_str_empty(shell("ls").out);
}

Test(spelling, a_size_of_memory_may_have_a_unit)
{
    static const char *const sizes[][2] = {
        {"4", "4.0"},        {"4G", "4.0"},    {"4GiB", "4.0"},
        {"4 gb", "4.0"},     {"512M", "0.5"},  {"1.5Gi", "1.5"},
        {"262144k", "0.25"}, {"1T", "1024.0"}, {"1073741824B", "1.0"},
    };
    for (int i = 0; i < RSI_COUNT(sizes); i++) {
        ranksim_ok("run view --max-memory '%s'", sizes[i][0]);
        cr_assert_str_eq(of_last_run("json_extract(options, '$.\"max-memory\"')"), sizes[i][1]);
    }
    static const char *const wrong[] = {"G", "4X", "4GG", "4Gbit", "4BB", "infG"};
    for (int i = 0; i < RSI_COUNT(wrong); i++)
        assert_refused(ranksim("run view --max-memory %s", wrong[i]), 2, "such as 4G");
    assert_refused(ranksim("run conv3d --lr 4G"), 2, "a finite number");
}

Test(spelling, a_comma_inside_a_number_is_refused_and_lists_are_not)
{
    static const char *const wrong[] = {
        "sweep conv3d --lr 0,001",
        "sweep conv3d --lr 0.1,0,05",
        "sweep collective --count 1,000",
        "sweep collective --count 8,1,024",
        "sweep conv3d --channels 4x1,024",
        "run conv3d --channels 1,024",
        "run conv3d --lr 0,5",
        "run collective --count 1,000",
    };
    for (int i = 0; i < RSI_COUNT(wrong); i++)
        assert_refused(ranksim("%s", wrong[i]), 2, " comma");
    static const char *const lists[] = {"0,1", "1,0", "1,2", "64,128", "8,512", "08,09"};
    for (int i = 0; i < RSI_COUNT(lists); i++)
        ranksim_ok("sweep collective --seed %s", lists[i]);
    cr_assert_str_eq(sql("SELECT group_concat(json_extract(options, '$.seed')) FROM runs"),
                     "0,1,1,0,1,2,64,128,8,512,8,9");
    result got = ranksim_ok("sweep conv3d --shape 1x1x12x5x5 --channels 2 --steps 1 --lr 0,0.1");
    assert_contains(got.out, "\n2 passed");
}
