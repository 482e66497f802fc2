/* The command line. A command returns its exit status, unless it leaves a problem. */
#ifndef RSI_CLI_H
#define RSI_CLI_H

#include <limits.h>

#include "arguments.h"
#include "arithmetic.h"
#include "host.h"
#include "piped.h"
#include "scenario_run.h"
#include "storing.h"

typedef struct rsi_cli rsi_cli;

typedef struct {
    const char *name, *usage, *summary;
    int (*run)(rsi_cli *cli);
} rsi_command;

typedef rsi_run_result rsi_cli_run_fn(rsi_host *host, const rs_scenario *scenario, rsi_mode mode,
                                      bool shows_steps, rsi_db *db);

struct rsi_cli {
    /* What the program has. The core library has no scenarios, and is in Python already. */
    const rsi_command *const *groups; /* ended by NULL */
    const rs_scenario_entry *const *entries;
    int entry_count;
    const char *blas;
    rsi_cli_run_fn *run_scenario;
    void (*hand_over)(const char *words, int64_t size); /* if not, the process becomes Python */

    rsi_host host;
    const rsi_command *command;
    int argc; /* from the command's name on */
    char **argv;

    rsi_problem problem;
    rsi_arguments arguments;
    rsi_db db;
    rsi_pipes *pipes;
    rs_scenario *scenario; /* the command's, if it takes one */
    rsi_options own;       /* the options of a command that takes none */
    rsi_options *options;  /* the scenario's, or else `own` */
    struct {
        char db[PATH_MAX], junit[PATH_MAX];
    } shard_files; /* those options' values, with a shard's number put in */
};

/* dispatch.c: runs the command that `argv` names, given what the program has. Its exit status. */
int rsi_dispatch(rsi_cli *cli, int argc, char **argv);

/* run.c: runs a scenario under the --tag, --strict and --save among its options, if it has them. */
rsi_cli_run_fn rsi_cli_run;

/* What that asks for, but without a monitor. */
rsi_scenario_request rsi_request_for(const rsi_host *host, const rs_scenario *scenario,
                                     rsi_mode mode);

/* ---- common.c. Each is false if the command should end: after a problem, or help. ---- */

/* NULL if the program has none of this name. The second makes that a problem. */
const rs_scenario_entry *rsi_scenario_named(const rsi_cli *cli, const char *name);
const rs_scenario_entry *rsi_find_scenario(rsi_cli *cli, const char *name);

/* Takes the scenario that the first argument names, or the program's only one. */
bool rsi_take_scenario(rsi_cli *cli);

void rsi_print_scenarios(const rsi_cli *cli, int indent);

void rsi_add_option(rsi_cli *cli, rsi_option option);
void rsi_add_switch(rsi_cli *cli, const char *name, const char *help);

/* Reads the options, and from `fewest` to `most` other words. */
bool rsi_read_arguments(rsi_cli *cli, int fewest, int most);

/* Reads the input files among these options that are pipes, and refuses one that an output of the
 * command would replace. rsi_read_arguments does this for the command's own options. */
bool rsi_take_inputs(rsi_cli *cli, rsi_option *options, int count);

bool rsi_open_to_read(rsi_cli *cli);
bool rsi_open_to_write(rsi_cli *cli);

/* The run that the word at `index` names, or the latest if there is no such word. */
int64_t rsi_run_named(rsi_cli *cli, int index);

/* As --csv and --json ask. */
rsi_table_format rsi_format_asked(rsi_cli *cli);

/* ---- The commands, in groups that each end with an empty entry ---- */

extern const rsi_command rsi_run_commands[], rsi_batch_commands[], rsi_torch_commands[],
    rsi_history_commands[];

#endif
