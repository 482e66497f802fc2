/* The front end for C: it makes a run's configuration from a declared scenario. */
#ifndef RSI_SCENARIO_RUN_H
#define RSI_SCENARIO_RUN_H

#include "declare.h"
#include "machine.h"
#include "run.h"

typedef enum { RSI_RUN, RSI_VERIFY } rsi_mode;

/* What to do with a scenario, beyond what its options say. */
typedef struct {
    rsi_mode mode;
    bool strict;
    const char *program;                 /* as the stored command names it */
    const char *tag, *save, *checkpoint; /* any may be NULL */
    const rsi_machine *machine;
    rsi_monitor monitor;
    int memory_parts; /* if not 0, the run may take one of this many parts of its memory limit */
} rsi_scenario_request;

/* Problems are the database's. */
rsi_run_result rsi_run_scenario(const rs_scenario *scenario, const rsi_scenario_request *request,
                                rsi_db *db);

/* Whether the options are legal, without running a step. The prepare function says so, or if there
 * is none, the variants' set-up. */
bool rsi_check_options(const rs_scenario *scenario, rsi_monitor monitor, rsi_problem *problem);

/* The command that repeats a run, for free(); NULL when out of memory. */
char *rsi_command_for(const rs_scenario *scenario, rsi_mode mode, const char *program);

#endif
