/* What a front end says of a run, and what its code finds on each rank. */
#ifndef RSI_CONFIG_H
#define RSI_CONFIG_H

#include <ranksim/bus.h>

#include "writer.h"

enum { RSI_MEMORY_KINDS = 5 };

/* What users choose for any run. */
typedef struct {
    rs_order order;
    rs_rounding rounding;
    int64_t check_every; /* 0 for the last step only */
    int jobs;            /* 0 for the cores */
    bool shuffled;
    int64_t shuffle_seed;
    int64_t trace_limit; /* 0 for no trace */
    int64_t max_memory;  /* in bytes; 0 for the pool's default */
    int memory_parts;    /* if not 0, the run gets one of this many parts of that */
    bool strict;         /* a warning fails the run */
} rsi_run_settings;

/* Whoever watches the run. Any function may be NULL. */
typedef struct {
    bool (*interrupted)(void *arg);
    void (*progress)(void *arg, int64_t done, int64_t total);
    void *arg;
    int (*jobs)(void *arg); /* for a run that shares the cores: how many are its own now */
} rsi_monitor;

typedef struct rsi_run_config rsi_run_config;

/* What a follower knows of its leader. */
typedef struct {
    rsi_rank_log *logs; /* NULL if it has none */
    int ranks;
    bool listed; /* `updates` are those of `step` */
    int64_t step;
    rsi_step_records updates;
} rsi_leader;

/* One rank of one variant. Its own thread uses it, and the run while no rank runs. */
typedef struct {
    const rsi_run_config *config;
    rs_rank *rank;
    int variant;
    rsi_rank_log *log;
    int64_t step;  /* 0 during set-up */
    bool returned; /* without an error */

    rsi_leader leader;
    int64_t first_wanted; /* a follower that starts late keeps no record before this step */
    bool hides_updates;   /* its records at updates are not needed */
    bool has_updated;     /* it has recorded an update */

    /* The front end sets these. */
    int64_t assertions;
    bool has_broken_code; /* its error is not one of input, so the run is worth storing */
    int64_t peak_memory[RSI_MEMORY_KINDS];
    bool measured_memory;
} rsi_run_rank;

struct rsi_run_config {
    rsi_run_plan plan;
    rsi_run_settings settings;
    rsi_run_header header;
    rsi_monitor monitor;
    const char *note;       /* stored when the run ends, and read only then; may be NULL */
    int64_t steps;          /* 0 if the ranks decide */
    int64_t restored_steps; /* an earlier run has done these, so set-up is followed by the next */

    void *arg;
    void (*body)(rsi_run_rank *rank);

    /* Optional: may refuse the input once the first step is done. Nothing is stored before it. */
    void (*after_first_step)(void *arg, rsi_problem *problem);

    /* Optional: the steps up to this one have been judged, and no rank runs. */
    void (*after_round)(void *arg, int64_t step, rsi_problem *problem);

    /* Optional: the ranks have stopped, and the front end may add findings of its own. */
    void (*add_findings)(void *arg, rsi_outcome *outcome);

    /* Optional: a run has reached its end and been stored. These are its last step's records. */
    void (*at_end)(void *arg, rsi_db *db, int64_t run, rsi_step_records *records);

    /* Ranks are processes, so one that runs out of memory leaves enough to store the run with. */
    bool stores_system_failures;
};

/* Whether this step's tensors are kept. Scalars always are. */
bool rsi_is_checked(const rsi_run_config *config, int64_t step);

/* ---- In a rank ---- */

/* Whether a record made now would be kept. */
bool rsi_run_wants(const rsi_run_rank *rank, bool scalar);

/* Adds it to the rank's log at the present step, and takes `handle` over. */
void rsi_run_record(rsi_run_rank *rank, const rsi_record *record, const rsi_record_source *source,
                    void *handle);

void rsi_run_next_step(rsi_run_rank *rank);

#endif
