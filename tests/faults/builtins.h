/* The scenarios that `ranksim list` shows. */
#ifndef TEST_BUILTINS_H
#define TEST_BUILTINS_H

#include <ranksim/scenario.h>

extern const rs_scenario_entry *const builtins[];
extern const int builtin_count;

#endif
