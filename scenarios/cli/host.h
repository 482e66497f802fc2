/* The process's surroundings: its terminal, signals and exit status. */
#ifndef RSI_HOST_H
#define RSI_HOST_H

#include "config.h"
#include "machine.h"
#include "progress.h"
#include "signals.h"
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
    bool outlives_reader;  /* of standard output */

    bool prepared; /* to run, and so these two are set */
    rsi_machine machine;
    rsi_signals former_signals;
} rsi_host;

void rsi_host_begin(rsi_host *host, const char *program);

/* Describes the machine, and until rsi_host_end turns Ctrl-C into rsi_interrupted. */
bool rsi_host_prepare_to_run(rsi_host *host, rsi_problem *problem);

/* Opens a database whose long waits for a lock are announced, and end at Ctrl-C. */
bool rsi_host_open(rsi_db *db, const char *path, bool to_write, rsi_problem *problem);

/* From now on it is no error if standard output is a pipe that nobody reads any more. */
void rsi_host_outlive_reader(rsi_host *host);

/* Whether a write to standard output has failed in a way that matters. */
bool rsi_host_lost_output(const rsi_host *host);

/* Passes Ctrl-C on to a run, and shows its steps in `progress`, which may be NULL. */
rsi_monitor rsi_host_monitor(rsi_progress *progress);

/* Nothing if `run` is 0 or there is a problem. For `whole`, see rsi_print_summary. */
void rsi_print_run(const rsi_host *host, rsi_db *db, int64_t run, bool as_json, bool whole);

/* Of a run without a problem. */
int rsi_exit_status(rsi_verdict verdict);

/* Prints the problem, if any, as one line. Returns its exit status, or else `status`. */
int rsi_host_conclude(const rsi_host *host, rsi_problem *problem, int status);

/* The same, and gives Ctrl-C back. */
int rsi_host_end(const rsi_host *host, rsi_problem *problem, int status);

#endif
