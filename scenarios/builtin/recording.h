/* Shorthands for rs_record. */
#ifndef RS_BUILTIN_RECORDING_H
#define RS_BUILTIN_RECORDING_H

#include <ranksim.h>

/* A scalar, in f32 or under f64 in f64. */
void record_number(rs_rank *r, const char *name, double value);

/* Each parameter under its name, without the gradients. */
void record_values(rs_rank *r, rs_module *module);

/* `grad` under "<the parameter's name>.grad". */
void record_grad(rs_tensor *param, rs_tensor *grad);

#endif
