#include "grid.h"

rs_module *matrix_new(rs_rank *r, int64_t rows, int64_t columns)
{
    rs_module *module = rs_module_new(r, "", NULL, NULL, 0);
    rs_init_normal(rs_add_param(module, "w", rs_empty(r, RS_BF16, RS_SHAPE(rows, columns))), NULL,
                   0, 1);
    return module;
}

rs_optim *dp_adamw(rs_rank *r, rs_module *module, unsigned flags, int64_t bucket)
{
    return rs_grid_adamw(&module, 1, rs_mesh_megatron(rs_world_group(r), 1, 1), 0.01, flags,
                         bucket);
}
