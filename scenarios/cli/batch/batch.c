#include "batch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "coverage.h"
#include "figures.h"

static const char CASES[] =
    "CREATE TABLE cases (position INTEGER PRIMARY KEY, name TEXT, scenario TEXT, options TEXT,"
    " command TEXT, verdict TEXT, finding TEXT, message TEXT, run INTEGER, seconds REAL,"
    " digest TEXT, loss, worst_rel_l2 REAL, smallest TEXT, smallest_run INTEGER,"
    " compared TEXT, memory_bytes INTEGER, sent_bytes INTEGER)";

static const char STORED_RUN[] =
    "SELECT verdict, finding, seconds, digest,"
    " (SELECT message FROM findings WHERE run = ?1 "
    " ORDER BY severity = 'note', severity, position), " RSI_LAST_LOSS ","
    " (SELECT max(rel_l2) FROM worst_errors WHERE run = ?1), " RSI_PEAK_MEMORY ", " RSI_MOST_SENT
    " FROM runs r WHERE id = ?1";

void rsi_add_batch_options(rsi_cli *cli)
{
    rsi_add_storing_options(cli->options, &cli->problem);
    rsi_add_switch(cli, "csv", "print CSV");
    rsi_add_option(cli, (rsi_option){"junit", "also write the results as JUnit XML", RSI_FILE});
    rsi_add_shard_option(cli);
    rsi_add_switch(cli, "resume", "do not repeat cases that the database has finished");
}

void rsi_add_mode_option(rsi_cli *cli)
{
    rsi_add_switch(cli, "verify", "put each case through verify instead of run");
}

rsi_mode rsi_mode_asked(const rsi_cli *cli)
{
    return rsi_integer_of(cli->options, "verify") ? RSI_VERIFY : RSI_RUN;
}

void rsi_add_list_option(rsi_cli *cli)
{
    rsi_add_switch(cli, "list", "print each case as a command, and run nothing");
}

bool rsi_list_asked(rsi_cli *cli)
{
    bool asked = rsi_integer_of(cli->options, "list");
    if (asked && (rsi_format_asked(cli) != RSI_AS_TEXT || rsi_text_of(cli->options, "junit")))
        rsi_reject(&cli->problem,
                   "--list prints commands, so it excludes --csv, --json and --junit");
    return asked;
}

void rsi_list_case(rsi_cli *cli, const rs_scenario *scenario, rsi_mode mode)
{
    const char *tag = rsi_text_of(&scenario->options, "tag");
    char *command = rsi_command_for(scenario, mode, cli->host.typed_as);
    if (!command) {
        rsi_out_of_memory(&cli->problem);
        return;
    }
    printf("%s%s%s", command, rsi_integer_of(&scenario->options, "strict") ? " --strict" : "",
           tag ? " --tag " : "");
    if (tag)
        rsi_print_quoted(stdout, tag);
    putchar('\n');
    free(command);
}

rs_scenario *rsi_copy_scenario(rsi_cli *cli)
{
    rs_scenario *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *cli->scenario;
    else
        rsi_out_of_memory(&cli->problem);
    return copy;
}

/* Every case would say this, and fuzz would take it for a finding. */
static void require_a_reference(rsi_cli *cli)
{
    const rs_scenario *s = cli->scenario;
    if (!rsi_integer_of(cli->options, "reference"))
        rsi_reject(&cli->problem, "verifying needs the reference, which --no-reference leaves out");
    if (s && s->variant_count == 1 && !s->prepare)
        rsi_reject(&cli->problem, "verifying needs a reference, but %s has only one variant",
                   s->name);
}

static void begin(rsi_batch *batch)
{
    rsi_cli *cli = batch->cli;
    if (batch->mode == RSI_VERIFY)
        require_a_reference(cli);
    bool resumes = rsi_integer_of(cli->options, "resume");
    if (resumes && cli->pipes)
        rsi_reject(&cli->problem, "--resume knows an input by its name, so it cannot be a pipe");
    const char *junit = rsi_text_of(cli->options, "junit");
    if (junit)
        rsi_host_outlive_reader(&cli->host); /* the file must have every case */
    batch->format = rsi_format_asked(cli);
    batch->log = batch->format == RSI_AS_TEXT ? cli->host.screen : (rsi_screen){stderr};
    batch->progress = rsi_progress_begin(cli->host.interactive && !batch->shows_steps);
    if (rsi_open_to_write(cli) &&
        (!junit || rsi_output_check(junit, cli->db.path, &cli->problem)) &&
        rsi_db_open_scratch(&batch->results, &cli->problem) &&
        rsi_db_run(&batch->results, CASES, "") &&
        rsi_host_prepare_to_run(&cli->host, &cli->problem) && resumes)
        rsi_index_finished_runs(batch);
}

