/* The options that say where a run is stored and how it is reported. */
#ifndef RSI_STORING_H
#define RSI_STORING_H

#include "options.h"

/* --db */
void rsi_add_database_option(rsi_options *options, rsi_problem *problem);

/* --db, --tag, --json and --strict */
void rsi_add_storing_options(rsi_options *options, rsi_problem *problem);

#endif
