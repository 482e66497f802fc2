/* The command line of a program that has scenarios. */
#include <stdatomic.h>
#include <unistd.h>

#include "blas.h"
#include "cli.h"
#include "platform.h"

/* The process whose command is under way, or 0. A handler of exit has no other way to know. */
static _Atomic pid_t at_work;

/* A status of 0 would say that the runs have passed. */
static void refuse_early_success(int status, void *unused)
{
    if (status != 0 || at_work != getpid())
        return;
    fflush(NULL);
    fputs("The scenario's code has called exit(0) before the end.\n", stderr);
    _exit(RSI_EXIT_FINDING);
}

int rs_main(int argc, char **argv, const rs_scenario_entry *const *scenarios, int count)
{
    static const rsi_command *const groups[] = {rsi_run_commands, rsi_batch_commands,
                                                rsi_torch_commands, rsi_history_commands, NULL};
    rsi_stop_blas_threads();
    rsi_phrase blas = rsi_blas_text();
    rsi_cli cli = {.groups = groups,
                   .entries = scenarios,
                   .entry_count = count,
                   .blas = blas.text,
                   .run_scenario = rsi_cli_run};
    rsi_watch_exit(refuse_early_success);
    at_work = getpid();
    int status = rsi_dispatch(&cli, argc, argv);
    at_work = 0;
    return status;
}
