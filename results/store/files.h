/* Files that users name. */
#ifndef RSI_FILES_H
#define RSI_FILES_H

#include <limits.h>
#include <stdio.h>

#include "problem.h"

typedef struct {
    const char *bytes;
    int64_t size;
} rsi_input;

bool rsi_input_open(rsi_input *input, const char *path, rsi_problem *problem);
void rsi_input_close(rsi_input *input);

/* Written beside its place and renamed at the end, so a failure leaves the old file as it was. */
typedef struct {
    FILE *out;
    const char *path;
    char target[PATH_MAX], temporary[PATH_MAX + 32]; /* no temporary for a device or pipe */
} rsi_output;

/* Before the work: refuses a path that cannot be written, or that is the database. */
bool rsi_output_check(const char *path, const char *database, rsi_problem *problem);

bool rsi_output_open(rsi_output *output, const char *path, rsi_problem *problem);

/* Puts the file in place, or after a problem discards it. */
bool rsi_output_close(rsi_output *output, rsi_problem *problem);

#endif
