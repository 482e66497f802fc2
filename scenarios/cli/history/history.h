/* The commands that work on stored runs. */
#ifndef RSI_HISTORY_H
#define RSI_HISTORY_H

#include "cli.h"

int rsi_runs_command(rsi_cli *cli);
int rsi_show_command(rsi_cli *cli);
int rsi_compare_command(rsi_cli *cli);
int rsi_replay_command(rsi_cli *cli);

#endif
