/* The command line of `python -m ranksim`: every command that needs no scenario, and so no BLAS. */
#include "bridge.h"
#include "cli.h"

int rsi_torch_main(int argc, char **argv, rsi_hand_over_fn *hand_over)
{
    static const rsi_command *const groups[] = {rsi_torch_commands, rsi_history_commands, NULL};
    rsi_cli cli = {.groups = groups, .blas = "no BLAS", .hand_over = hand_over};
    return rsi_dispatch(&cli, argc, argv);
}
