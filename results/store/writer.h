/* Writing one run. Rows wait in memory and go out in short transactions, so that other processes
 * can write too and a crash leaves a true beginning of the run, marked incomplete. */
#ifndef RSI_WRITER_H
#define RSI_WRITER_H

#include "series.h"

typedef struct {
    const char *scenario, *mode, *tag, *options, *command;
    const char *version, *build, *blas, *cpu, *inputs;
    bool has_dtypes; /* the plan's are the variants' own; a script does not say */
} rsi_run_header;

typedef struct rsi_writer rsi_writer;

/* The plan and the header's strings must outlive it. All problems are the database's. */
rsi_writer *rsi_writer_new(rsi_db *db, const rsi_run_header *header, const rsi_run_plan *plan);
void rsi_writer_free(rsi_writer *writer);

/* Where the comparisons go. */
rsi_series_set *rsi_writer_series(rsi_writer *writer);

/* Commits the rows and the outcome so far, inserting the run first if need be. */
bool rsi_writer_flush(rsi_writer *writer, const rsi_outcome *outcome, double seconds);

/* 0 until the first flush. */
int64_t rsi_writer_run(const rsi_writer *writer);

typedef struct {
    const rsi_outcome *outcome;
    double seconds;
    const char *note;

    /* Runs inside the transaction, to call the three functions below. */
    void (*write_measurements)(void *arg, rsi_writer *writer);
    void *arg;
} rsi_run_ending;

/* The last transaction. */
bool rsi_writer_finish(rsi_writer *writer, const rsi_run_ending *ending);

void rsi_write_traffic(rsi_writer *writer, const char *variant, int rank, const char *group,
                       const char *kind, int64_t calls, int64_t bytes, int64_t wire_bytes);

/* Peaks of parameters, gradients, optimizer state, activations and their total. */
void rsi_write_memory(rsi_writer *writer, const char *variant, int rank, const int64_t peaks[5]);

typedef struct {
    const char *variant, *type, *name, *group, *label;
    int64_t rank, step, bytes;
    double begins, ends;
    bool has_peer, has_stream;
    int64_t peer, stream;
} rsi_stored_event;

void rsi_write_event(rsi_writer *writer, const rsi_stored_event *event);

#endif
