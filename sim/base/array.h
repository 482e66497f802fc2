/* Elements and their dtype. Kernels take these, and never allocate, communicate or fail. */
#ifndef RSI_ARRAY_H
#define RSI_ARRAY_H

#include <ranksim/dtype.h>

typedef struct {
    void *data;
    rs_dtype dtype;
} rsi_array;

static inline void *rsi_element(rsi_array array, int64_t index)
{
    return (char *)array.data + index * rs_dtype_size(array.dtype);
}

static inline rsi_array rsi_from(rsi_array array, int64_t index)
{
    return (rsi_array){rsi_element(array, index), array.dtype};
}

#endif
