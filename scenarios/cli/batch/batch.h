/* What the commands that make many runs share: progress, a line for each case, the closing table
 * and count, JUnit XML, Ctrl-C and the exit status. */
#ifndef RSI_BATCH_H
#define RSI_BATCH_H

#include "cli.h"
#include "files.h"
#include "shard.h"
#include "worker.h"

typedef struct {
    /* Made by the command. The three pointers are for free(). */
    char *name;
    rs_scenario *scenario; /* NULL after Ctrl-C or a problem */
    char *words;           /* that its options point into, if any */

    /* Until its turn */
    rsi_problem problem; /* that making it met */
    rsi_problem refusal; /* of its options, which skips the case if they are illegal */
    rsi_worker worker;

    /* Filled in when it ends; `run` earlier, if a stored run stands for it */
    int64_t run;
    rsi_phrase verdict, finding;
} rsi_case;

enum { RSI_QUEUE_LENGTH = 64 };

typedef struct {
    rsi_case cases[RSI_QUEUE_LENGTH]; /* a ring */
    int64_t first, end;               /* positions in the batch */
    rsi_crew *crew;                   /* NULL while the cases run one at a time */
    double interrupted_at;            /* 0 until then */
} rsi_queue;

typedef struct rsi_batch rsi_batch;

struct rsi_batch {
    /* Asked */
    rsi_cli *cli;
    rsi_mode mode;
    int64_t total;
    void (*make_case)(rsi_batch *batch, int64_t position, rsi_case *c); /* ahead of its turn */
    void (*after_case)(rsi_batch *batch, rsi_case *c);                  /* may be NULL */
    const void *arg;
    bool shows_steps;       /* the bar follows each run's steps, not the cases */
    bool checks_options;    /* make_case may give illegal ones */
    bool errors_are_faults; /* a run that refuses legal options is a finding, not bad input */
    bool varies_jobs;       /* so each case must have the cores to itself */
    const char *columns;    /* SQL over `cases` that heads a table of all of them; or NULL */

    /* Kept */
    rsi_queue queue;
    rsi_db results; /* temporary, with the table `cases` */
    rsi_table_format format;
    rsi_screen log; /* for the lines; standard error when standard output carries data */
    rsi_progress progress;
    int64_t done, passed, failed, skipped;
    bool resumes;      /* the database's finished runs have been indexed */
    bool stopped;      /* a case was interrupted */
    bool found;        /* a finding */
    rsi_problem error; /* the gravest that ended a case */
};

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

/* A copy of the command's scenario, for free(); NULL after a problem. */
rs_scenario *rsi_copy_scenario(rsi_cli *cli);

/* Returns the exit status. */
int rsi_run_batch(rsi_batch *batch);

/* ---- queue.c ---- */

/* The case whose turn it is, until rsi_drop_case. Its problem becomes the command line's. */
rsi_case *rsi_next_case(rsi_batch *batch);
void rsi_drop_case(rsi_batch *batch);

/* Runs that case, or waits for its worker, and sets its `run`. */
void rsi_run_case(rsi_batch *batch, rsi_case *c);

/* Afterwards the batch has the machine to itself, until the next rsi_run_case. */
void rsi_wait_for_workers(rsi_batch *batch);

void rsi_clear_queue(rsi_batch *batch);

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
