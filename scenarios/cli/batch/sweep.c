/* The sweep command: every combination of comma-separated values. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "batch.h"

enum { MOST_COMBINATIONS = 100000 };

/* An option that has several values. */
typedef struct {
    int option; /* its index */
    int count;
    char *list; /* cut into the values' texts */
    rsi_option *values;
} axis;

/* Combinations are numbered as on an odometer, with the axes in the order of the scenario's
 * options. The order in which they were typed changes no shard. */
typedef struct {
    axis axes[RSI_MAX_OPTIONS];
    int axis_count;
    int64_t combinations, shard, shards;
} grid;

/* Up to the next comma, but for those in a shape such as [2, 3]. */
static size_t value_length(const char *list, const rsi_option *option)
{
    size_t length = 0;
    for (bool inside = false; list[length] && (inside || list[length] != ','); length++)
        if (option->type == RSI_SHAPE && strchr("[()]", list[length]))
            inside = list[length] == '[' || list[length] == '(';
    return length;
}

static bool read_axis(axis *a, const rsi_option *option, const char *list, rsi_problem *problem)
{
    size_t most = 1;
    for (const char *c = list; *c; c++)
        most += *c == ',';
    a->list = strdup(list);
    a->values = calloc(most, sizeof *a->values);
    if (!a->list || !a->values)
        return rsi_out_of_memory(problem);
    if (!rsi_check_commas(option, list, problem))
        return false;
    for (char *value = a->list, *next; value; value = next) {
        char *end = value + value_length(value, option);
        next = *end ? end + 1 : NULL;
        *end = '\0';
        if (!*value)
            rsi_reject(problem, "--%s %.80s has an empty value; write the list without spaces",
                       option->name, list);
        a->values[a->count] = *option;
        rsi_option_set(&a->values[a->count++], value, problem);
    }
    return !problem->status;
}

static bool read_axes(grid *g, rsi_cli *cli)
{
    g->combinations = 1;
    for (int i = 0; i < cli->options->count; i++) {
        if (!cli->arguments.raw[i])
            continue;
        axis *a = &g->axes[g->axis_count++];
        a->option = i;
        if (!read_axis(a, &cli->options->at[i], cli->arguments.raw[i], &cli->problem) ||
            !rsi_take_inputs(cli, a->values, a->count))
            return false;
        g->combinations *= a->count;
        if (g->combinations > MOST_COMBINATIONS)
            return rsi_reject(&cli->problem,
                              "a sweep can have at most %d combinations; this one has more",
                              MOST_COMBINATIONS);
    }
    return true;
}

static void read_shard(grid *g, const char *text, rsi_problem *problem)
{
    static const char digits[] = "0123456789";
    enum { LONGEST = 9 };
    g->shards = 1;
    if (!text)
        return;
    size_t first = strspn(text, digits);
    const char *rest = text + first + (text[first] == '/');
    size_t second = strspn(rest, digits);
    if (first == 0 || first > LONGEST || second == 0 || second > LONGEST ||
        rest[second + strspn(rest + second, " \r")] || strtoll(rest, NULL, 10) == 0) {
        rsi_reject(problem, "--shard needs I/N with I from 0 to N-1, such as 0/4, not \"%.80s\"",
                   text);
        return;
    }
    g->shard = strtoll(text, NULL, 10);
    g->shards = strtoll(rest, NULL, 10);
    if (g->shard >= g->shards)
        rsi_reject(problem,
                   "--shard %s does not exist: shards count from 0, so the last is %" PRId64
                   "/%" PRId64,
                   text, g->shards - 1, g->shards);
}

static void set_combination(rs_scenario *s, const grid *g, int64_t number)
{
    for (int i = g->axis_count - 1; i >= 0; i--) {
        const axis *a = &g->axes[i];
        s->options.at[a->option] = a->values[number % a->count];
        number /= a->count;
    }
}

static char *finish_text(sqlite3_str *text, rsi_problem *problem)
{
    char *finished = sqlite3_str_finish(text);
    if (!finished)
        rsi_out_of_memory(problem);
    return finished;
}

/* Such as "ranks=2 dtype=f32", for sqlite3_free. */
static char *name_of(const rs_scenario *s, const grid *g, rsi_problem *problem)
{
    sqlite3_str *name = sqlite3_str_new(NULL);
    for (int i = 0; i < g->axis_count; i++) {
        const rsi_option *option = &s->options.at[g->axes[i].option];
        sqlite3_str_appendf(name, "%s%s=%s", i ? " " : "", option->name,
                            rsi_option_text(option).text);
    }
    sqlite3_str_appendall(name, g->axis_count ? "" : s->name);
    return finish_text(name, problem);
}

/* A column of the closing table for each axis, for sqlite3_free. */
static char *columns_of(const rs_scenario *s, const grid *g, rsi_problem *problem)
{
    sqlite3_str *sql = sqlite3_str_new(NULL);
    for (int i = 0; i < g->axis_count; i++) {
        const rsi_option *option = &s->options.at[g->axes[i].option];
        sqlite3_str_appendf(sql,
                            option->type == RSI_SWITCH
                                ? "%siif(json_extract(options, '$.\"%s\"'), 'on', 'off') AS \"%s\""
                                : "%sjson_extract(options, '$.\"%s\"') AS \"%s\"",
                            i ? ", " : "", option->name, option->name);
    }
    sqlite3_str_appendall(sql, g->axis_count ? "" : "name");
    return finish_text(sql, problem);
}

