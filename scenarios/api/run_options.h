/* The options of every run, whether of a scenario or of a script. */
#ifndef RSI_RUN_OPTIONS_H
#define RSI_RUN_OPTIONS_H

#include "config.h"
#include "options.h"

void rsi_add_run_options(rsi_options *options, rsi_problem *problem);

/* The values of those options, typed. */
typedef struct {
    int ranks;
    bool with_reference;
    rsi_run_settings settings; /* but for `strict`, which is a command's option */
} rsi_run_choices;

rsi_run_choices rsi_read_run_options(const rsi_options *options);

#endif
