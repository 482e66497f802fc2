#include "storing.h"

#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"

void rsi_add_database_option(rsi_options *options, rsi_problem *problem)
{
    const char *path = getenv("RANKSIM_DB");
    rsi_option db = {"db", "the results database; also $RANKSIM_DB", RSI_FILE, RSI_OF_COMMAND,
                     .text = path && *path ? path : "ranksim.db"};
    rsi_option_add(options, db, problem);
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
    static const rsi_option list[] = {
        {"tag", "a name for the run", RSI_TEXT, RSI_OF_COMMAND, .accepts = can_name_a_run},
        {"json", "print JSON", RSI_SWITCH, RSI_OF_COMMAND},
        {"strict", "fail on warnings too", RSI_SWITCH, RSI_OF_COMMAND},
    };
    rsi_add_database_option(options, problem);
    for (int i = 0; i < RSI_COUNT(list); i++)
        rsi_option_add(options, list[i], problem);
}
