/* The options that all runs and most commands have. */
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "session.h"
#include "summary.h"

static void add_all(rsi_options *options, const rsi_option *list, int count, rsi_option_scope scope,
                    rsi_problem *problem)
{
    for (int i = 0; i < count; i++) {
        rsi_option option = list[i];
        option.scope = scope;
        rsi_option_add(options, option, problem);
    }
}

void rsi_add_run_options(rsi_options *options, rsi_problem *problem)
{
    static const rsi_option list[] = {
        {"ranks", "ranks of the parallel variant", RSI_INT, .least = 1, .most = RS_MAX_RANKS,
         .integer = 4, .fuzz = "1..9|1..16"},
        {"order", "order of floating-point reductions", RSI_CHOICE,
         .choices = "rank|ring|tree|gloo", .integer = RS_ORDER_RING},
        {"round", "round a reduction at every hop, or once", RSI_CHOICE, .choices = "hop|once"},
        {"check-every", "compare tensors every Nth step and the last; 0: the last only", RSI_INT,
         .integer = 1},
        {"reference", "also run the reference and compare with it", RSI_SWITCH, .integer = true},
        {"jobs", "ranks running at once; changes no result [the cores]", RSI_INT, .least = 1,
         .most = RS_MAX_JOBS, .unset = true},
        {"shuffle", "perturb the schedule with this seed; changes no result", RSI_INT,
         .unset = true},
        {"trace", "keep events for the trace command", RSI_SWITCH},
        {"trace-limit", "how many events to keep, the latest", RSI_INT, .least = 1, .most = 1e7,
         .integer = 200000},
        {"max-memory", "GiB for tensors [nine tenths of the machine's]", RSI_REAL, .least = 1e-6,
         .most = 1e6, .unset = true},
    };
    add_all(options, list, RSI_COUNT(list), RSI_OF_EVERY_RUN, problem);
}

void rsi_add_database_option(rsi_options *options, rsi_problem *problem)
{
    const char *path = getenv("RANKSIM_DB");
    rsi_option db = {"db", "the results database; also $RANKSIM_DB", RSI_FILE,
                     .text = path && *path ? path : "ranksim.db"};
    add_all(options, &db, 1, RSI_OF_COMMAND, problem);
}

void rsi_add_command_switch(rsi_options *options, const char *name, const char *help,
                            rsi_problem *problem)
{
    add_all(options, &(rsi_option){name, help, RSI_SWITCH}, 1, RSI_OF_COMMAND, problem);
}

static bool can_name_a_run(const char *tag, rsi_problem *problem)
{
    const char *meaning = strcasecmp(tag, "last") == 0      ? "last means the latest run"
                          : !tag[strspn(tag, "0123456789")] ? "a number means a run's id"
                                                            : NULL;
    return !meaning ||
           rsi_reject(problem, "--tag %.80s could not name the run, since %s; try --tag run-%.80s",
                      tag, meaning, tag);
}

void rsi_add_storing_options(rsi_options *options, rsi_problem *problem)
{
    rsi_add_database_option(options, problem);
    rsi_option tag = {"tag", "a name for the run", RSI_TEXT, .accepts = can_name_a_run};
    add_all(options, &tag, 1, RSI_OF_COMMAND, problem);
    rsi_add_command_switch(options, "json", "print JSON", problem);
    rsi_add_command_switch(options, "strict", "fail on warnings too", problem);
}

void rsi_print_outcome(const rsi_host *host, rsi_db *db, const rsi_options *options, int64_t run,
                       bool whole)
{
    if (!run || db->problem->status)
        return;
    if (rsi_integer_of(options, "json"))
        rsi_print_json(db, host->screen.out, rsi_summary_json(db, run));
    else
        rsi_print_summary(db, host->screen, run, whole);
}
