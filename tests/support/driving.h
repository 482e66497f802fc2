/* What the tests of the command line share. */
#ifndef TEST_DRIVING_H
#define TEST_DRIVING_H

#include "arithmetic.h"
#include "support.h"

/* Arguments for a run of a few milliseconds. */
#define SMALL "run conv3d --shape 1x2x12x5x5 --channels 2x2 --steps 3"

/* The program of faulty.c, with these arguments. */
#define faulty(...) shell("'" FAULTY_PROGRAM "' " __VA_ARGS__)

/* An SQL expression's value for the latest run. */
#define of_last_run(expression) sql("SELECT %s FROM runs ORDER BY id DESC LIMIT 1", expression)

#endif
