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
    int64_t combinations;
    rsi_shard shard;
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

static void set_combination(rs_scenario *s, const grid *g, int64_t number)
{
    for (int i = g->axis_count - 1; i >= 0; i--) {
        const axis *a = &g->axes[i];
        s->options.at[a->option] = a->values[number % a->count];
        number /= a->count;
    }
}

/* For free(). */
static char *finish_text(sqlite3_str *text, rsi_problem *problem)
{
    char *finished = sqlite3_str_finish(text), *copy = finished ? strdup(finished) : NULL;
    if (!copy)
        rsi_out_of_memory(problem);
    sqlite3_free(finished);
    return copy;
}

/* Such as "ranks=2 dtype=f32". */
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

/* A column of the closing table for each axis. */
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

static void make_case(rsi_batch *batch, int64_t position, rsi_case *c)
{
    const grid *g = batch->arg;
    c->scenario = rsi_copy_scenario(batch->cli);
    if (!c->scenario)
        return;
    set_combination(c->scenario, g, rsi_shard_case(g->shard, position));
    c->name = name_of(c->scenario, g, &batch->cli->problem);
}

static bool varies_jobs(const grid *g)
{
    for (const axis *a = g->axes; a < g->axes + g->axis_count; a++)
        if (strcmp(a->values->name, "jobs") == 0)
            return a->count > 1;
    return false;
}

static int run_grid(const grid *g, rsi_cli *cli)
{
    char *columns = columns_of(cli->scenario, g, &cli->problem);
    int status = rsi_run_batch(&(rsi_batch){.cli = cli,
                                            .mode = rsi_mode_asked(cli),
                                            .total = rsi_shard_size(g->shard, g->combinations),
                                            .make_case = make_case,
                                            .arg = g,
                                            .checks_options = true,
                                            .varies_jobs = varies_jobs(g),
                                            .columns = columns});
    free(columns);
    return status;
}

int rsi_sweep(rsi_cli *cli)
{
    if (!rsi_take_scenario(cli))
        return RSI_EXIT_PASSED;
    rsi_add_mode_option(cli);
    rsi_add_batch_options(cli);

    const char *lists[RSI_MAX_OPTIONS] = {0};
    grid g = {0};
    int status = RSI_EXIT_PASSED;
    cli->arguments.raw = lists;
    if (rsi_read_arguments(cli, 0, 0) && read_axes(&g, cli)) {
        g.shard = rsi_read_shard(cli);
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
