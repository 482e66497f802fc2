/* Files that users name. */
#ifndef RSI_FILES_H
#define RSI_FILES_H

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "problem.h"

bool rsi_same_file(const struct stat *a, const struct stat *b);

/* Refuses a path at which SQLite could not keep a database, or would destroy another one. */
bool rsi_check_database_path(const char *path, rsi_problem *problem);

typedef struct {
    const char *bytes;
    int64_t size;
    bool borrowed; /* closing leaves the bytes alone */
} rsi_input;

bool rsi_input_open(rsi_input *input, const char *path, rsi_problem *problem);
void rsi_input_close(rsi_input *input);

/* Written beside its place and renamed at the end, so a failure leaves the old file as it was. */
typedef struct {
    FILE *out;
    const char *path;
    char target[PATH_MAX], temporary[PATH_MAX + 32]; /* no temporary for a device or pipe */
} rsi_output;

/* Before the work: refuses a path that cannot be written, or that is any database or its log. */
bool rsi_output_check(const char *path, const char *database, rsi_problem *problem);

bool rsi_output_open(rsi_output *output, const char *path, rsi_problem *problem);

/* Puts the file in place, or after a problem discards it. */
bool rsi_output_close(rsi_output *output, rsi_problem *problem);

#endif
