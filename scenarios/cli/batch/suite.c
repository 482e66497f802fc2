/* The suite command: the rows of suite_cases.c, each run as if typed. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "batch.h"
#include "suite_cases.h"

enum { ROW_BYTES = 1024 };

/* NULL if the program lacks it. A program of one scenario is a user's, whatever it is named. */
static const rs_scenario_entry *entry_of(const rsi_cli *cli, const rsi_suite_case *row)
{
    return cli->entry_count > 1 ? rsi_scenario_named(cli, row->scenario) : NULL;
}

/* The options of every run, to be laid over each row's. They have no defaults of their own. */
static void add_overrides(rsi_cli *cli)
{
    const rs_scenario_entry *entry = NULL;
    for (int i = 0; !entry && i < rsi_suite_case_count; i++)
        entry = entry_of(cli, &rsi_suite_cases[i]);
    if (!entry)
        rsi_reject(&cli->problem,
                   "this program has no suite cases: they are for ranksim's built-in scenarios; "
                   "sweep and fuzz make many runs of any scenario");
    rs_scenario *any = entry ? rsi_declare(entry, &cli->problem) : NULL;
    for (int i = 0; any && i < any->options.count; i++) {
        rsi_option option = any->options.at[i];
        option.unset = true;
        option.least = option.most = 0; /* each row's scenario checks its own limits */
        if (option.scope == RSI_OF_EVERY_RUN && option.type != RSI_FILE)
            rsi_option_add(cli->options, option, &cli->problem);
    }
    free(any);
}

static bool is_chosen(const rsi_cli *cli, const rsi_suite_case *row)
{
    if (!entry_of(cli, row))
        return false;
    if (cli->arguments.word_count == 0)
        return true;
    const char *word = cli->arguments.words[0];
    rsi_phrase filter = rsi_format("%.*s", (int)strcspn(word, "\r"), word);
    for (char *c = filter.text; (c = strchr(c, '_'));)
        *c = '-';
    for (const rsi_suite_case *named = rsi_suite_cases;
         named < rsi_suite_cases + rsi_suite_case_count; named++)
        if (strcasecmp(named->name, filter.text) == 0)
            return named == row;
    return strcasestr(row->name, filter.text) || strcasecmp(row->scenario, filter.text) == 0 ||
           fnmatch(filter.text, row->name, FNM_CASEFOLD) == 0;
}

static int count_chosen(rsi_cli *cli)
{
    int count = 0;
    for (int i = 0; i < rsi_suite_case_count; i++)
        count += is_chosen(cli, &rsi_suite_cases[i]);
    if (count == 0)
        rsi_reject(&cli->problem, "no case matches \"%.80s\"; `suite --list` shows them",
                   cli->arguments.words[0]);
    return count;
}

/* The options may point into `text`. */
static void read_row(rsi_cli *cli, const rsi_suite_case *row, rs_scenario *s, char *text)
{
    char *words[ROW_BYTES / 2];
    int count = 0;
    if (snprintf(text, ROW_BYTES, "run %s %s --tag %s", row->arguments,
                 rsi_integer_of(cli->options, "quick") ? row->quick : row->full,
                 row->name) >= ROW_BYTES)
        rsi_reject(&cli->problem, "the arguments of %s are too long", row->name);
    for (char *rest, *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        words[count++] = word;
    rsi_arguments arguments = {0};
    rsi_add_storing_options(&s->options, &cli->problem);
    if (rsi_parse_arguments(&s->options, count, words, &arguments, &cli->problem) &&
        arguments.word_count > 0)
        rsi_reject(&cli->problem, "%s has the stray argument %s", row->name, arguments.words[0]);
}

/* For free(); NULL after a problem. */
static rs_scenario *scenario_of(rsi_cli *cli, const rsi_suite_case *row, char *text)
{
    rs_scenario *s = rsi_declare(entry_of(cli, row), &cli->problem);
    if (!s)
        return NULL;
    read_row(cli, row, s, text);
    for (int i = 0; i < cli->options->count; i++) {
        const rsi_option *typed = &cli->options->at[i];
        rsi_option *own = rsi_option_find(&s->options, typed->name);
        rsi_phrase value = rsi_option_text(typed);
        if (typed->given && own && own->scope == typed->scope)
            rsi_option_set(own, typed->text ? typed->text : value.text, &cli->problem);
    }
    if (!cli->problem.status)
        return s;
    free(s);
    return NULL;
}

static const rsi_suite_case *row_at(const rsi_cli *cli, rsi_shard shard, int64_t position)
{
    const rsi_suite_case *row = rsi_suite_cases;
    for (int64_t left = rsi_shard_case(shard, position); left > 0 || !is_chosen(cli, row); row++)
        left -= is_chosen(cli, row);
    return row;
}

static void make_case(rsi_batch *batch, int64_t position, rsi_case *c)
{
    const rsi_suite_case *row = row_at(batch->cli, *(const rsi_shard *)batch->arg, position);
    c->name = strdup(row->name);
    c->words = malloc(ROW_BYTES);
    if (c->name && c->words)
        c->scenario = scenario_of(batch->cli, row, c->words);
    else
        rsi_out_of_memory(&batch->cli->problem);
}

static int list_cases(rsi_cli *cli, rsi_shard shard, int64_t count)
{
    for (int64_t i = 0; i < count && !cli->problem.status; i++) {
        char text[ROW_BYTES];
        rs_scenario *s = scenario_of(cli, row_at(cli, shard, i), text);
        if (s)
            rsi_list_case(cli, s, rsi_mode_asked(cli));
        free(s);
    }
    return RSI_EXIT_PASSED;
}

int rsi_suite(rsi_cli *cli)
{
    add_overrides(cli);
    rsi_add_switch(cli, "quick", "small sizes instead of upstream's");
    rsi_add_list_option(cli);
    rsi_add_mode_option(cli);
    rsi_add_batch_options(cli);
    if (!rsi_read_arguments(cli, 0, 1))
        return RSI_EXIT_PASSED;
    rsi_shard shard = rsi_read_shard(cli);
    int64_t count = rsi_shard_size(shard, count_chosen(cli));
    if (rsi_list_asked(cli))
        return list_cases(cli, shard, count);
    return rsi_run_batch(&(rsi_batch){.cli = cli,
                                      .mode = rsi_mode_asked(cli),
                                      .total = count,
                                      .make_case = make_case,
                                      .arg = &shard,
                                      .shows_steps = true});
}
