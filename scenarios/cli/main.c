/* The command line of a program that has scenarios. */
#include "blas.h"
#include "cli.h"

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
    return rsi_dispatch(&cli, argc, argv);
}
