#include "in_ranks.h"

rs_tensor *tensor_of(rs_rank *r, const double *values, int count)
{
    return rs_from_array(r, RS_F64, RS_SHAPE(count), values);
}

rs_tensor *normal(rs_rank *r, const char *name, rs_shape shape)
{
    return rs_init_normal(rs_empty(r, RS_F64, shape), name, 0, 1);
}

rs_tensor *counting(rs_rank *r, rs_shape shape)
{
    rs_tensor *x = rs_empty(r, RS_F64, shape);
    double *data = rs_mutable_data(x);
    for (int64_t i = 0; data && i < rs_numel(x); i++)
        data[i] = (double)(i + 1);
    return x;
}
