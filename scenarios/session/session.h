/* One run: a world for each variant, advanced in lockstep, their records judged and stored. It
 * knows neither tensors nor BLAS, so that C scenarios and PyTorch scripts can share it. */
#ifndef RSI_SESSION_H
#define RSI_SESSION_H

#include <ranksim/bus.h>
#include <sys/queue.h>

#include "host.h"
#include "ledger.h"
#include "options.h"

enum { RSI_MEMORY_KINDS = 5 };

typedef struct rsi_job rsi_job;
typedef struct rsi_record rsi_record;

/* One rank of one variant. Its own thread uses it, and the session while no rank runs. */
typedef struct {
    const rsi_job *job;
    rs_rank *rank;
    int variant;
    int64_t step;   /* 0 during set-up */
    int64_t checks; /* assertions made */
    int64_t peak_memory[RSI_MEMORY_KINDS];
    bool measured_memory;

    int64_t check_every;
    bool returned; /* without an error */
    int64_t recorded;
    STAILQ_HEAD(, rsi_record) records;
} rsi_lane;

/* How a record's bytes are reached when it is judged, and let go of afterwards. */
typedef struct {
    const void *(*data)(const void *handle);
    void (*release)(void *handle);
} rsi_keeper;

struct rsi_job {
    const rsi_options *options; /* with those of rsi_add_run_options */
    rsi_terms terms;
    rsi_run_header header;
    char note[512];
    int64_t steps;      /* 0 if the ranks decide */
    size_t stack_bytes; /* 0 for the default */
    bool quiet;         /* no progress bar */

    void *arg;
    void (*body)(rsi_lane *lane);
    /* Optional: once the first step is done and before anything is stored; and when a run that
     * reached its end has been stored, with the last step's pieces. */
    void (*after_first_step)(rsi_job *job, rsi_problem *problem);
    void (*at_end)(rsi_job *job, rsi_db *db, int64_t run, const rsi_piece **pieces, int64_t count);
};

typedef struct {
    int64_t run; /* 0 if nothing was stored */
    int status;  /* the exit status, unless the database has a problem */
    const char *verdict, *finding;
    uint64_t digest;
    double seconds;
} rsi_outcome;

/* Bad input and failures of the machine end up in the database's problem. */
rsi_outcome rsi_execute(rsi_job *job, rsi_host *host, rsi_db *db);

/* Runs every variant up to its first step, and stores nothing. A refusal there is the problem; any
 * other error in a rank is left for the run to report. */
void rsi_rehearse(rsi_job *job, rsi_problem *problem);

/* ---- In a rank ---- */

/* Whether a record made now would be kept. */
bool rsi_lane_wants(const rsi_lane *lane, bool scalar);

/* Takes `handle` over. The piece's name is copied; its variant, rank, order and data are set here.
 */
void rsi_lane_record(rsi_lane *lane, const rsi_piece *piece, const rsi_keeper *keeper,
                     void *handle);

void rsi_lane_next_step(rsi_lane *lane);

/* ---- run_options.c ---- */

/* The options of every run, and those that say what to do with one. */
void rsi_add_run_options(rsi_options *options, rsi_problem *problem);
void rsi_add_storing_options(rsi_options *options, rsi_problem *problem);
void rsi_add_database_option(rsi_options *options, rsi_problem *problem);
void rsi_add_command_switch(rsi_options *options, const char *name, const char *help,
                            rsi_problem *problem);

/* Prints the run as --json asks. */
void rsi_print_outcome(const rsi_host *host, rsi_db *db, const rsi_options *options, int64_t run,
                       bool whole);

/* ---- lane.c, for the session ---- */

/* The pieces of one step, taken out of the lanes. */
typedef struct {
    const rsi_piece **pieces;
    int64_t count, capacity;
} rsi_harvest;

bool rsi_harvest_lane(rsi_harvest *harvest, rsi_lane *lane, int64_t step);
void rsi_harvest_drop(rsi_harvest *harvest);
void rsi_lane_drop(rsi_lane *lane);

/* ---- measurements.c, for the session ---- */

/* Inside the run's last transaction: a variant's traffic, memory and trace. */
void rsi_store_measurements(rsi_writer *writer, const char *variant, const rs_world *world,
                            const rsi_lane *lanes, int ranks);

#endif
