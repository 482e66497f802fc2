/* The process's surroundings: terminal, signals, and what is stored about the build and machine. */
#ifndef RSI_HOST_H
#define RSI_HOST_H

#include "table.h"

enum {
    RSI_EXIT_PASSED = 0,
    RSI_EXIT_FINDING = 1,
    RSI_EXIT_USAGE = 2,
    RSI_EXIT_SYSTEM = 3,
    RSI_EXIT_INTERRUPTED = 130,
};

typedef struct {
    const char *program;   /* its file's name, for messages */
    const char *typed_as;  /* argv[0], for printed commands, so that they can be pasted */
    const char *stored_as; /* the same, but never an absolute path, since databases travel */
    rsi_screen screen;     /* standard output */
    bool interactive;      /* standard error is a terminal that can redraw a line */
    char build[20];        /* a hash of the program's and the library's files, once it is needed */
    char cpu[96];
} rsi_host;

void rsi_host_begin(rsi_host *host, const char *program);

/* Fills in `build` and `cpu`, and from now on turns Ctrl-C into rsi_interrupted. */
bool rsi_host_prepare_to_run(rsi_host *host, rsi_problem *problem);
bool rsi_interrupted(void);

/* Prints the problem, if any, as one line. Returns its exit status, or else `status`. */
int rsi_host_end(const rsi_host *host, rsi_problem *problem, int status);

double rsi_seconds(void);

/* A bar on standard error, redrawn at most ten times a second. */
typedef struct {
    const rsi_host *host; /* NULL for none */
    double started, drawn;
} rsi_progress;

rsi_progress rsi_progress_begin(const rsi_host *host);

/* `total` is 0 if unknown. */
void rsi_progress_show(rsi_progress *progress, const char *unit, int64_t done, int64_t total);
void rsi_progress_clear(rsi_progress *progress);

#endif
