/* The table of commands on stored runs, and those that only pass their arguments on. */
#include <inttypes.h>
#include <string.h>

#include "exports.h"
#include "files.h"
#include "history.h"

typedef void exporter(rsi_cli *cli, const int64_t *runs, int count, FILE *out);

static int export_runs(rsi_cli *cli, exporter *write, int most_runs, const char *default_path)
{
    rsi_add_option(cli, (rsi_option){"output", "the file to write; - for standard output", RSI_FILE,
                                     .letter = 'o', .text = default_path});
    rsi_add_database_option(cli->options, &cli->problem);
    if (!rsi_read_arguments(cli, 0, most_runs > 1 ? INT_MAX : 1) || !rsi_open_to_read(cli))
        return RSI_EXIT_PASSED;

    int64_t runs[RSI_MOST_REPORTED_RUNS] = {0};
    int count = cli->arguments.word_count ? cli->arguments.word_count : 1;
    if (count > most_runs)
        return rsi_reject(&cli->problem, "%s takes at most %d runs, not %d", cli->command->name,
                          most_runs, count);
    for (int i = 0; i < count; i++)
        runs[i] = rsi_run_named(cli, i);

    const char *path = rsi_text_of(cli->options, "output");
    rsi_output output;
    if (strcmp(path, "-") == 0) {
        write(cli, runs, count, stdout);
    } else if (rsi_output_check(path, cli->db.path, &cli->problem) &&
               rsi_output_open(&output, path, &cli->problem)) {
        write(cli, runs, count, output.out);
        /* Not into a pipe or device, where it could end up in the file itself. */
        if (rsi_output_close(&output, &cli->problem) && *output.temporary) {
            fputs("Wrote ", stdout);
            rsi_print_text(stdout, path, NULL);
            fputc('\n', stdout);
        }
    }
    return RSI_EXIT_PASSED;
}

static void export_report(rsi_cli *cli, const int64_t *runs, int count, FILE *out)
{
    if (!rsi_integer_of(cli->options, "batch"))
        rsi_export_report(&cli->db, runs, count, out);
    else if (count == 1)
        rsi_export_batch_report(&cli->db, runs[0], out);
    else
        rsi_reject(&cli->problem, "--batch takes one tag or run, not %d", count);
}

static int report(rsi_cli *cli)
{
    rsi_add_switch(cli, "batch", "draw all runs with the run's scenario, mode and tag, by option");
    return export_runs(cli, export_report, RSI_MOST_REPORTED_RUNS, "report.html");
}

static void export_trace(rsi_cli *cli, const int64_t *runs, int count, FILE *out)
{
    rsi_export_trace(&cli->db, runs[0], out);
}

static int trace(rsi_cli *cli)
{
    return export_runs(cli, export_trace, 1, "trace.json");
}

static void merge_from(rsi_cli *cli, const char *path)
{
    rsi_db source = {0};
    rsi_merged merged = {0};
    if (rsi_db_begin(&cli->db) && rsi_host_open(&source, path, false, &cli->problem))
        merged = rsi_db_merge(&cli->db, &source, 0);
    rsi_db_close(&source);
    if (!rsi_db_commit(&cli->db))
        return;
    rsi_print_text(stdout, path, NULL);
    printf(": %" PRId64 " added, %" PRId64 " updated, %" PRId64 " already here\n", merged.added,
           merged.updated, merged.known);
}

static int merge(rsi_cli *cli)
{
    rsi_add_database_option(cli->options, &cli->problem);
    if (!rsi_read_arguments(cli, 1, INT_MAX) || !rsi_open_to_write(cli))
        return RSI_EXIT_PASSED;
    const rsi_arguments *sources = &cli->arguments;
    /* One mistyped name must not leave a merge half done. */
    for (int i = 0; i < sources->word_count && !cli->problem.status; i++) {
        rsi_db source;
        rsi_host_open(&source, sources->words[i], false, &cli->problem);
        rsi_db_close(&source);
    }
    for (int i = 0; i < sources->word_count; i++)
        merge_from(cli, sources->words[i]);
    return RSI_EXIT_PASSED;
}

const rsi_command rsi_history_commands[] = {
    {"runs", "[filters]", "List stored runs", rsi_runs_command},
    {"show", "[RUN]", "Show a stored run", rsi_show_command},
    {"compare", "RUN RUN [options]", "Say whether two runs agree, and where they part",
     rsi_compare_command},
    {"replay", "[RUN] [options]", "Repeat a stored run and check that it gives the same bits",
     rsi_replay_command},
    {"report", "[RUN...] [--batch] [-o FILE]", "Write runs as one self-contained HTML page",
     report},
    {"trace", "[RUN] [-o FILE]", "Write the timeline of a run made with --trace, for Perfetto",
     trace},
    {"merge", "DB...", "Bring other databases' runs into this one", merge},
    {0},
};
