#include "batch.h"

const rsi_command rsi_batch_commands[] = {
    {"suite", "[FILTER] [--quick] [options]", "Run the reference cases of upstream projects",
     rsi_suite},
    {"sweep", "SCENARIO --OPTION A,B,.. [options]",
     "Run every combination of comma-separated values", rsi_sweep},
    {"fuzz", "SCENARIO [--cases N] [options]",
     "Verify random legal configurations, and shrink one that fails", rsi_fuzz},
    {0},
};