/* Every shard looks at the whole grid, so that they all refuse a sweep that would test nothing. */
static void require_a_legal_combination(const grid *g, rsi_cli *cli)
{
    rsi_problem first = {0};
    for (int64_t number = 0; number < g->combinations && !cli->problem.status; number++) {
        rsi_problem refusal = {0};
        set_combination(cli->scenario, g, number);
        if (rsi_check_options(cli->scenario, rsi_host_monitor(NULL), &refusal))
            return;
        if (refusal.status != RS_ERR_INVALID)
            rsi_complain(&cli->problem, refusal.status, "%s", refusal.text);
        first = number == 0 ? refusal : first;
    }
    rsi_reject(&cli->problem, "no combination is legal; the first: %s", first.text);
}

/* ---- --resume ---- */

/* The runs that can stand for a case, by their options but --jobs, which depends on the machine.
 * Another build may have another verdict, as may a run with a warning under --strict. */
static void index_finished_runs(rsi_batch *batch)
{
    rsi_cli *cli = batch->cli;
    rsi_db *db = &cli->db;
    if (!db->handle || !rsi_db_begin(db) || !rsi_db_commit(db)) /* which brings it up to date */
        return;
    rsi_db_run(db, "CREATE TEMP TABLE finished (options TEXT PRIMARY KEY, run INTEGER)", "");
    rsi_db_run(db,
               "INSERT INTO finished SELECT json_remove(options, '$.jobs'), max(id) FROM runs r"
               " WHERE scenario = ?1 AND mode = ?2 AND tag IS ?3 AND build = ?4"
               " AND verdict IN ('pass', 'fail') AND (verdict = 'fail') = EXISTS (SELECT 1 FROM"
               "  findings WHERE run = r.id AND (severity != 'warning' OR ?5)) GROUP BY 1",
               "ssssi", cli->scenario->name, batch->mode == RSI_VERIFY ? "verify" : "run",
               rsi_text_of(cli->options, "tag"), cli->host.machine.build,
               rsi_integer_of(cli->options, "strict"));
}

static int64_t finished_run(rsi_cli *cli)
{
    char *options = rsi_options_json(cli->options);
    if (!options)
        rsi_out_of_memory(&cli->problem);
    int64_t run = rsi_db_integer(
        &cli->db, "SELECT run FROM finished WHERE options = json_remove(?, '$.jobs')", "s",
        options);
    free(options);
    return run;
}

/* ---- The command ---- */

static void try_combination(rsi_batch *batch, const grid *g, bool resuming)
{
    rsi_cli *cli = batch->cli;
    set_combination(cli->scenario, g, g->shard + batch->done * g->shards);
    char *name = name_of(cli->scenario, g, &cli->problem);
    rsi_case c = {name, cli->scenario};
    rsi_problem refusal = {0};
    int64_t earlier = resuming ? finished_run(cli) : 0;
    if (earlier)
        rsi_batch_reuse(batch, &c, earlier);
    else if (rsi_check_options(cli->scenario, rsi_host_monitor(NULL), &refusal))
        rsi_batch_run(batch, &c);
    else
        rsi_batch_refuse(batch, &c, &refusal);
    sqlite3_free(name);
}

static int run_grid(const grid *g, rsi_cli *cli)
{
    char *columns = columns_of(cli->scenario, g, &cli->problem);
    rsi_batch batch = {cli, rsi_mode_asked(cli),
                       (g->combinations - g->shard + g->shards - 1) / g->shards,
                       .columns = columns};
    rsi_batch_begin(&batch);
    bool resuming = rsi_integer_of(cli->options, "resume") && cli->db.handle;
    if (resuming)
        index_finished_runs(&batch);
    while (rsi_batch_goes_on(&batch))
        try_combination(&batch, g, resuming);
    int status = rsi_batch_end(&batch);
    sqlite3_free(columns);
    return status;
}

int rsi_sweep(rsi_cli *cli)
{
    if (!rsi_take_scenario(cli))
        return RSI_EXIT_PASSED;
    rsi_add_switch(cli, "resume", "do not repeat combinations that the database has finished");
    rsi_add_option(cli, (rsi_option){"shard",
                                     "I/N: run every Nth combination from the Ith; I is 0 to N-1",
                                     RSI_TEXT});
    rsi_add_mode_option(cli);
    rsi_add_batch_options(cli);

    const char *lists[RSI_MAX_OPTIONS] = {0};
    grid g = {0};
    int status = RSI_EXIT_PASSED;
    cli->arguments.raw = lists;
    if (rsi_read_arguments(cli, 0, 0) && read_axes(&g, cli)) {
        read_shard(&g, rsi_text_of(cli->options, "shard"), &cli->problem);
        if (cli->pipes && rsi_integer_of(cli->options, "resume"))
            rsi_reject(&cli->problem,
                       "--resume knows an input by its name, so it cannot be a pipe");
        require_a_legal_combination(&g, cli);
        if (!cli->problem.status)
            status = run_grid(&g, cli);
    }
    cli->arguments.raw = NULL;
    for (int i = 0; i < g.axis_count; i++) {
        free(g.axes[i].values);
        free(g.axes[i].list);
    }
    return status;
}
