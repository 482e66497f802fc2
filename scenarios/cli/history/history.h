/* The commands that work on stored runs. */
#ifndef RSI_HISTORY_H
#define RSI_HISTORY_H

#include "cli.h"

/* The run that the word at `index` names, or the latest if there is no such word. */
int64_t rsi_run_named(rsi_cli *cli, int index);

int rsi_runs_command(rsi_cli *cli);
int rsi_show_command(rsi_cli *cli);
int rsi_replay_command(rsi_cli *cli);

#endif