/* After Ctrl-C, the cases that had begun are reported up to the first that it cut short. */
static bool goes_on(rsi_batch *batch)
{
    bool has_begun = batch->queue.first < batch->queue.end;
    if (rsi_host_lost_output(&batch->cli->host) || batch->cli->problem.status || batch->stopped ||
        (rsi_interrupted() && !has_begun) || batch->done == batch->total)
        return false;
    rsi_progress_show(&batch->progress, "case", batch->done, batch->total);
    return true;
}

static void add_row(rsi_batch *batch, const rsi_case *c)
{
    char *options = rsi_options_json(&c->scenario->options),
         *command = rsi_command_for(c->scenario, batch->mode, batch->cli->host.typed_as);
    if (!options || !command)
        rsi_out_of_memory(&batch->cli->problem);
    rsi_db_run(&batch->results,
               "INSERT INTO cases (position, name, scenario, options, command, run)"
               " VALUES (?, ?, ?, ?, ?, nullif(?, 0))",
               "issssi", ++batch->done, c->name, c->scenario->name, options, command, c->run);
    free(command);
    free(options);
}

/* Value by value, since a loss may be a number, "NaN" or missing. */
static void copy_stored_run(rsi_batch *batch, int64_t run)
{
    rsi_db *db = &batch->cli->db;
    for (sqlite3_stmt *row = rsi_db_query(db, STORED_RUN, "i", run); rsi_db_next(db, row);) {
        sqlite3_stmt *update = rsi_db_query(
            &batch->results,
            "UPDATE cases SET (verdict, finding, seconds, digest, message, loss,"
            " worst_rel_l2, memory_bytes, sent_bytes) = (?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)"
            " WHERE position = ?1",
            "i", batch->done);
        for (int i = 0; update && i < sqlite3_column_count(row); i++)
            if (sqlite3_bind_value(update, i + 2, sqlite3_column_value(row, i)) != SQLITE_OK)
                rsi_out_of_memory(db->problem);
        rsi_db_next(&batch->results, update);
    }
    rsi_db_run(&batch->results, "UPDATE cases SET compared = nullif(?, '') WHERE position = ?",
               "si", rsi_coverage_in_brief(db, run).text, batch->done);
}

static void explain(rsi_batch *batch, const char *verdict, const char *finding, const char *message)
{
    rsi_db_run(&batch->results,
               "UPDATE cases SET verdict = ?, finding = ?, message = ? WHERE position = ?", "sssi",
               verdict, finding, message, batch->done);
}

/* Counts the case, and returns the word that its line begins with. */
static const char *count(rsi_batch *batch, const char *verdict, rsi_style *style)
{
    *style = RSI_YELLOW;
    batch->stopped = strcmp(verdict, "interrupted") == 0;
    if (batch->stopped)
        return "STOP";
    if (strcmp(verdict, "skipped") == 0) {
        batch->skipped++;
        return "SKIP";
    }
    bool passed = strcmp(verdict, "pass") == 0;
    *style = passed ? RSI_GREEN : RSI_RED;
    batch->passed += passed;
    batch->failed += !passed;
    batch->found |= strcmp(verdict, "fail") == 0;
    return passed ? "PASS" : "FAIL";
}

