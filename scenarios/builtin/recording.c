#include "recording.h"

#include <stdio.h>

void record_number(rs_rank *r, const char *name, double value)
{
    rs_record(r, name, rs_full(r, rs_dtype_wide(rs_default_dtype(r)), RS_SCALAR, value));
}

void record_values(rs_rank *r, rs_module *module)
{
    for (int i = 0; i < rs_param_count(module); i++)
        rs_record(r, rs_name_of(rs_param_at(module, i)), rs_param_at(module, i));
}

void record_grad(rs_tensor *param, rs_tensor *grad)
{
    char name[128];
    snprintf(name, sizeof name, "%s.grad", rs_name_of(param));
    rs_record(rs_rank_of(param), name, grad);
}
