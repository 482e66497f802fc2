/* What the tests of the grid optimizer share. */
#ifndef TEST_GRID_H
#define TEST_GRID_H

#include "../layers/layers.h"

/* A module that is one bf16 matrix of standard normal values. */
static inline rs_module *matrix_new(rs_rank *r, int64_t rows, int64_t columns)
{
    rs_module *module = rs_module_new(r, "", NULL, NULL, 0);
    rs_init_normal(rs_add_param(module, "w", rs_empty(r, RS_BF16, RS_SHAPE(rows, columns))), NULL,
                   0, 1);
    return module;
}

/* On a grid in which every rank is a dp rank. */
static inline rs_optim *dp_adamw(rs_rank *r, rs_module *module, unsigned flags, int64_t bucket)
{
    return rs_grid_adamw(&module, 1, rs_mesh_megatron(rs_world_group(r), 1, 1), 0.01, flags,
                         bucket);
}

#endif
