/* A worker: a process that runs one case of a batch, into a database of its own, and sends that to
 * the batch. It is a process because a scenario's code may have globals. */
#ifndef RSI_WORKER_H
#define RSI_WORKER_H

#include <stdatomic.h>

#include "cli.h"

/* What a batch and its workers see of each other, in shared memory. */
typedef struct {
    int cores, most_workers;
    atomic_int working;
    atomic_bool interrupted;
    _Atomic int64_t awaited;     /* the position of the case that the batch waits for */
    _Atomic int64_t step, steps; /* of that case */
} rsi_crew;

/* NULL if the system refuses. */
rsi_crew *rsi_crew_new(int cores, int most_workers);
void rsi_crew_free(rsi_crew *crew);

typedef enum {
    RSI_NO_WORKER,
    RSI_WORKING,
    RSI_FINISHED,
    RSI_GAVE_UP, /* for lack of memory, threads or the like, which may be due to the sharing */
    RSI_CRASHED, /* or the scenario's code called exit */
} rsi_worker_state;

/* What the scenario's code has written to standard output, or to standard error. */
typedef struct {
    FILE *file; /* until the worker ends */
    off_t taken;
    sqlite3_str *unprinted;
} rsi_capture;

typedef struct {
    rsi_worker_state state;
    rsi_crew *crew;
    pid_t process;
    int pipe; /* readable when rsi_worker_receive has something to take */
    rsi_capture captures[2];
    rsi_blob database;   /* the latest copy received, until it is stored */
    rsi_problem problem; /* that the finished run ended with */
    int wait_status;     /* -1 if unknown */
} rsi_worker;

/* It gives up at once if the system refuses, or if this process has other threads, since a fork
 * would lack them. */
void rsi_worker_start(rsi_worker *worker, rsi_crew *crew, int64_t position,
                      const rs_scenario *scenario, rsi_scenario_request request);

/* A worker sends its database at the end, and now and then while its case is awaited. */
void rsi_worker_receive(rsi_worker *worker);

/* The bytes that wait in memory for the case's turn. */
size_t rsi_worker_holds(const rsi_worker *worker);

/* Copies the run into `db`, over any earlier copy. Returns its id there. */
int64_t rsi_worker_store(rsi_worker *worker, rsi_db *db);

/* Prints what the scenario's code has written since the last call. */
void rsi_worker_echo(rsi_worker *worker);

/* Ends this process as a crashed worker's ended, but never with a status of 0. */
_Noreturn void rsi_repeat_crash(const rsi_worker *worker, const char *case_name);

/* Kills the process if it is still at work. */
void rsi_worker_end(rsi_worker *worker);

#endif
