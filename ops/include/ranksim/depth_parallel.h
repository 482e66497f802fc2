/* A 3-D convolution whose output planes are shared out over a group. */
#ifndef RANKSIM_DEPTH_PARALLEL_H
#define RANKSIM_DEPTH_PARALLEL_H

#include <ranksim/module.h>

/* Computes what rs_nn_conv does. Input, parameters, output and all their gradients are whole and
 * equal on every member; only the arithmetic is divided. With fewer output planes than members,
 * each computes everything and nothing is communicated. `async` lets the rest of backward run while
 * the parameters' gradients are summed; they are complete when backward returns. */
RS_API rs_module *rs_nn_depth_parallel_conv(rs_rank *rank, const char *name, int64_t in,
                                            int64_t out, rs_shape kernel, rs_shape stride,
                                            rs_shape padding, rs_shape dilation, rs_group *group,
                                            bool async);

#endif
