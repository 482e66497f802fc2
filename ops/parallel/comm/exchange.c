#include "exchange.h"

int64_t *rsi_per_member(const rs_group *group)
{
    return rs_scope_alloc(rs_group_owner(group), rs_group_size(group) * (int64_t)sizeof(int64_t));
}

int64_t rsi_total_size(const char *op, const rs_group *group, const int64_t *sizes)
{
    int64_t total = 0;
    for (int i = 0; i < rs_group_size(group); i++) {
        if (!sizes || sizes[i] < 0 || sizes[i] > RSI_MAX_ELEMENTS - total) {
            rsi_refuse(rs_group_owner(group),
                       "%s: it needs a size of 0 or more for each member, and at most 2^48 in all",
                       op);
            return -1;
        }
        total += sizes[i];
    }
    return total;
}

rs_tensor *rsi_gather_dim(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes)
{
    int64_t *counts = rsi_check_group("all_gather", x, group) ? rsi_per_member(group) : NULL;
    if (!counts)
        return NULL;
    rsi_fold3 fold = rsi_around(x->shape, dim);
    int64_t total = 0;
    for (int i = 0; i < rs_group_size(group); i++) {
        total += sizes ? sizes[i] : fold.size;
        counts[i] = (sizes ? sizes[i] : fold.size) * fold.inner;
    }
    rs_tensor *whole = rs_empty(x->rank, x->dtype, rsi_with_dim(x->shape, dim, total));
    if (sizes || fold.outer != 1) {
        const void *in = rsi_read(x, "all_gather");
        rs_bus_all_gather_v(group, in, rsi_write(whole, "all_gather"), counts, fold.outer, x->dtype,
                            NULL);
    } else {
        rs_all_gather(whole, x, group);
    }
    return rsi_usable(whole) ? rsi_infer_placement(whole, x, dim) : NULL;
}

bool rsi_check_divides(const char *op, const rs_tensor *x, const rs_group *group, int dim,
                       const int64_t *sizes)
{
    if (!rsi_check_group(op, x, group))
        return false;
    return sizes || x->shape.dims[dim] % rs_group_size(group) == 0 ||
           rsi_refuse(x->rank, "%s: %d ranks do not divide dimension %d of %s", op,
                      rs_group_size(group), dim, rsi_shape_text(x->shape).text);
}

static int64_t part_size(const rs_tensor *x, const rs_group *group, int dim, const int64_t *sizes,
                         int member)
{
    return sizes ? sizes[member] : x->shape.dims[dim] / rs_group_size(group);
}

static int64_t own_first(const rs_tensor *x, const rs_group *group, int dim, const int64_t *sizes)
{
    int64_t first = 0;
    for (int i = 0; i < rs_group_index(group); i++)
        first += part_size(x, group, dim, sizes, i);
    return first;
}

/* Room for the caller's part. */
static rs_tensor *empty_part(const rs_tensor *x, const rs_group *group, int dim,
                             const int64_t *sizes)
{
    int64_t size = part_size(x, group, dim, sizes, rs_group_index(group));
    rs_tensor *part = rs_empty(x->rank, x->dtype, rsi_with_dim(x->shape, dim, size));
    rsi_infer_slice(part, x, dim, own_first(x, group, dim, sizes));
    return part;
}

rs_tensor *rsi_own_part(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes)
{
    if (!rsi_check_divides("split", x, group, dim, sizes))
        return NULL;
    rs_tensor *part = empty_part(x, group, dim, sizes);
    rsi_copy_slice(part, 0, x, own_first(x, group, dim, sizes), dim, rs_dim(part, dim), false,
                   "split");
    return rsi_usable(part) ? part : NULL;
}

rs_tensor *rsi_pack_parts(rs_tensor *x, const rs_group *group, int dim, const int64_t *sizes,
                          int64_t *counts)
{
    if (!x || !counts)
        return NULL;
    rsi_fold3 fold = rsi_around(x->shape, dim);
    rs_tensor *packed = fold.outer == 1 ? x : rs_empty(x->rank, x->dtype, RS_SHAPE(x->numel));
    for (int64_t i = 0, first = 0, size; i < rs_group_size(group); i++, first += size) {
        size = part_size(x, group, dim, sizes, (int)i);
        counts[i] = fold.outer * size * fold.inner;
        if (packed == x)
            continue;
        rs_tensor *block =
            rsi_view(packed, fold.outer * first * fold.inner, rsi_with_dim(x->shape, dim, size));
        rsi_copy_slice(block, 0, x, first, dim, size, false, "pack");
        rs_release(block);
    }
    return packed;
}

rs_tensor *rsi_reduce_scatter_dim(rs_tensor *x, rs_group *group, int dim, const int64_t *sizes,
                                  rs_op op)
{
    if (!rsi_check_divides("reduce_scatter", x, group, dim, sizes))
        return NULL;
    int64_t *counts = rsi_per_member(group);
    rs_tensor *packed = rsi_pack_parts(x, group, dim, sizes, counts);
    rs_tensor *part = empty_part(x, group, dim, sizes);
    if (sizes) {
        const void *in = rsi_read(packed, "reduce_scatter");
        rs_bus_reduce_scatter_v(group, in, rsi_write(part, "reduce_scatter"), counts, x->dtype, op,
                                NULL);
    } else {
        rs_reduce_scatter(part, packed, group, op);
    }
    return rsi_usable(part) ? part : NULL;
}
