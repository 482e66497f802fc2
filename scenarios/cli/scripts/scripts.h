/* The commands that run PyTorch programs. Each reads its options, and hands the process over to
 * Python, where scenarios/torch/ranksim/launch/main.py goes on. */
#ifndef RSI_SCRIPTS_H
#define RSI_SCRIPTS_H

#include "cli.h"

/* torchrun_options.c: the real torchrun's, so that a launch line can be kept. */
void rsi_add_torchrun_options(rsi_cli *cli);

/* Takes what the command line left out from the PET_ variables, and makes --ranks, --nnodes and
 * --nproc-per-node numbers that agree. */
bool rsi_settle_torchrun_options(rsi_cli *cli);

/* hand_over.c. In a program, it returns only after a problem. */
void rsi_hand_over_to_python(rsi_cli *cli, const rsi_options *defaults);

#endif
