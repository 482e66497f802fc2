/* What a run stores and prints. */
#include <jansson.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driving.h"
#include "gemm.h"

SUITE(running);

Test(running, the_digest_depends_on_the_seed_and_not_on_the_schedule)
{
    static const char *const schedules[] = {"--jobs 1", "--jobs 2", "--jobs 64 --shuffle 1",
                                            "--jobs 1 --shuffle 2", "--shuffle 3 --trace"};
    for (int i = 0; i < RSI_COUNT(schedules); i++)
        ranksim_ok(SMALL " --ranks 5 --dtype bf16 --async %s", schedules[i]);
    cr_assert_str_eq(sql("SELECT count(DISTINCT digest) FROM runs"), "1");
    ranksim_ok(SMALL " --ranks 5 --dtype bf16 --async --seed 1");
    cr_assert_str_eq(sql("SELECT count(DISTINCT digest) FROM runs"), "2");
}

/* Large enough for products of several tiles, and for tensors to be measured side by side. */
Test(running, the_schedule_changes_no_figure_of_a_large_run_in_bf16)
{
    static const char *const schedules[] = {"--jobs 1", "--jobs 3 --shuffle 1"};
    const char *figures[2];
    for (int i = 0; i < 2; i++) {
        ranksim_ok("run gpt --ranks 2 --tp 2 --dtype bf16 --layers 1 --hidden 160 --seq 4 --batch 2"
                   " --steps 2 %s",
                   schedules[i]);
        figures[i] =
            sql("SELECT digest FROM runs WHERE id = %d UNION ALL"
                " SELECT json_array(tensor, times, rel_l2, share) FROM checks WHERE run = %d",
                i + 1, i + 1);
    }
    assert_contains(figures[0], ".weight.update\",2,");
    cr_assert_str_eq(figures[0], figures[1]);
}

Test(running, a_run_says_whether_it_had_bf16_instructions)
{
    ranksim_ok(SMALL);
    const char *name = rsi_bf16_instructions_name();
    cr_assert_str_eq(sql("SELECT substr(blas, instr(blas || ' + ', ' + ') + 3) FROM runs"),
                     name ? name : "");
}

Test(running, conv3d_learns_in_every_dtype_and_stores_both_curves)
{
    for (rs_dtype dtype = RS_F64; dtype <= RS_F16; dtype++)
        ranksim_ok(SMALL " --lr 0.01 --padding 1 --dtype %s", rs_dtype_name(dtype));
    cr_assert_str_eq(sql("SELECT count(*), min(b.loss < a.loss) FROM losses a JOIN losses b"
                         " USING (run, variant) WHERE b.step = a.step + 1"),
                     "16|1");
    cr_assert_str_eq(sql("SELECT max(rel_l2) < 1e-14 FROM errors WHERE run = 1"), "1");
}

Test(running, json_is_one_object_that_agrees_with_the_database)
{
    json_t *object = json_loads(ranksim_ok(SMALL " --json --tag 'a \"b\"'").out, 0, NULL);
    const char *verdict, *digest, *tag;
    int run;
    cr_assert_eq(json_unpack(object, "{s:i, s:s, s:s, s:s}", "run", &run, "verdict", &verdict,
                             "digest", &digest, "tag", &tag),
                 0);
    cr_assert(run == 1 && strcmp(verdict, "pass") == 0 && strcmp(tag, "a \"b\"") == 0);
    cr_assert_str_eq(digest, of_last_run("digest"));
    cr_assert_str_eq(of_last_run("version"), rs_version());
    cr_assert_str_eq(of_last_run("blas LIKE 'OpenBLAS %', json_extract(options, '$.seed')"), "1|0");
    json_decref(object);
}

Test(running, check_every_thins_the_tensors_and_not_the_scalars)
{
    static const char *const checked[] = {"7", "1,2,3,4,5,6,7", "2,4,6,7", "3,6,7"};
    for (int every = 0; every < RSI_COUNT(checked); every++) {
        ranksim_ok(SMALL " --steps 7 --check-every %d", every);
        cr_assert_str_eq(
            sql("SELECT group_concat(step) FROM errors WHERE run = %d AND tensor = 'output'",
                every + 1),
            checked[every]);
    }
    cr_assert_str_eq(sql("SELECT count(*), count(DISTINCT variant || step || loss) FROM losses"),
                     "56|14");
}

Test(running, no_reference_runs_the_same_parallel_variant_alone)
{
    ranksim_ok(SMALL " --save with");
    ranksim_ok(SMALL " --no-reference --save without");
    cr_assert_eq(shell("cmp with without").status, 0);
    cr_assert_str_eq(sql("SELECT DISTINCT variant FROM losses WHERE run = 2"), "parallel");
    cr_assert_str_empty(sql("SELECT * FROM errors WHERE run = 2"));
}

Test(running, a_pipe_gets_plain_text)
{
    result got = ranksim_ok(SMALL);
    assert_contains(got.out, "PASS  conv3d");
    assert_contains(got.out, "Worst tensors");
    cr_assert_null(strpbrk(got.out, "\033\r"));
    cr_assert_str_empty(got.err);
}

/* Runs without end on a terminal, types Ctrl-C once the bar shows the time left, and returns all
 * that appeared on the terminal. */
static result interrupt_on_a_terminal(const char *environment)
{
    static char screen[1 << 16];
    char command[256];
    snprintf(command, sizeof command, "exec env %s \"$RANKSIM\" %s --steps 1e9 --save saved",
             environment, SMALL);
    enter_scratch();
    int terminal, status;
    pid_t child = forkpty(&terminal, NULL, NULL, NULL);
    cr_assert_geq(child, 0);
    if (child == 0) {
        execl("/bin/sh", "sh", "-c", command, (char *)NULL);
        _exit(127);
    }
    memset(screen, 0, sizeof screen);
    bool typed = false;
    for (ssize_t used = 0, got;
         (got = read(terminal, screen + used, sizeof screen - 1 - (size_t)used)) > 0; used += got)
        typed = typed || (strstr(screen, " left") && write(terminal, "\003", 1) == 1);
    close(terminal);
    waitpid(child, &status, 0);
    return (result){WIFEXITED(status) ? WEXITSTATUS(status) : -1, screen, ""};
}

Test(running, ctrl_c_keeps_the_finished_steps)
{
    write_file("saved", "old", 3);
    result got = interrupt_on_a_terminal("TERM=xterm");
    cr_assert_eq(got.status, 130, "%s", got.out);
    assert_contains(got.out, "INTERRUPTED");
    cr_assert_str_eq(of_last_run("verdict, steps > 0, 2 * steps = (SELECT count(*) FROM losses)"),
                     "interrupted|1|1");
    cr_assert_str_eq(read_file("saved", NULL), "old");
}

Test(running, a_terminal_gets_a_bar_and_colour_unless_no_color_is_set)
{
    result got = interrupt_on_a_terminal("TERM=xterm NO_COLOR=");
    assert_contains(got.out, "....] step ");
    assert_contains(got.out, "\033[0m");
    got = interrupt_on_a_terminal("TERM=xterm NO_COLOR=1");
    assert_contains(got.out, "INTERRUPTED  conv3d");
    cr_assert_null(strstr(got.out, "\033[0m"));
}
