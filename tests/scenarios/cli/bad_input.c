/* Bad input gets one line and its exit status, and changes no file. */
#include "driving.h"

SUITE(bad_input);

typedef struct {
    const char *arguments, *message;
} refusal;

static const char *fingerprint(void)
{
    return shell("cksum *").out;
}

static void assert_all_refused(const refusal *refusals, int count, int status)
{
    ranksim_ok(SMALL " --save saved");
    const char *before = fingerprint();
    for (int i = 0; i < count; i++) {
        result got = ranksim("%s", refusals[i].arguments);
        assert_refused(got, status, refusals[i].message);
        cr_assert_str_empty(got.out);
        cr_assert_str_eq(fingerprint(), before, "a file changed: %s", refusals[i].arguments);
    }
}

Test(bad_input, unknown_words_get_the_nearest_known_one)
{
    static const refusal refusals[] = {
        {"", "a command is missing"},
        {"rnu conv3d", "did you mean run?"},
        {"conv3d", "did you mean `run conv3d`?"},
        {"run", "needs a scenario"},
        {"run --ranks 2 conv3d", "before any option"},
        {"run conv3", "did you mean conv3d?"},
        {"run zzzzzzzzzz", "`list` shows them"},
        {"run conv3d --rnaks 2", "unknown option --rnaks; did you mean --ranks?"},
        {"run conv3d --step=2", "did you mean --steps?"},
        {"run conv3d -ranks 2", "did you mean --ranks?"},
        {"run conv3d --zzzzzzzzzz", "--help lists them"},
        {"run conv3d extra", "unexpected argument \"extra\""},
        {"run \"$(printf 'a\\nb')\"", "unknown scenario"},
        {"show 99", "99"},
    };
    assert_all_refused(refusals, RSI_COUNT(refusals), 2);
}

Test(bad_input, bad_values_are_named)
{
    static const refusal refusals[] = {
        {"run conv3d --ranks", "--ranks needs a value"},
        {"run conv3d --tag --json", "--tag needs a value"},
        {"run conv3d --tag ''", "--tag needs a value"},
        {"run conv3d --tag 2024", "a number means a run's id; try --tag run-2024"},
        {"verify conv3d --tag=last", "last means the latest run"},
        {"sweep conv3d --tag LAST", "last means the latest run"},
        {"fuzz conv3d --tag 7", "a number means a run's id"},
        {"suite --tag 7", "a number means a run's id"},
        {"torchrun --ranks 2 --tag 7 train.py", "a number means a run's id"},
        {"run conv3d --ranks 0", "from 1 to 16384"},
        {"run conv3d --ranks 2.5", "a whole number"},
        {"run conv3d --ranks 2,4", "not \"2,4\""},
        {"run conv3d --steps 99999999999999999999", "too large"},
        {"run conv3d --lr nan", "a finite number"},
        {"run conv3d --lr 0,1", "a finite number"},
        {"run conv3d --lr -1", "at least 0"},
        {"run conv3d --dtype f8", "one of f64, f32, bf16, f16"},
        {"run conv3d --async=maybe", "on or off"},
        {"run conv3d --no-async=1", "takes no value"},
        {"run conv3d --channels 4x", "such as 2x3x4"},
        {"run conv3d --channels 4+2", "such as 2x3x4"},
        {"run collective --root 4", "not one of the 4 ranks"},
        {"run collective --op scatter --count 10", "the nearest that work are 8 and 12"},
    };
    assert_all_refused(refusals, RSI_COUNT(refusals), 2);
}

Test(bad_input, impossible_and_overflowing_shapes_are_refused)
{
    static const refusal refusals[] = {
        {SMALL " --save saved --shape 4x4", "five sizes"},
        {SMALL " --save saved --shape 1x1x0x4x4", "sizes of at least 1"},
        {SMALL " --save saved --shape 1x1x4x9x9", "conv2 gets a depth of 2"},
        {SMALL " --save saved --kernel 3x3", "one size or three"},
        {SMALL " --save saved --stride 0", "--stride needs sizes from 1"},
        {SMALL " --save saved --shape 1x1x99999999999999999999x9x9", "overflows"},
        {SMALL " --save saved --shape 1x1x4000000x4000000x4000000", "2^48 elements"},
    };
    assert_all_refused(refusals, RSI_COUNT(refusals), 2);
}

Test(bad_input, a_size_beyond_memory_is_the_machines_failure)
{
    static const refusal refusals[] = {
        {SMALL " --save saved --shape 1x1x30000x30000x30000", "memory"},
        {SMALL " --save saved --shape 1x1x99x99x99 --max-memory 0.001", "memory"},
    };
    assert_all_refused(refusals, RSI_COUNT(refusals), 3);
}

Test(bad_input, files_that_cannot_be_loaded_or_saved_are_refused)
{
    static const refusal refusals[] = {
        {SMALL " --load absent", "cannot read absent: No such file"},
        {SMALL " --load .", "not a regular file"},
        {SMALL " --load empty", "too short"},
        {SMALL " --load ranksim.db", "not a safetensors file"},
        {SMALL " --load cut --save saved", "truncated"},
        {SMALL " --load longer", "bytes follow the last tensor"},
        {SMALL " --load misnamed --save saved", "no use for a tensor named conv9.bias"},
        {SMALL " --load saved --channels 3x2 --save saved",
         "conv1.weight has shape [2, 2, 3, 3, 3], but the scenario needs [3, 2, 3, 3, 3]"},
        {SMALL " --save absent/file", "cannot write absent/file"},
        {SMALL " --save .", "it is a directory"},
        {SMALL " --save ./ranksim.db", "it is the database"},
        {SMALL " --save ranksim.db-wal", "it is the database"},
    };
    ranksim_ok(SMALL " --save good");
    shell(": >empty; head -c -1 good >cut; cat good good >longer;"
          " LC_ALL=C sed 's/\"conv1.bias\"/\"conv9.bias\"/' good >misnamed");
    assert_all_refused(refusals, RSI_COUNT(refusals), 2);
}

Test(bad_input, a_wrong_name_found_after_a_slow_first_step_stores_nothing)
{
    ranksim_ok(SMALL " --save saved");
    const char *before = fingerprint();
    assert_refused(faulty("run records --fault slow --load saved"), 2, "no use for a tensor");
    cr_assert_str_eq(fingerprint(), before);
}

Test(bad_input, foreign_and_newer_databases_are_left_alone)
{
    static const refusal refusals[] = {
        {SMALL " --db text", "text"},           {"runs --db text", "text"},
        {SMALL " --db foreign", "foreign"},     {"show last --db foreign", "foreign"},
        {SMALL " --db newer", "version"},       {"runs --db newer", "version"},
        {SMALL " --db absent/db", "absent/db"},
    };
    ranksim_ok(SMALL);
    sql("PRAGMA user_version = 1000");
    shell("mv ranksim.db newer; : >ranksim.db; seq 1000 >text");
    sql("CREATE TABLE runs (id)");
    shell("mv ranksim.db foreign");
    assert_all_refused(refusals, RSI_COUNT(refusals), 2);
}

Test(bad_input, a_refusal_creates_no_database)
{
    cr_assert_eq(ranksim(SMALL " --shape 4x4").status, 2);
    cr_assert_eq(ranksim(SMALL " --shape 1x1x30000x30000x30000").status, 3);
    cr_assert_str_empty(shell("ls").out);
}

Test(bad_input, a_failed_write_is_the_machines_failure)
{
    assert_refused(ranksim(SMALL " --save /dev/full"), 3, "No space left");
    assert_refused(ranksim("list >/dev/full"), 3, "standard output");
}
