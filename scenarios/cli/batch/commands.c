#include "batch.h"

const rsi_command rsi_batch_commands[] = {
    {"suite", "[FILTER] [--quick] [options]", "Run the reference cases of upstream projects",
     rsi_suite},
    {0},
};
