/* Repeating a stored run. Unless asked, the repeat goes to a temporary database. */
#include <inttypes.h>
#include <string.h>

#include "compare_runs.h"
#include "history.h"
#include "summary.h"

/* Sets cli->scenario up with the stored options, which must outlive it. */
static bool restore_scenario(rsi_cli *cli, json_t *stored)
{
    const rs_scenario_entry *entry = rsi_scenario_named(cli, rsi_text_in(stored, "scenario"));
    const char *verdict = rsi_text_in(stored, "verdict"), *obstacle = NULL;
    if (rsi_is_of_script(stored))
        obstacle = "is of a PyTorch script";
    else if (!entry)
        obstacle = "is of a scenario that this program does not have";
    else if (strcmp(verdict, "pass") != 0 && strcmp(verdict, "fail") != 0)
        obstacle = "did not finish";
    if (obstacle)
        return rsi_reject(&cli->problem,
                          "cannot replay run %" PRId64 ", which %s; repeat it and use compare: %s",
                          rsi_integer_in(stored, "run"), obstacle, rsi_text_in(stored, "command"));
    cli->scenario = rsi_declare(entry, &cli->problem);
    if (!cli->scenario)
        return false;
    rsi_options *options = &cli->scenario->options;
    return rsi_options_from_json(options, json_object_get(stored, "options"), &cli->problem) &&
           rsi_take_inputs(cli, options->at, options->count);
}

/* Two runs can be compared only within one database. */
static json_t *compare_with_stored(rsi_cli *cli, rsi_db *target, int64_t stored, int64_t repeat)
{
    if (target != &cli->db) {
        if (rsi_open_to_read(cli) && rsi_db_begin(target))
            stored = rsi_db_merge(target, &cli->db, stored).last;
        rsi_db_commit(target);
    }
    return rsi_compare_runs(target, stored, repeat, (rsi_tolerance){0});
}

/* Not the verdict itself, which --strict may have changed. */
static bool same_outcome(const json_t *stored, const json_t *repeat)
{
    return json_equal(json_object_get(stored, "digest"), json_object_get(repeat, "digest")) &&
           json_equal(json_object_get(stored, "finding"), json_object_get(repeat, "finding"));
}

static void print_outcome(const char *when, const json_t *facts)
{
    const char *finding = rsi_text_in(facts, "finding");
    rsi_print_text(stdout,
                   rsi_format("%-7s digest %s, %s%s%s", when, rsi_text_in(facts, "digest"),
                              rsi_text_in(facts, "verdict"), *finding ? ": " : "", finding)
                       .text,
                   NULL);
    fputc('\n', stdout);
}

static void print_changes(rsi_cli *cli, json_t *changed)
{
    static const char *const meanings[][2] = {{"build", "The build"},
                                              {"blas", "The BLAS library"},
                                              {"cpu", "The CPU"},
                                              {"inputs", "A loaded file"}};
    for (size_t i = 0; i < json_array_size(changed); i++)
        for (size_t k = 0; k < sizeof meanings / sizeof *meanings; k++)
            if (strcmp(rsi_text_in(json_array_get(changed, i), "name"), meanings[k][0]) == 0)
                printf("%s has changed since.\n", meanings[k][1]);
    rsi_print_settings(&cli->db, cli->host.screen, changed, "stored", "now");
}

static int judge_repeat(rsi_cli *cli, rsi_db *target, json_t *stored, int64_t run)
{
    json_t *repeat = rsi_run_json(target, run);
    int64_t original = rsi_integer_in(stored, "run");
    bool same = same_outcome(stored, repeat), kept = target == &cli->db;
    json_t *changed = rsi_changed_settings(target, stored, repeat);
    json_t *comparison = same ? NULL : compare_with_stored(cli, target, original, run);
    if (rsi_integer_of(cli->options, "json")) {
        json_t *answer =
            json_pack("{sI sb ss ss sO? sO}", "run", (json_int_t)original, "reproduced", same,
                      "stored_digest", rsi_text_in(stored, "digest"), "digest",
                      rsi_text_in(repeat, "digest"), "first_difference",
                      json_object_get(comparison, "first_difference"), "settings", changed);
        rsi_json_put(target, answer, "stored_as", kept ? json_integer(run) : json_null());
        rsi_print_json(target, stdout, answer);
    } else if (!cli->problem.status) {
        rsi_print_styled(cli->host.screen, same ? RSI_GREEN : RSI_RED,
                         same ? "REPRODUCED" : "DIFFERENT");
        printf("  run %" PRId64 "%s\n", original,
               kept ? rsi_format(", repeated as run %" PRId64, run).text : "");
        print_outcome("stored:", stored);
        print_outcome("now:", repeat);
        if (comparison)
            rsi_print_parting(stdout, comparison);
        print_changes(cli, changed);
    }
    json_decref(comparison);
    json_decref(changed);
    json_decref(repeat);
    return same ? RSI_EXIT_PASSED : RSI_EXIT_FINDING;
}

int rsi_replay_command(rsi_cli *cli)
{
    rsi_add_switch(cli, "store", "keep the repeat as a new run");
    rsi_add_database_option(cli->options, &cli->problem);
    rsi_add_switch(cli, "json", "print JSON");
    if (!rsi_read_arguments(cli, 0, 1) || !rsi_open_to_read(cli))
        return RSI_EXIT_PASSED;
    json_t *stored = rsi_run_json(&cli->db, rsi_run_named(cli, 0));
    rsi_db_close(&cli->db); /* a reader keeps other processes' log from being folded in */

    rsi_db scratch = {0}, *target = rsi_integer_of(cli->options, "store") ? &cli->db : &scratch;
    int status = RSI_EXIT_PASSED;
    if (stored && restore_scenario(cli, stored) &&
        (target == &scratch ? rsi_db_open_scratch(target, &cli->problem)
                            : rsi_open_to_write(cli))) {
        rsi_mode mode = strcmp(rsi_text_in(stored, "mode"), "verify") == 0 ? RSI_VERIFY : RSI_RUN;
        rsi_run_result result = cli->run_scenario(&cli->host, cli->scenario, mode, true, target);
        status = result.verdict == RSI_INTERRUPTED ? RSI_EXIT_INTERRUPTED
                                                   : judge_repeat(cli, target, stored, result.run);
    }
    rsi_db_close(&scratch);
    json_decref(stored);
    return status;
}
