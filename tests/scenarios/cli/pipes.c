/* Input from pipes, and output to one that closes. */
#include "driving.h"

SUITE(pipes);

#define GPT "gpt --layers 1 --hidden 16 --heads 2 --batch 8 --steps 1"
#define DISTINCT_RESULTS "SELECT count(*), count(DISTINCT digest), count(DISTINCT inputs) FROM runs"

Test(pipes, a_piped_text_gives_the_run_that_its_file_gives)
{
    shell("seq 50000 >text; mkfifo named");
    ranksim_ok("run " GPT " --text text");
    shell("cat text | $RANKSIM run " GPT " --text /dev/stdin");
    shell("cat text | $RANKSIM replay --store");
    shell("cat text | $RANKSIM sweep " GPT " --text /dev/stdin --jobs 1,2");
    shell("cat text >named & $RANKSIM sweep " GPT " --text named,text");
    cr_assert_str_eq(sql(DISTINCT_RESULTS), "7|1|1");
}

Test(pipes, tensors_can_be_loaded_from_one)
{
    ranksim_ok(SMALL " --lr 0.01 --save saved --db other.db");
    ranksim_ok(SMALL " --load saved");
    shell("cat saved | $RANKSIM " SMALL " --load /dev/stdin");
    cr_assert_str_eq(sql(DISTINCT_RESULTS), "2|1|1");
}

Test(pipes, one_that_is_empty_or_endless_or_to_be_resumed_is_refused)
{
    assert_refused(shell("mkfifo named; $RANKSIM run gpt --text named"), 2, "nothing was written");
    assert_refused(shell("cat /dev/zero 2>&- | $RANKSIM run gpt --text /dev/stdin"), 2,
                   "at most 1 GiB");
    assert_refused(shell("seq 99 | $RANKSIM sweep gpt --text /dev/stdin --resume"), 2,
                   "cannot be a pipe");
}

Test(pipes, junit_has_every_case_though_nobody_reads_the_output)
{
    shell("{ until [ -e closed ]; do sleep 0.01; done;"
          "  $RANKSIM sweep view --seed 1,2,3 --junit out.xml; echo $? >status; }"
          " | { exec <&-; : >closed; }");
    assert_contains(read_file("out.xml", NULL), "tests=\"3\" failures=\"0\" errors=\"0\"");
    cr_assert_str_eq(read_file("status", NULL), "0\n");
    assert_refused(ranksim("sweep view --junit out.xml >/dev/full"), 3, "standard output");
}
