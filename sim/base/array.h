/* Elements and their dtype. Kernels take these, and never allocate, communicate or fail. */
#ifndef RSI_ARRAY_H
#define RSI_ARRAY_H

#include <ranksim/dtype.h>

#include "vectorize.h"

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

/* For a loop that is at `index`, and takes `count` elements at a time. */
static inline void rsi_prefetch_after(rsi_array array, int64_t index, int64_t count)
{
    int64_t size = rs_dtype_size(array.dtype);
    if (array.data)
        rsi_prefetch((char *)array.data + (index + 2 * count) * size, count * size);
}

#endif
