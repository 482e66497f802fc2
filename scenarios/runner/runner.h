/* From a declared scenario and its options to a stored run. */
#ifndef RSI_RUNNER_H
#define RSI_RUNNER_H

#include <ranksim/scenario.h>

#include "context.h"
#include "files.h"
#include "safetensors.h"
#include "session.h"

enum { RSI_MAX_DECLARED = 6, RSI_NAME_ROOM = 96 };

typedef struct {
    const char *name, *settings;
    void (*body)(rs_rank *r);
} rsi_declared_variant;

typedef struct {
    const char *variant, *against, *benchmark;
    rsi_rule rule;
} rsi_declared_rule;

/* Holds no resources, so it can be copied. */
struct rs_scenario {
    char name[64];
    const char *summary;
    rsi_options options, defaults;
    rsi_problem problem; /* a mistake in the declaration */
    int variant_count, rule_count;
    rsi_declared_variant variants[RSI_MAX_DECLARED];
    rsi_declared_rule rules[RSI_MAX_RULES];
    const char *nonfinite_allowed;
    const char *low_precision;
    rs_dtype low_dtype; /* f64 unless declared */
    void (*prepare)(rs_scenario *s, rs_rank *r);
};

/* ---- declare.c ---- */

/* The name as users type it. */
rsi_phrase rsi_scenario_name(const rs_scenario_entry *entry);

/* For free(); NULL after a problem. */
rs_scenario *rsi_declare(const rs_scenario_entry *entry, rsi_problem *problem);

/* ---- run.c ---- */

typedef enum { RSI_RUN, RSI_VERIFY } rsi_mode;

/* What all ranks of a run share, and only read. */
typedef struct {
    rs_scenario scenario; /* with what its prepare function added */
    rsi_input files[RSI_MAX_OPTIONS];
    rsi_safetensors *loaded;
    rsi_job job;
    rsi_options variant_options[RSI_MAX_DECLARED];
    int first_declared; /* the declared variant that is the job's first */
    char not_loaded[RSI_NAME_ROOM];
} rsi_plan;

/* Whether the options are legal, without running a step. The prepare function says so, or if there
 * is none, the variants' set-up. */
bool rsi_check_options(const rs_scenario *scenario, rsi_problem *problem);

/* Problems are the database's. */
rsi_outcome rsi_run_scenario(const rs_scenario *scenario, rsi_mode mode, bool quiet, rsi_host *host,
                             rsi_db *db);

/* The command that repeats a run, for free(); NULL when out of memory. */
char *rsi_command_for(const rs_scenario *scenario, rsi_mode mode, const char *program);

/* ---- verify.c ---- */

bool rsi_add_verifying_variants(rsi_plan *plan, rsi_problem *problem);

/* ---- seat.c ---- */

/* What the scenario functions find behind a rank. */
typedef struct {
    const rsi_plan *plan;
    const rsi_options *options;
    rsi_lane *lane; /* NULL in the prepare function */
    int loop_depth; /* of scopes, outside the step loop */
    bool in_step;
    char *not_loaded; /* if set, RSI_NAME_ROOM bytes for the first name that the file lacks */
} rsi_seat;

/* Sets the rank up for the scenario's code. False when out of memory. */
bool rsi_take_seat(rs_rank *rank, rsi_seat *seat);

/* The job's body. */
void rsi_run_lane(rsi_lane *lane);

/* ---- save.c ---- */

/* The job's at_end, for --save. */
void rsi_save_records(rsi_job *job, rsi_db *db, int64_t run, const rsi_piece **pieces,
                      int64_t count);

#endif
