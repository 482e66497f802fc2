/* The commands that list and show stored runs. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "history.h"

/* Each --where term must match the option's JSON value as a number, a switch or text. */
#define FILTERED_RUNS                                                                              \
    " FROM (SELECT * FROM runs r"                                                                  \
    " WHERE (?1 IS NULL OR scenario IN (?1, replace(lower(?1), '_', '-')))"                        \
    " AND (?2 IS NULL OR verdict = ?2) AND (?3 IS NULL OR tag = ?3 OR tag GLOB ?3)"                \
    " AND (?4 IS NULL OR finding = lower(?4)) AND (?5 IS NULL OR started_at >= ?5)"                \
    " AND (?6 = '{}' OR NOT EXISTS (SELECT 1 FROM json_each(?6) w"                                 \
    "  WHERE json_extract(r.options, '$.\"' || w.key || '\"') IS NOT w.value))"                    \
    " ORDER BY started_at DESC, id DESC LIMIT ?7) ORDER BY id"

/* The value as a run of some scenario would have stored it, so that bfloat16 finds bf16. */
static json_t *stored_value(rsi_cli *cli, const char *name, const char *value)
{
    rsi_problem refusal = {0};
    for (int i = 0; i < cli->entry_count; i++) {
        rs_scenario *scenario = rsi_declare(cli->entries[i], &cli->problem);
        rsi_option *option = scenario ? rsi_option_find(&scenario->options, name) : NULL;
        json_t *stored =
            option && rsi_option_set(option, value, &refusal) ? rsi_option_json(option) : NULL;
        free(scenario);
        if (stored)
            return stored;
    }
    /* An option of another program's scenario. */
    if (!refusal.status &&
        rsi_db_integer(&cli->db, "SELECT 1 FROM runs, json_each(options) WHERE key = ?", "s",
                       name)) {
        json_t *parsed = json_loads(value, JSON_DECODE_ANY, NULL);
        return parsed ? parsed : rsi_json_text(value);
    }
    rsi_reject(&cli->problem, "--where: %s",
               refusal.status ? refusal.text : rsi_format("no run has an option %s", name).text);
    return NULL;
}

/* --where as a JSON object, for free(). */
static char *wanted_options(rsi_cli *cli)
{
    const char *terms = rsi_text_of(cli->options, "where");
    json_t *wanted = json_object();
    for (const char *at = terms ? terms : ""; *(at += strspn(at, ", ")); at += strcspn(at, ", ")) {
        rsi_phrase term = rsi_format("%.*s", (int)strcspn(at, ", "), at);
        char *value = strchr(term.text, '=');
        if (!value) {
            rsi_reject(&cli->problem,
                       "--where needs name=value pairs, such as ranks=8,dtype=bf16, not \"%s\"",
                       term.text);
            break;
        }
        *value++ = '\0';
        rsi_json_put(&cli->db, wanted, term.text, stored_value(cli, term.text, value));
    }
    char *text = rsi_json_dump(wanted, JSON_COMPACT);
    json_decref(wanted);
    if (!text)
        rsi_out_of_memory(&cli->problem);
    return text;
}

/* --since in the form of started_at. */
static rsi_phrase earliest_start(rsi_cli *cli)
{
    const char *since = rsi_text_of(cli->options, "since");
    rsi_phrase start = {""};
    sqlite3_stmt *row = rsi_db_query(
        &cli->db, "SELECT strftime('%Y-%m-%dT%H:%M:%SZ', ?1) WHERE ?1 LIKE '____-%'", "s", since);
    while (rsi_db_next(&cli->db, row))
        start = rsi_format("%s", rsi_text_at(row, 0));
    if (since && !*start.text)
        rsi_reject(&cli->problem,
                   "--since needs a date such as 2026-12-25 or 2026-12-25T09:30, not \"%.80s\"",
                   since);
    return start;
}

