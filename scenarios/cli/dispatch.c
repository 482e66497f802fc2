/* Finding the command. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static void print_help(const rsi_cli *cli)
{
    printf("Usage: %s COMMAND [arguments]\n\n"
           "Does parallel training code compute what one device would? Runs it on virtual ranks to "
           "see.\n\n",
           cli->host.program);
    for (int i = 0; cli->groups[i]; i++)
        for (const rsi_command *command = cli->groups[i]; command->name; command++)
            printf("  %-9s %s\n", command->name, command->summary);
    printf("\n`%s COMMAND --help` shows a command's options. A RUN is an id, a tag or `last`.\n"
           "Exit status: 0 passed, 1 a finding, 2 bad usage or input, 3 the machine failed, 130 "
           "interrupted.\n",
           cli->host.program);
}

static int dispatch(rsi_cli *cli)
{
    static char help[] = "--help";
    if (cli->argc > 1 && strcmp(cli->argv[0], "help") == 0) {
        cli->argv[0] = cli->argv[1];
        cli->argv[1] = help;
    }
    const char *name = cli->argc > 0 ? cli->argv[0] : "";
    size_t length = strlen(name);
    if (rsi_same_name(name, length, "help") || strcmp(name, "-h") == 0) {
        print_help(cli);
        return RSI_EXIT_PASSED;
    }
    if (rsi_same_name(name, length, "version")) {
        printf("ranksim %s (%s, SQLite %s)\n", rs_version(), cli->blas, sqlite3_libversion());
        return RSI_EXIT_PASSED;
    }

    rsi_guess guess = {name};
    for (int i = 0; cli->groups[i]; i++) {
        for (cli->command = cli->groups[i]; cli->command->name; cli->command++) {
            if (strcasecmp(name, cli->command->name) == 0)
                return cli->command->run(cli);
            rsi_offer(&guess, cli->command->name);
        }
    }
    if (rsi_scenario_named(cli, name))
        rsi_reject(&cli->problem, "%s is a scenario; did you mean `run %s`?", name, name);
    if (cli->argc == 0)
        rsi_reject(&cli->problem, "a command is missing; --help lists them");
    rsi_reject(&cli->problem, "unknown command \"%.80s\"%s", name,
               rsi_suggestion(&guess, "", "--help lists them").text);
    return RSI_EXIT_USAGE;
}

/* A script saved on Windows ends each line in a carriage return, which the shell passes on. */
static void drop_carriage_return(rsi_cli *cli)
{
    char *last = cli->argc > 0 ? cli->argv[cli->argc - 1] : NULL;
    char *end = last ? strrchr(last, '\r') : NULL;
    if (!end || end[1])
        return;
    *end = '\0';
    if (end == last)
        cli->argv[--cli->argc] = NULL;
}

int rsi_dispatch(rsi_cli *cli, int argc, char **argv)
{
    cli->argc = argc > 0 ? argc - 1 : 0;
    cli->argv = argv + 1;
    cli->options = &cli->own;
    rsi_host_begin(&cli->host, argc > 0 ? argv[0] : "ranksim");
    drop_carriage_return(cli);
    int status = dispatch(cli);
    rsi_db_close(&cli->db);
    free(cli->scenario);
    rsi_free_pipes(cli->pipes);
    return rsi_host_end(&cli->host, &cli->problem, status);
}
