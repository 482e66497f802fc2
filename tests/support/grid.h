/* What the tests of the grid optimizer share. */
#ifndef TEST_GRID_H
#define TEST_GRID_H

#include "traced_calls.h"

/* A module that is one bf16 matrix of standard normal values. */
rs_module *matrix_new(rs_rank *r, int64_t rows, int64_t columns);

/* On a grid in which every rank is a dp rank. */
rs_optim *dp_adamw(rs_rank *r, rs_module *module, unsigned flags, int64_t bucket);

#endif
