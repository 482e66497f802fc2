/* Element types and reduction operators. They belong to the bus, because a reduction rounds. */
#ifndef RANKSIM_DTYPE_H
#define RANKSIM_DTYPE_H

#include <ranksim/base.h>

typedef enum rs_dtype {
    RS_F64 = 0,
    RS_F32 = 1,
    RS_BF16 = 2,
    RS_F16 = 3,
    RS_E4M3 = 4, /* FP8 with no infinity; larger values saturate at 448 */
    RS_E5M2 = 5,
    RS_I64 = 6,
    RS_I32 = 7,
    RS_I16 = 8,
    RS_I8 = 9,
    RS_U8 = 10, /* also raw bytes and booleans */
} rs_dtype;

typedef enum rs_op {
    RS_SUM = 0,
    RS_AVG = 1,
    RS_PRODUCT = 2,
    RS_MIN = 3, /* min and max give NaN if any term is NaN */
    RS_MAX = 4,
    RS_BAND = 5, /* the bitwise operators take integers only */
    RS_BOR = 6,
    RS_BXOR = 7,
} rs_op;

/* Bytes in one element; 0 if `dtype` is not a dtype. */
RS_API int64_t rs_dtype_size(rs_dtype dtype);

/* "f32", "bf16" and so on; "?" if `dtype` is not a dtype. */
RS_API const char *rs_dtype_name(rs_dtype dtype);

RS_API bool rs_dtype_is_float(rs_dtype dtype);

/* The gap between 1 and the next larger value; 0 for integers. */
RS_API double rs_dtype_epsilon(rs_dtype dtype);

/* The type that arithmetic on `dtype` runs in: f64 for f64, otherwise f32. */
RS_API rs_dtype rs_dtype_wide(rs_dtype dtype);

/* Converts `count` elements between buffers that do not overlap. Floats round once, to nearest
 * even. Floats become integers by truncation, saturating, with NaN as 0. Integers wrap. */
RS_API void rs_convert(void *out, rs_dtype to, const void *in, rs_dtype from, int64_t count);

#endif
