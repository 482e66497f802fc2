/* Writing one run. Rows wait in memory and go out in short transactions, so that other processes
 * can write too and a crash leaves a true beginning of the run, marked incomplete. */
#ifndef RSI_WRITER_H
#define RSI_WRITER_H

#include "database.h"

typedef struct {
    const char *scenario, *mode, *tag, *options, *command;
    const char *version, *build, *blas, *cpu, *inputs;
} rsi_run_header;

typedef struct {
    const char *variant, *name;
    const char *against; /* NULL but for an error */
    const char *dtype, *shape;
} rsi_series;

typedef struct {
    const char *class, *message, *variant;
    int64_t step; /* negative for none */
    const char *tensor;
    bool warning;
} rsi_finding;

typedef struct rsi_writer rsi_writer;

/* The header's strings must outlive it. Problems, here and below, are the database's. */
rsi_writer *rsi_writer_new(rsi_db *db, const rsi_run_header *header);
void rsi_writer_free(rsi_writer *writer);

/* `name` and `dtype` must outlive the writer. */
void rsi_write_variant(rsi_writer *writer, const char *name, int ranks, const char *dtype);

/* Returns the series' id, from 1. */
int rsi_write_series(rsi_writer *writer, const rsi_series *series);

void rsi_write_scalar(rsi_writer *writer, int series, int64_t step, double value);
void rsi_write_tensor(rsi_writer *writer, int series, int64_t step, uint64_t hash, double l2,
                      int64_t nonfinite);

/* `share` is the part of its bound that the error takes, or NaN. */
void rsi_write_error(rsi_writer *writer, int series, int64_t step, double max_abs, double rel_l2,
                     double share);
void rsi_write_mean_bound(rsi_writer *writer, int series, double bound);

/* Keeps the first few, which are the causes. */
void rsi_write_finding(rsi_writer *writer, const rsi_finding *finding);

/* The class of the first finding that is not a warning, or else of the first warning; or NULL. */
const char *rsi_writer_failed_class(const rsi_writer *writer);
const char *rsi_writer_warning_class(const rsi_writer *writer);

/* Commits what has been written up to `steps`, inserting the run first if need be. */
bool rsi_writer_flush(rsi_writer *writer, int64_t steps, double seconds);
bool rsi_writer_is_full(const rsi_writer *writer);

/* 0 until the first flush. */
int64_t rsi_writer_run(const rsi_writer *writer);

typedef struct {
    const char *verdict, *finding, *note;
    uint64_t digest;
    int64_t steps;
    double seconds;
} rsi_run_ending;

/* The last transaction. `measurements` runs inside it, to call the three functions below. */
bool rsi_writer_finish(rsi_writer *writer, const rsi_run_ending *ending,
                       void (*measurements)(void *arg), void *arg);

void rsi_write_traffic(rsi_writer *writer, const char *variant, int rank, const char *group,
                       const char *kind, int64_t calls, int64_t bytes, int64_t wire_bytes);

/* Peaks of parameters, gradients, optimizer state, activations and their total. */
void rsi_write_memory(rsi_writer *writer, const char *variant, int rank, const int64_t peaks[5]);

typedef struct {
    const char *variant, *type, *name, *group, *label;
    int64_t rank, step, bytes;
    double begins, ends;
} rsi_stored_event;

void rsi_write_event(rsi_writer *writer, const rsi_stored_event *event);

#endif
