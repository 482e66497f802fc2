/* Sorting, and the largest elements. Gathering the values by index gives them a gradient. */
#include <math.h>
#include <stdlib.h>

#include "math_internal.h"

/* One of `real` and `whole` is the element's value, and the other 0. */
typedef struct {
    double real;
    int64_t whole, index;
} entry;

static int by_value(const entry *a, const entry *b)
{
    if (isnan(a->real) || isnan(b->real))
        return !isnan(b->real) - !isnan(a->real);
    return (a->real > b->real || a->whole > b->whole) - (a->real < b->real || a->whole < b->whole);
}

static int or_by_index(int order, const entry *a, const entry *b)
{
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

static int smallest_first(const void *a, const void *b)
{
    return or_by_index(by_value(a, b), a, b);
}

static int largest_first(const void *a, const void *b)
{
    return or_by_index(by_value(b, a), a, b);
}

/* The indices of the first `count` elements along `axis`, in that order. */
static rs_tensor *first_indices(const char *op, rs_tensor *x, int axis, bool descending,
                                int64_t count)
{
    rsi_fold3 fold = rsi_around(x->shape, axis);
    if (count < 0 || count > fold.size)
        return rsi_refuse(x->rank, "%s: dimension %d of %s has no %" PRId64 " elements to take", op,
                          axis, rsi_shape_text(x->shape).text, count);
    bool floats = rs_dtype_is_float(x->dtype);
    rs_scope_begin(x->rank);
    const void *values = rsi_read(rsi_converted(x, floats ? RS_F64 : RS_I64, op), op);
    entry *line = rs_scope_alloc(x->rank, x->numel ? fold.size * (int64_t)sizeof *line : 0);
    rs_tensor *indices = rs_empty(x->rank, RS_I64, rsi_with_dim(x->shape, axis, count));
    int64_t *out = rsi_write(indices, op);
    for (int64_t at = 0; out && line && values && count > 0 && at < fold.outer * fold.inner; at++) {
        int64_t outer = at / fold.inner, inner = at % fold.inner;
        for (int64_t i = 0; i < fold.size; i++) {
            int64_t from = (outer * fold.size + i) * fold.inner + inner;
            line[i] = floats ? (entry){.real = ((const double *)values)[from], .index = i}
                             : (entry){.whole = ((const int64_t *)values)[from], .index = i};
        }
        qsort(line, (size_t)fold.size, sizeof *line, descending ? largest_first : smallest_first);
        for (int64_t i = 0; i < count; i++)
            out[(outer * count + i) * fold.inner + inner] = line[i].index;
    }
    return rs_scope_end(x->rank, rsi_infer_placement(indices, x, axis));
}

/* `count` is NULL for all. */
static rs_tensor *first_values(const char *op, rs_tensor *x, int dim, bool descending,
                               const int64_t *count, rs_tensor **indices)
{
    int axis = rsi_axis(x, dim, op);
    rs_tensor *found =
        axis < 0 ? NULL
                 : first_indices(op, x, axis, descending, count ? *count : x->shape.dims[axis]);
    if (indices)
        *indices = found;
    return found ? rs_gather(x, axis, found) : NULL;
}

rs_tensor *rs_sort(rs_tensor *x, int dim, bool descending, rs_tensor **indices)
{
    return first_values("sort", x, dim, descending, NULL, indices);
}

rs_tensor *rs_topk(rs_tensor *x, int64_t k, int dim, rs_tensor **indices)
{
    return first_values("topk", x, dim, true, &k, indices);
}

rs_tensor *rs_argmax(rs_tensor *x, int dim)
{
    int axis = rsi_axis(x, dim, "argmax");
    if (axis < 0)
        return NULL;
    rs_shape shape = RS_SCALAR;
    for (int i = 0; i < x->shape.ndim; i++)
        if (i != axis)
            shape.dims[shape.ndim++] = x->shape.dims[i];
    return rs_reshape(first_indices("argmax", x, axis, true, 1), shape);
}