int rsi_runs_command(rsi_cli *cli)
{
    enum { SHOWN_ON_A_TERMINAL = 40 };
    rsi_add_option(cli, (rsi_option){"scenario", "only runs of this scenario", RSI_TEXT});
    rsi_add_option(cli, (rsi_option){"verdict", "only runs with this verdict", RSI_CHOICE,
                                     .choices = "pass|fail|error|interrupted|incomplete",
                                     .unset = true});
    rsi_add_option(cli, (rsi_option){"finding", "only runs with this class of finding", RSI_TEXT});
    rsi_add_option(cli, (rsi_option){"tag",
                                     "only runs with this tag, or one that matches it as a pattern",
                                     RSI_TEXT});
    rsi_add_option(cli,
                   (rsi_option){"where", "only runs with these options, such as ranks=8,dtype=bf16",
                                RSI_TEXT});
    rsi_add_option(cli,
                   (rsi_option){"since", "only runs from this date or time on, in UTC", RSI_TEXT});
    rsi_add_option(cli, (rsi_option){"limit",
                                     "only the latest N; 0 for all [40 on a terminal, else all]",
                                     RSI_INT, .unset = true});
    rsi_add_database_option(cli->options, &cli->problem);
    rsi_add_switch(cli, "csv", "print CSV");
    rsi_add_switch(cli, "json", "print JSON");
    if (!rsi_read_arguments(cli, 0, 0) || !rsi_open_to_read(cli))
        return RSI_EXIT_PASSED;

    const rsi_options *options = cli->options;
    rsi_table_format format = rsi_format_asked(cli);
    bool abridged =
        rsi_option_find(options, "limit")->unset && format == RSI_AS_TEXT && isatty(STDOUT_FILENO);
    int64_t limit = abridged ? SHOWN_ON_A_TERMINAL : rsi_integer_of(options, "limit");
    rsi_phrase verdict = rsi_option_text(rsi_option_find(options, "verdict")),
               since = earliest_start(cli);
    char *wanted = wanted_options(cli);
    sqlite3_stmt *rows = rsi_db_query(
        &cli->db,
        format == RSI_AS_TEXT
            ? "SELECT id, replace(substr(started_at, 1, 16), 'T', ' ') AS started,"
              " verdict, finding, tag, printf('%7.2f', seconds) AS seconds,"
              " substr(command, instr(command, ' ' || mode || ' ') + 1) AS command" FILTERED_RUNS
            : "SELECT id, uuid, scenario, mode, verdict, finding, tag, options, digest, started_at,"
              " seconds, steps" FILTERED_RUNS,
        "ssssssi", rsi_text_of(options, "scenario"), *verdict.text ? verdict.text : NULL,
        rsi_text_of(options, "tag"), rsi_text_of(options, "finding"),
        *since.text ? since.text : NULL, wanted, limit ? limit : -1);
    int64_t shown = rsi_print_table(&cli->db, cli->host.screen, rows, format, NULL);
    free(wanted);
    if (format == RSI_AS_TEXT && shown == 0 && !cli->problem.status)
        puts("No runs.");
    if (abridged && shown == limit)
        puts("These are the latest; --limit 0 shows all.");
    return RSI_EXIT_PASSED;
}

int rsi_show_command(rsi_cli *cli)
{
    rsi_add_database_option(cli->options, &cli->problem);
    rsi_add_switch(cli, "json", "print JSON");
    rsi_add_switch(cli, "csv", "print the scalars of every step as CSV");
    if (!rsi_read_arguments(cli, 0, 1) || !rsi_open_to_read(cli))
        return RSI_EXIT_PASSED;
    int64_t run = rsi_run_named(cli, 0);
    if (rsi_format_asked(cli) == RSI_AS_CSV)
        rsi_print_table(
            &cli->db, cli->host.screen,
            rsi_db_query(&cli->db,
                         "SELECT run, variant, step, name, ifnull(value, 'NaN') AS value"
                         " FROM scalars WHERE run = ?",
                         "i", run),
            RSI_AS_CSV, NULL);
    else
        rsi_print_run(&cli->host, &cli->db, run, rsi_integer_of(cli->options, "json"), true);
    return RSI_EXIT_PASSED;
}
