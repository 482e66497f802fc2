/* Applying an elementwise kernel to tensors, with no autograd. */
#ifndef RSI_MAP_H
#define RSI_MAP_H

#include "elementwise.h"
#include "tensor.h"

/* Elements in one task of a memory-bound loop: enough to be worth waking a helper for. */
enum { RSI_TASK_ELEMENTS = 1 << 17 };

static inline rsi_array rsi_reading(const rs_tensor *x, const char *op)
{
    return (rsi_array){(void *)rsi_read(x, op), rs_dtype_of(x)};
}

static inline rsi_array rsi_writing(rs_tensor *x, const char *op)
{
    return (rsi_array){rsi_write(x, op), rs_dtype_of(x)};
}

/* out = f(a, b; alpha, beta) for tensors of one size and any dtypes; `out` may be an input, and `b`
 * is NULL if f has no use for it. Returns `out`. */
rs_tensor *rsi_map_into(rs_tensor *out, rsi_map_op f, const rs_tensor *a, const rs_tensor *b,
                        double alpha, double beta, const char *op);

/* The same into a new tensor like `a`. */
rs_tensor *rsi_map(rsi_map_op f, const rs_tensor *a, const rs_tensor *b, double alpha, double beta,
                   const char *op);

rs_tensor *rsi_copy_into(rs_tensor *out, const rs_tensor *x, const char *op);
rs_tensor *rsi_converted(const rs_tensor *x, rs_dtype dtype, const char *op);
rs_tensor *rsi_fill(rs_tensor *x, double value, const char *op);

/* Copies `length` indices of dimension `dim` between tensors that agree in the other dimensions.
 * With `add`, it adds them instead. */
void rsi_copy_slice(rs_tensor *to, int64_t to_first, const rs_tensor *from, int64_t from_first,
                    int dim, int64_t length, bool add, const char *op);

#endif
