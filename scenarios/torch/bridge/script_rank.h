/* A script's rank: a process, and the thread that stands in for it on the bus.
 *
 * The process writes a request to its socket, as a line of JSON whose "do" names one of those
 * below, and reads a line in reply. Buffers lie in memory that the two share, and are named by
 * their offsets. When the run is over the socket closes, which is how the process learns of any
 * failure. */
#ifndef RSI_SCRIPT_RANK_H
#define RSI_SCRIPT_RANK_H

#include <jansson.h>
#include <pthread.h>

#include "bridge.h"
#include "config.h"
#include "link.h"
#include "remarks.h"
#include "remote.h"

typedef struct rsi_script_run rsi_script_run;

typedef struct {
    rsi_script_run *script;
    rsi_run_rank *run;
    rs_rank *rank;
    rsi_link link;
    bool has_ended;

    /* By the numbers that the process knows them by. */
    rs_group **groups;
    rs_work **works;
    int64_t group_count, work_count;

    /* To be printed when the run is over: why it failed, and what else went wrong unseen. */
    char *last_words, *asides;
    int64_t last_step;
} rsi_script_rank;

struct rsi_script_run {
    rsi_ask_fn *ask;
    rsi_script_rank *ranks; /* of all variants */
    int rank_count, first_of[RSI_MAX_VARIANTS];
    json_t *stores[RSI_MAX_VARIANTS]; /* each under its world's lock */
    rsi_merge *merge;
    rsi_remarks remarks;
    json_t *conclusion; /* the launcher's, which the outcome points into */
    char note[2048];
    bool is_silent; /* about its ranks' last words */
};

/* ---- script_run.c ---- */

/* `merged` lists the subject's ranks whose output is to be merged. NULL when out of memory. */
rsi_script_run *rsi_script_run_new(const rsi_run_plan *plan, const json_t *merged, rsi_ask_fn *ask);

/* Stops the processes, prints their last words, and frees it. Accepts NULL. */
void rsi_script_run_end(rsi_script_run *script);

/* Takes the question over. NULL if there is no answer. */
json_t *rsi_ask_launcher(const rsi_script_run *script, json_t *question);

/* ---- conclusion.c: adds the ranks' remarks, and gives the launcher the last word ---- */

void rsi_conclude_script(void *arg, rsi_outcome *outcome);

/* ---- script_rank.c ---- */

void rsi_serve_script_rank(rsi_run_rank *run);

/* Returns the reply, or NULL for an empty one. */
typedef json_t *rsi_request_fn(rsi_script_rank *self, json_t *request);

typedef struct {
    const char *name;
    rsi_request_fn *serve;
} rsi_request_kind;

/* Each list ends with an empty entry. */
extern const rsi_request_kind rsi_bus_requests[], rsi_store_requests[], rsi_record_requests[];

/* ---- fields.c. What does not fit fails the rank: the package is not this library's. ---- */

bool rsi_unpack(rsi_script_rank *self, json_t *request, const char *format, ...);
rs_dtype rsi_dtype_named(rsi_script_rank *self, const char *name);
rs_op rsi_op_named(rsi_script_rank *self, const char *name);
int rsi_position_of(rsi_script_rank *self, const char *name, const char *const *names, int count);

/* NULL for a negative offset. */
void *rsi_buffer_at(rsi_script_rank *self, int64_t offset);

/* Of a request that waits: its "patience", which is null for ever; and the reply to it. */
double rsi_patience_of(const json_t *request);
json_t *rsi_wait_reply(rsi_wait_end end, json_t *value);

#endif
