#include "cli.h"

const rsi_command rsi_batch_commands[] = {{0}};
