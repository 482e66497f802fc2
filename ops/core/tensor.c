/* Tensor handles and shapes. */
#include "tensor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)RS_MAX_DIMS == (int)RSI_MAX_DIMS, "a region describes any tensor");

bool rsi_all_usable(const char *op, rs_tensor *const *tensors, int count)
{
    rs_rank *rank = NULL;
    int missing = -1;
    for (int i = count - 1; i >= 0; i--) {
        if (tensors[i] && !rsi_live_tensor(tensors[i], op))
            return false;
        rank = tensors[i] ? tensors[i]->rank : rank;
        missing = tensors[i] ? missing : i;
    }
    if (missing >= 0)
        rsi_refuse(rank, "%s: operand %d is NULL", op, missing + 1);
    for (int i = 0; i < count; i++)
        if (tensors[i] && tensors[i]->rank != rank)
            rsi_refuse(rank, "%s: operand %d belongs to another rank", op, i + 1);
    return !rs_rank_status(rank);
}

rsi_phrase rsi_shape_text(rs_shape shape)
{
    return rsi_dims_text(shape.dims, (int)rsi_min(shape.ndim, RS_MAX_DIMS));
}

bool rsi_same_shape(rs_shape a, rs_shape b)
{
    return a.ndim == b.ndim && memcmp(a.dims, b.dims, (size_t)a.ndim * sizeof *a.dims) == 0;
}

rs_shape rsi_with_dim(rs_shape shape, int dim, int64_t size)
{
    shape.dims[dim] = size;
    return shape;
}

int rsi_axis(const rs_tensor *x, int dim, const char *op)
{
    if (!rsi_usable_by(x, op))
        return -1;
    if (dim >= -x->shape.ndim && dim < x->shape.ndim)
        return dim < 0 ? dim + x->shape.ndim : dim;
    rsi_refuse(x->rank, "%s: a tensor of shape %s has no dimension %d", op,
               rsi_shape_text(x->shape).text, dim);
    return -1;
}

rsi_fold3 rsi_around(rs_shape shape, int dim)
{
    return (rsi_fold3){rsi_product(shape.dims, dim), shape.dims[dim],
                       rsi_product(shape.dims + dim + 1, shape.ndim - dim - 1)};
}

static void release_tensor(void *object)
{
    rs_tensor *x = object;
    rsi_free_attachments(x->attachments);
    rsi_node_release(x->node);
    if (x->storage)
        rsi_storage_release(x->storage);
    free(x->name);
}

static const char *name_of_tensor(const void *object)
{
    return ((const rs_tensor *)object)->name;
}

RSI_ASSERT_FITS_HANDLE(rs_tensor);
const rsi_owned_kind rsi_tensor_kind = {.noun = "tensor",
                                        .advice = ", or by rs_release; rs_keep makes one last",
                                        .name = name_of_tensor,
                                        .release = release_tensor};

static rs_tensor *new_handle(rs_rank *rank, rs_dtype dtype, rs_shape shape)
{
    rs_tensor *x = rsi_own(rank, sizeof *x, &rsi_tensor_kind);
    if (!x)
        return NULL;
    x->rank = rank;
    x->dtype = dtype;
    x->shape = shape;
    x->placement.region = rsi_whole_region(shape.dims, shape.ndim);
    x->numel = x->placement.region.count;
    return x;
}

rs_tensor *rs_empty(rs_rank *rank, rs_dtype dtype, rs_shape shape)
{
    if (rs_dtype_size(dtype) == 0)
        return rsi_refuse(rank, "empty: %d is not a dtype", (int)dtype);
    if (shape.ndim < 0 || shape.ndim > RS_MAX_DIMS)
        return rsi_refuse(rank, "a tensor has 0 to %d dimensions, not %d", RS_MAX_DIMS, shape.ndim);
    if (rsi_product(shape.dims, shape.ndim) < 0)
        return rsi_refuse(rank, "the shape %s has a negative size or more than 2^48 elements",
                          rsi_shape_text(shape).text);
    rs_tensor *x = new_handle(rank, dtype, shape);
    if (x)
        x->storage = rsi_storage_new(rsi_context_of(rank), rsi_bytes_of(x));
    return x && x->storage ? x : NULL;
}

rs_tensor *rsi_zeros(rs_rank *rank, rs_dtype dtype, rs_shape shape, rs_memory_kind kind)
{
    rs_tensor *x = rsi_count_as(rs_empty(rank, dtype, shape), kind);
    if (x)
        memset(x->storage->data, 0, (size_t)rsi_bytes_of(x));
    return x;
}

rs_tensor *rsi_evicted(rs_rank *rank, rs_dtype dtype, rs_shape shape, rs_memory_kind kind)
{
    rs_tensor *none = rsi_count_as(rs_empty(rank, dtype, RS_SHAPE(0)), kind);
    rsi_evict(none);
    rs_tensor *x = rsi_view(none, 0, shape);
    if (x)
        x->storage->bytes = rsi_bytes_of(x);
    return x;
}

