#include "cli.h"

const rsi_command rsi_torch_commands[] = {{0}};
