/* A run's worlds, one for each variant of its plan. */
#ifndef RSI_WORLDS_H
#define RSI_WORLDS_H

#include "config.h"
#include "driver.h"

typedef struct {
    rs_world *world; /* NULL until it is needed */
    rsi_rank_log *logs;
    rsi_run_rank *ranks;
    int size;
    bool done;
} rsi_variant_world;

typedef struct {
    const rsi_run_config *config;
    rsi_problem *problem;
    rsi_pool *pool;
    rsi_variant_world of[RSI_MAX_VARIANTS];
    int count;
    rsi_rank_log *logs; /* of all ranks of all variants */
    int log_count;
    rs_world *lender; /* of one rank, for rsi_worlds_share; NULL until it is needed */
    rs_rank *lent;

    int failed; /* the variant whose world failed in the earliest step, or -1 */
    bool interrupted, all_done;
    bool following; /* some follower has started */
} rsi_worlds;

/* Starts them, paused; but a follower only once its leader has made an update. rsi_worlds_free must
 * follow, whatever comes of it. */
bool rsi_worlds_start(rsi_worlds *worlds, const rsi_run_config *config, rsi_problem *problem);

/* Called about ten times a second while a world runs. False interrupts it. */
typedef bool rsi_waiting_fn(void *arg);

/* Gives each variant a turn, from the end of step `done` to that of step `stop`. Returns the last
 * step that they have all got through. */
int64_t rsi_worlds_take_turns(rsi_worlds *worlds, int64_t done, int64_t stop,
                              rsi_waiting_fn *waiting, void *arg);

/* rs_parallel_for on the cores that the ranks leave idle between turns. False if it fails. */
bool rsi_worlds_share(rsi_worlds *worlds, int64_t count, int64_t scratch_bytes,
                      void (*task)(void *arg, int64_t index, void *scratch), void *arg);

void rsi_worlds_stop(rsi_worlds *worlds);
void rsi_worlds_free(rsi_worlds *worlds);

/* ---- Once they have stopped ---- */

int64_t rsi_worlds_assertions(const rsi_worlds *worlds);

/* Whether the failed world's error is a mistake in its code, and not in its input. */
bool rsi_worlds_have_broken_code(const rsi_worlds *worlds);

/* Makes the failed world's error the problem: its first line, without a list of all its ranks. */
void rsi_worlds_complain(const rsi_worlds *worlds, rsi_problem *problem);

/* Adds the bus's warnings, and with `failure_counts` the failed world's error. An error that is no
 * finding, such as bad input, also becomes the problem. */
void rsi_worlds_report(const rsi_worlds *worlds, bool failure_counts, rsi_outcome *outcome,
                       rsi_problem *problem);

/* measurements.c: traffic, memory and the trace of the plain variants. `worlds` is one of these. */
void rsi_write_measurements(void *worlds, rsi_writer *writer);

#endif