rs_tensor *rsi_view(const rs_tensor *x, int64_t first, rs_shape shape)
{
    rs_tensor *view = x ? new_handle(x->rank, x->dtype, shape) : NULL;
    if (!view)
        return NULL;
    view->storage = x->storage;
    view->storage->references++;
    view->offset = x->offset + first * rs_dtype_size(x->dtype);
    return view;
}

rs_tensor *rs_detach(rs_tensor *x)
{
    x = rsi_live_tensor(x, "detach");
    rs_tensor *y = rsi_view(x, 0, rs_shape_of(x));
    if (y)
        y->placement = x->placement;
    return y;
}

rs_tensor *rsi_alias(const rs_tensor *x)
{
    rs_tensor *y = rs_detach((rs_tensor *)x);
    if (y)
        rsi_node_retain(y->node = x->node);
    return y;
}

rs_tensor *rsi_hold(const rs_tensor *x)
{
    rs_tensor *held = rs_detach((rs_tensor *)x);
    if (held)
        rsi_disown(held->storage->context, &held->owned);
    return held;
}

rs_tensor *rs_scope_end(rs_rank *rank, rs_tensor *result)
{
    rsi_context *context = rsi_context_of(rank);
    if (!context || context->depth == 0)
        return rsi_refuse(rank, "scope_end: no scope has begun");
    result = rsi_live_tensor(result, "scope_end");
    bool moves = result && result->owned.depth == context->depth;
    if (moves)
        rsi_disown(context, &result->owned);
    rsi_unwind_scopes(context, context->depth - 1);
    if (moves)
        rsi_add_to_scope(context, &result->owned);
    return rs_rank_status(rank) ? NULL : result;
}

rs_tensor *rs_keep(rs_tensor *x)
{
    rs_tensor *kept = rsi_alias(rsi_live_tensor(x, "keep"));
    if (kept)
        rsi_own_for_good(kept->storage->context, &kept->owned);
    return kept;
}

void rs_release(rs_tensor *x)
{
    if (!rsi_live_tensor(x, "release"))
        return;
    if (x->name)
        rsi_refuse(x->rank, "release: the parameter %s is its module's to free", x->name);
    else
        rsi_destroy(x->storage->context, &x->owned);
}

void rsi_rebind(rs_tensor *x, const rs_tensor *to)
{
    if (!x || !to)
        return;
    if (x->storage != to->storage && x->storage->bytes == rsi_bytes_of(x))
        rsi_evict(x); /* the handles that it was made from may live as long as the rank */
    to->storage->references++;
    rsi_storage_release(x->storage);
    x->storage = to->storage;
    x->offset = to->offset;
    x->dtype = to->dtype;
}

rs_rank *rs_rank_of(const rs_tensor *x)
{
    return rsi_live_tensor(x, "rank_of") ? x->rank : NULL;
}

rs_dtype rs_dtype_of(const rs_tensor *x)
{
    return rsi_live_tensor(x, "dtype_of") ? x->dtype : RS_F32;
}

rs_shape rs_shape_of(const rs_tensor *x)
{
    return rsi_live_tensor(x, "shape_of") ? x->shape : RS_SCALAR;
}

int rs_ndim(const rs_tensor *x)
{
    return rsi_live_tensor(x, "ndim") ? x->shape.ndim : 0;
}

int64_t rs_dim(const rs_tensor *x, int dim)
{
    int axis = rsi_axis(x, dim, "dim");
    return axis < 0 ? 0 : x->shape.dims[axis];
}

int64_t rs_numel(const rs_tensor *x)
{
    return rsi_live_tensor(x, "numel") ? x->numel : 0;
}

double rs_at(const rs_tensor *x, int64_t index)
{
    const char *data = rsi_live_tensor(x, "at") ? rsi_read(x, "item") : NULL;
    double value = NAN;
    if (data && (index < 0 || index >= x->numel))
        rsi_refuse(x->rank, "at: index %" PRId64 " is outside a tensor of shape %s", index,
                   rsi_shape_text(x->shape).text);
    else if (data)
        rs_convert(&value, RS_F64, data + index * rs_dtype_size(x->dtype), x->dtype, 1);
    return value;
}

double rs_item(const rs_tensor *x)
{
    if (rsi_live_tensor(x, "item") && x->numel != 1)
        rsi_refuse(x->rank, "item: x is %s but needs one element", rsi_shape_text(x->shape).text);
    return rs_at(x, 0);
}

const void *rs_data(const rs_tensor *x)
{
    const void *data = rsi_read(x, "data");
    if (data)
        x->storage->has_raw_reader = true;
    return data;
}

void *rs_mutable_data(rs_tensor *x)
{
    void *data = rsi_write(x, "mutable_data");
    if (data)
        x->storage->has_raw_writer = true;
    return data;
}
