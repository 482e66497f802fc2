/* What a run stores about the build and the machine, and the clock. */
#ifndef RSI_MACHINE_H
#define RSI_MACHINE_H

#include "problem.h"

typedef struct {
    char build[20]; /* a hash of the program's and the library's files */
    char cpu[96];
} rsi_machine;

/* It reads whole files, so a caller with many runs keeps the result. */
bool rsi_describe_machine(rsi_machine *machine, rsi_problem *problem);

double rsi_seconds(void);

#endif
