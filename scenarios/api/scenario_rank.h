/* What the functions of scenario.h find behind a rank. */
#ifndef RSI_SCENARIO_RANK_H
#define RSI_SCENARIO_RANK_H

#include "config.h"
#include "context.h"
#include "declare.h"
#include "routes.h"
#include "run_files.h"

enum { RSI_NAME_ROOM = 96 };

/* Between the two calls of the update watcher. */
typedef struct {
    char name[RSI_NAME_SIZE]; /* "" if it is not recorded */
    int64_t pushed;           /* from rsi_follow */
    void *gradient;           /* the leader's */
    char *weights; /* the leader's new ones, and then the follower's from before the update */
} rsi_update_in_hand;

typedef struct rsi_persisted rsi_persisted;

typedef struct rsi_scenario_rank {
    const rsi_options *options; /* as its variant sees them */
    const rsi_scenario_inputs *inputs;
    int64_t steps;
    rsi_run_rank *run; /* NULL in the prepare function */
    char *not_loaded;  /* if set, RSI_NAME_ROOM bytes for the first name that the file lacks */
    const rsi_routes *routes;
    const rsi_checkpoints *checkpoints;

    rsi_persisted *persisted; /* a list, if it is to write a checkpoint */
    void (*after_last_step)(struct rsi_scenario_rank *self); /* may be NULL */
    int loop_depth;                                          /* of scopes, outside the step loop */
    bool in_step;
    bool refused_input; /* with rs_fail */
    rsi_histories repeats;
    rsi_update_in_hand update;
} rsi_scenario_rank;

/* Sets the rank up for the scenario's code. False when out of memory. */
bool rsi_enter_scenario(rs_rank *rank, rsi_scenario_rank *self);

/* NULL, with an error that names `op`, unless the rank runs a variant. */
rsi_scenario_rank *rsi_variant_rank_of(rs_rank *r, const char *op);

/* watch_updates.c */
extern const rsi_update_watcher rsi_update_recorder;

/* persist.c */
void rsi_forget_persisted(rsi_scenario_rank *self);

/* ---- record.c ---- */

/* Logs the record with x's present bytes, which are copied only if x is written again. */
void rsi_record_snapshot(rsi_scenario_rank *self, const rsi_record *record, const rs_tensor *x);

/* A rank may update two models of the same names in one step. This gives "name" the first time for
 * each kind, then "name#2", and so on. False when out of memory. */
bool rsi_distinct_name(rsi_scenario_rank *self, const char *name, rsi_record_kind kind,
                       char *distinct, size_t size);

/* The context's observer, which makes the automatic records. */
void rsi_record_observed(rs_rank *r, rsi_observation what, const char *name, rs_tensor *x);

#endif
