/* What the commands that make many runs share: progress, a line for each case, the closing table
 * and count, JUnit XML, Ctrl-C and the exit status. */
#ifndef RSI_BATCH_H
#define RSI_BATCH_H

#include "cli.h"
#include "files.h"
#include "shard.h"

typedef struct {
    /* Asked */
    rsi_cli *cli;
    rsi_mode mode;
    int64_t total;
    bool shows_steps;       /* the bar follows each run's steps, not the cases */
    bool errors_are_faults; /* a run that refuses legal options is a finding, not bad input */
    const char *columns;    /* SQL over `cases` that heads a table of all of them; or NULL */

    /* Kept */
    rsi_db results; /* in memory, with the table `cases` */
    rsi_table_format format;
    rsi_screen log; /* for the lines; standard error when standard output carries data */
    rsi_progress progress;
    int64_t done, passed, failed, skipped;
    bool resumes;      /* the database's finished runs have been indexed */
    bool found;        /* a finding */
    rsi_problem error; /* the gravest that ended a case */
} rsi_batch;

typedef struct {
    const char *name;
    const rs_scenario *scenario;

    /* Filled in when it ends */
    int64_t run;
    rsi_phrase verdict, finding;
} rsi_case;

/* ---- batch.c. Problems are the command line's. ---- */

/* --db, --tag, --strict, --json, --csv, --junit, --shard and --resume. */
void rsi_add_batch_options(rsi_cli *cli);

/* Adds --verify, and reads it. */
void rsi_add_mode_option(rsi_cli *cli);
rsi_mode rsi_mode_asked(const rsi_cli *cli);

/* Adds --list, which prints commands in place of a batch, and reads it. */
void rsi_add_list_option(rsi_cli *cli);
bool rsi_list_asked(rsi_cli *cli);
void rsi_list_case(rsi_cli *cli, const rs_scenario *scenario, rsi_mode mode);

/* An empty database that is never written to a file. */
bool rsi_open_in_memory(rsi_db *db, rsi_problem *problem);

/* rsi_batch_end must follow, whatever comes of it. */
void rsi_batch_begin(rsi_batch *batch);

/* False after the last case, a problem or Ctrl-C. */
bool rsi_batch_goes_on(rsi_batch *batch);

/* The ways in which a case ends: it runs, unless an earlier run stands for it, or its options do
 * not pass their check, which skips it if they are illegal. */
void rsi_batch_run(rsi_batch *batch, rsi_case *c);
void rsi_batch_refuse(rsi_batch *batch, rsi_case *c, const rsi_problem *reason);

/* Returns the exit status. */
int rsi_batch_end(rsi_batch *batch);

/* ---- resume.c ---- */

void rsi_index_finished_runs(rsi_batch *batch);

/* 0 if there is none, or without --resume. */
int64_t rsi_finished_run(rsi_batch *batch, const rs_scenario *scenario);

/* ---- closing.c ---- */

/* The table and the count, as --csv and --json ask. */
void rsi_print_closing(rsi_batch *batch);

/* ---- junit.c ---- */

void rsi_write_junit(rsi_batch *batch, const char *path);

/* ---- The commands ---- */

int rsi_suite(rsi_cli *cli);
int rsi_sweep(rsi_cli *cli);
int rsi_fuzz(rsi_cli *cli);

#endif
