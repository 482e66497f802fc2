/* What the commands share: finding the scenario, reading arguments, help. */
#include <string.h>

#include "cli.h"

const rs_scenario_entry *rsi_scenario_named(const rsi_cli *cli, const char *name)
{
    for (int i = 0; i < cli->entry_count; i++)
        if (rsi_same_name(name, strlen(name), cli->entries[i]->name))
            return cli->entries[i];
    return NULL;
}

const rs_scenario_entry *rsi_find_scenario(rsi_cli *cli, const char *name)
{
    const rs_scenario_entry *entry = rsi_scenario_named(cli, name);
    if (entry)
        return entry;
    rsi_guess guess = {name};
    for (int i = 0; i < cli->entry_count; i++)
        rsi_offer(&guess, rsi_scenario_name(cli->entries[i]).text);
    rsi_reject(&cli->problem, "unknown scenario \"%.80s\"%s", name,
               rsi_suggestion(&guess, "", "`list` shows them").text);
    return NULL;
}

static void print_usage(const rsi_cli *cli)
{
    printf("Usage: %s %s %s\n\n%s.\n", cli->host.program, cli->command->name, cli->command->usage,
           cli->command->summary);
}

bool rsi_take_scenario(rsi_cli *cli)
{
    const char *first = cli->argc > 1 ? cli->argv[1] : "-";
    const rs_scenario_entry *entry = NULL;
    if (*first != '-') {
        entry = rsi_find_scenario(cli, first);
        cli->argc--, cli->argv++;
    } else if (cli->entry_count == 1) {
        entry = cli->entries[0];
    } else if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0) {
        print_usage(cli);
        printf("`%s %s SCENARIO --help` shows the options. The scenarios are:\n\n",
               cli->host.program, cli->command->name);
        rsi_print_scenarios(cli, 2);
    } else {
        rsi_reject(&cli->problem, "%s needs a scenario, before any option; `list` shows them",
                   cli->command->name);
    }
    cli->scenario = entry ? rsi_declare(entry, &cli->problem) : NULL;
    if (cli->scenario)
        cli->options = &cli->scenario->options;
    return cli->scenario != NULL;
}

void rsi_print_scenarios(const rsi_cli *cli, int indent)
{
    int width = 0;
    for (int i = 0; i < cli->entry_count; i++)
        width = (int)rsi_max(width, (int64_t)strlen(cli->entries[i]->name));
    for (int i = 0; i < cli->entry_count; i++)
        printf("%*s%-*s  %s\n", indent, "", width, rsi_scenario_name(cli->entries[i]).text,
               cli->entries[i]->summary);
}

void rsi_add_option(rsi_cli *cli, rsi_option option)
{
    option.scope = RSI_OF_COMMAND;
    rsi_option_add(cli->options, option, &cli->problem);
}

void rsi_add_switch(rsi_cli *cli, const char *name, const char *help)
{
    rsi_add_option(cli, (rsi_option){name, help, RSI_SWITCH});
}

bool rsi_read_arguments(rsi_cli *cli, int fewest, int most)
{
    const rsi_options defaults = *cli->options;
    rsi_arguments *arguments = &cli->arguments;
    if (cli->problem.status ||
        !rsi_parse_arguments(cli->options, cli->argc, cli->argv, arguments, &cli->problem))
        return false;
    if (arguments->help) {
        print_usage(cli);
        if (cli->scenario)
            printf("%s: %s.\n", cli->scenario->name, cli->scenario->summary);
        rsi_print_option_help(stdout, &defaults, RSI_OF_SCENARIO, "Options of the scenario");
        rsi_print_option_help(stdout, &defaults, RSI_OF_EVERY_RUN, "Options of every run");
        rsi_print_option_help(stdout, &defaults, RSI_OF_COMMAND, "Options of the command");
        return false;
    }
    if (arguments->word_count > most)
        return rsi_reject(&cli->problem, "unexpected argument \"%.80s\"; usage: %s %s",
                          arguments->words[most], cli->command->name, cli->command->usage);
    if (arguments->word_count < fewest)
        return rsi_reject(&cli->problem, "an argument is missing; usage: %s %s", cli->command->name,
                          cli->command->usage);
    return rsi_take_inputs(cli, cli->options->at, cli->options->count);
}

static void require_no_output_over(rsi_cli *cli, const rsi_option *input)
{
    struct stat read, written;
    if (stat(input->text, &read) != 0 || !S_ISREG(read.st_mode))
        return;
    for (int i = 0; i < cli->options->count; i++) {
        const rsi_option *output = &cli->options->at[i];
        bool is_output = output->type == RSI_FILE && output->scope == RSI_OF_COMMAND &&
                         !output->unset && strcmp(output->name, "db") != 0;
        bool trains_on =
            (strcmp(input->name, "load") == 0 && strcmp(output->name, "save") == 0) ||
            (strcmp(input->name, "restore") == 0 && strcmp(output->name, "checkpoint") == 0);
        if (is_output && !trains_on && stat(output->text, &written) == 0 &&
            rsi_same_file(&read, &written))
            rsi_reject(&cli->problem, "--%s would write over %s, which --%s reads", output->name,
                       output->text, input->name);
    }
}

bool rsi_take_inputs(rsi_cli *cli, rsi_option *options, int count)
{
    for (rsi_option *option = options; option < options + count; option++) {
        if (option->type != RSI_FILE || option->scope == RSI_OF_COMMAND || option->unset)
            continue;
        require_no_output_over(cli, option);
        option->piped = rsi_read_pipe(&cli->pipes, option->text, &cli->problem);
    }
    return !cli->problem.status;
}

bool rsi_open_to_read(rsi_cli *cli)
{
    return !cli->problem.status &&
           rsi_host_open(&cli->db, rsi_text_of(cli->options, "db"), false, &cli->problem);
}

bool rsi_open_to_write(rsi_cli *cli)
{
    return !cli->problem.status &&
           rsi_host_open(&cli->db, rsi_text_of(cli->options, "db"), true, &cli->problem);
}

int64_t rsi_run_named(rsi_cli *cli, int index)
{
    const rsi_arguments *arguments = &cli->arguments;
    return rsi_db_find_run(&cli->db,
                           index < arguments->word_count ? arguments->words[index] : "last");
}

rsi_table_format rsi_format_asked(rsi_cli *cli)
{
    bool csv = rsi_integer_of(cli->options, "csv"), json = rsi_integer_of(cli->options, "json");
    if (csv && json)
        rsi_reject(&cli->problem, "--csv and --json exclude each other");
    return csv ? RSI_AS_CSV : json ? RSI_AS_JSON : RSI_AS_TEXT;
}
