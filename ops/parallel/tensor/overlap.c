/* Hiding communication behind a product (Wang et al. 2023, "Overlap communication with dependent
 * computation via decomposition"). The rows are cut into chunks, and one chunk is in flight while
 * another is multiplied. Each chunk has a stretch of every member's rows, so each transfer is the
 * same collective as the unfused one, only smaller. A chunk may be summed in another order than the
 * whole, so the last bits of the two forms may differ. */
#include "overlap.h"

enum { CHUNKS = 4 };

typedef struct {
    int64_t first, count;
} stretch;

/* 7 rows go as 1, 2, 2, 2. */
static stretch chunk_of(int64_t rows, int chunk)
{
    return (stretch){chunk * rows / CHUNKS, (chunk + 1) * rows / CHUNKS - chunk * rows / CHUNKS};
}

static int64_t rows_of(const rs_tensor *x)
{
    return rsi_around(x->shape, x->shape.ndim - 1).outer;
}

/* x as [members, rows, columns]. */
static rs_tensor *by_member(const rs_tensor *x, int members)
{
    return x ? rsi_view(x, 0, RS_SHAPE(members, rows_of(x) / members, rs_dim(x, -1))) : NULL;
}

static rs_tensor *some_rows(const rs_tensor *x, stretch rows)
{
    return rsi_view(x, rows.first * rs_dim(x, -1), RS_SHAPE(rows.count, rs_dim(x, -1)));
}

typedef struct {
    rs_tensor *buffer;
    rs_work *work;
} transfer;

static transfer start_gather(rs_tensor *x, rs_group *group, int chunk)
{
    stretch rows = chunk < CHUNKS ? chunk_of(rows_of(x), chunk) : (stretch){0};
    if (rows.count == 0)
        return (transfer){0};
    rs_tensor *buffer =
        rs_empty(x->rank, x->dtype, RS_SHAPE(rs_group_size(group), rows.count, rs_dim(x, -1)));
    return (transfer){buffer, rs_all_gather_async(buffer, some_rows(x, rows), group)};
}

rs_tensor *rsi_fused_gather_product(const char *how, rs_tensor *x, rs_tensor *weight,
                                    rs_tensor *bias, rs_group *group, rs_tensor **gathered)
{
    int members = rs_group_size(group);
    int64_t columns = rs_dim(weight, how[1] == 'T' ? 0 : 1);
    rs_shape whole = rsi_with_dim(x->shape, 0, x->shape.dims[0] * members);
    *gathered = rs_empty(x->rank, x->dtype, whole);
    rs_tensor *y = rs_empty(x->rank, x->dtype, rsi_with_dim(whole, whole.ndim - 1, columns));

    transfer next = start_gather(x, group, 0);
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        transfer arrived = next;
        rs_wait(arrived.work);
        next = start_gather(x, group, chunk + 1);
        stretch rows = chunk_of(rows_of(x), chunk);
        if (!arrived.buffer)
            continue;
        rs_tensor *product = rs_empty(x->rank, x->dtype, RS_SHAPE(members, rows.count, columns));
        rsi_product_into(product, how, arrived.buffer, weight, bias, "allgather_matmul");
        rsi_copy_slice(by_member(y, members), rows.first, product, 0, 1, rows.count, false,
                       "allgather_matmul");
        rsi_copy_slice(by_member(*gathered, members), rows.first, arrived.buffer, 0, 1, rows.count,
                       false, "allgather_matmul");
        rs_release(product);
        rs_release(arrived.buffer);
    }
    return rsi_usable(y) ? y : NULL;
}

rs_tensor *rsi_fused_product_sum(rs_tensor *x, rs_tensor *weight, rs_dtype dtype, rs_group *group,
                                 bool scatter)
{
    if (!x || !weight)
        return NULL;
    int owners = scatter ? rs_group_size(group) : 1;
    rs_shape shape = rsi_with_dim(x->shape, 0, x->shape.dims[0] / owners);
    rs_tensor *y = rs_empty(x->rank, dtype, rsi_with_dim(shape, shape.ndim - 1, rs_dim(weight, 0)));
    rs_work *in_flight = NULL;

    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        stretch rows = chunk_of(rows_of(x) / owners, chunk);
        if (rows.count == 0)
            continue;
        rs_scope_begin(x->rank);
        rs_tensor *part = some_rows(y, rows);
        rs_tensor *term =
            scatter ? rs_empty(x->rank, dtype, RS_SHAPE(owners, rows.count, rs_dim(weight, 0)))
                    : part;
        rsi_product_into(term, "NT", rs_slice(by_member(x, owners), 1, rows.first, rows.count),
                         weight, NULL, "matmul");
        rs_wait(in_flight);
        in_flight = scatter ? rs_reduce_scatter_async(part, term, group, RS_SUM)
                            : rs_all_reduce_async(part, group, RS_SUM);
        rs_scope_end(x->rank, NULL);
    }
    return rs_wait(in_flight) ? NULL : y;
}