static void announce(rsi_batch *batch, rsi_case *c, const char *remark)
{
    enum { VERDICT, FINDING, SECONDS, FIRST_LINE, COMPARED };
    FILE *out = batch->log.out;
    sqlite3_stmt *row =
        rsi_db_query(&batch->results,
                     "SELECT verdict, finding, seconds, substr(message, 1, instr(message ||"
                     " char(10), char(10)) - 1), compared FROM cases WHERE position = ?",
                     "i", batch->done);
    rsi_progress_clear(&batch->progress);
    while (rsi_db_next(&batch->results, row)) {
        c->verdict = rsi_format("%s", rsi_text_at(row, VERDICT));
        c->finding = rsi_format("%s", rsi_text_at(row, FINDING));
        rsi_style style;
        const char *word = count(batch, c->verdict.text, &style);
        rsi_print_styled(batch->log, style, word);
        fprintf(out, "  %*" PRId64 "/%" PRId64 "  ", snprintf(NULL, 0, "%" PRId64, batch->total),
                batch->done, batch->total);
        rsi_print_text(out, c->name, NULL);
        if (c->run)
            fprintf(out, "  (%.2f s, run %" PRId64 "%s)", sqlite3_column_double(row, SECONDS),
                    c->run, remark);
        if (*rsi_text_at(row, COMPARED))
            fprintf(out, "  %s", rsi_text_at(row, COMPARED));
        const char *message = rsi_text_at(row, FIRST_LINE);
        if (*message) {
            fprintf(out, "\n      %s", style == RSI_GREEN ? "warning: " : "");
            rsi_phrase class = rsi_format("%s: ", c->finding.text);
            if (*c->finding.text && strncmp(message, class.text, strlen(class.text)) != 0)
                rsi_print_text(out, class.text, NULL);
            rsi_print_text(out, message, NULL);
        }
        fputc('\n', out);
        fflush(out);
    }
}

static void note_error(rsi_batch *batch, const rsi_case *c, const rsi_problem *error)
{
    explain(batch, "error", error->status == RS_ERR_SYSTEM ? NULL : "error", error->text);
    if (error->status == RS_ERR_SYSTEM && batch->error.status != RS_ERR_SYSTEM)
        batch->error = (rsi_problem){0};
    if (error->status != RS_ERR_SYSTEM && batch->errors_are_faults)
        batch->found = true;
    else
        rsi_complain(&batch->error, error->status, "%.200s: %s", c->name, error->text);
}

static void reuse(rsi_batch *batch, rsi_case *c)
{
    add_row(batch, c);
    copy_stored_run(batch, c->run);
    announce(batch, c, ", stored earlier");
}

static void run_anew(rsi_batch *batch, rsi_case *c)
{
    rsi_cli *cli = batch->cli;
    rsi_run_case(batch, c);
    /* One case that is too large or is refused says nothing of the next. A failing database does,
     * as does a lack of memory outside the ranks, which may have cut a transaction short. */
    rsi_problem error = cli->problem;
    if (error.lasting)
        return;
    cli->problem = (rsi_problem){0};
    add_row(batch, c);
    if (c->run)
        copy_stored_run(batch, c->run);
    if (error.status)
        note_error(batch, c, &error);
    announce(batch, c, "");
}

static void refuse(rsi_batch *batch, rsi_case *c)
{
    add_row(batch, c);
    if (c->refusal.status == RS_ERR_INVALID)
        explain(batch, "skipped", NULL, c->refusal.text);
    else
        note_error(batch, c, &c->refusal);
    announce(batch, c, "");
}

static int end(rsi_batch *batch)
{
    rsi_problem *problem = &batch->cli->problem;
    const char *junit = rsi_text_of(batch->cli->options, "junit");
    rsi_progress_clear(&batch->progress);
    if (!problem->status)
        rsi_print_closing(batch);
    if (!problem->status && junit)
        rsi_write_junit(batch, junit);
    rsi_db_close(&batch->results);

    if (rsi_interrupted() || batch->stopped)
        return RSI_EXIT_INTERRUPTED;
    if (batch->error.status == RS_ERR_SYSTEM || (batch->error.status && !batch->found))
        rsi_complain(problem, batch->error.status, "%s", batch->error.text);
    return batch->found ? RSI_EXIT_FINDING : RSI_EXIT_PASSED;
}

int rsi_run_batch(rsi_batch *batch)
{
    begin(batch);
    for (; goes_on(batch); rsi_drop_case(batch)) {
        rsi_case *c = rsi_next_case(batch);
        if (!c->scenario || c->problem.status)
            break;
        (c->run ? reuse : c->refusal.status ? refuse : run_anew)(batch, c);
        if (batch->after_case)
            batch->after_case(batch, c);
    }
    rsi_clear_queue(batch);
    return end(batch);
}
