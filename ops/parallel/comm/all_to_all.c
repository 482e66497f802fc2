/* Differentiable all-to-alls. Elements only change places, so backward sends each gradient back the
 * way that its element came. */
#include <string.h>

#include "exchange.h"

/* ---- Equal parts: a tensor that was cut along one dimension is cut along another ---- */

typedef struct {
    rs_group *group;
    int split_dim, cat_dim;
} recutting;

static rs_tensor *recut(rs_tensor *x, recutting how)
{
    int members = rs_group_size(how.group);
    if (members == 1)
        return rs_detach(x);
    rs_shape part = rsi_with_dim(x->shape, how.split_dim, x->shape.dims[how.split_dim] / members);
    int64_t count = x->numel / members, length = part.dims[how.cat_dim];
    rs_tensor *sent = rsi_pack_parts(x, how.group, how.split_dim, NULL, rsi_per_member(how.group));
    rs_tensor *parts = rs_empty(x->rank, x->dtype, RS_SHAPE(x->numel));
    const void *in = rsi_read(sent, "all_to_all");
    rs_bus_all_to_all(how.group, in, rsi_write(parts, "all_to_all"), count, x->dtype, NULL);

    rs_tensor *y = rs_empty(x->rank, x->dtype, rsi_with_dim(part, how.cat_dim, length * members));
    for (int i = 0; i < members; i++)
        rsi_copy_slice(y, i * length, rsi_view(parts, i * count, part), 0, how.cat_dim, length,
                       false, "all_to_all");
    for (int dim = 0; dim < part.ndim; dim++)
        if (dim != how.split_dim && dim != how.cat_dim)
            rsi_infer_dim(y, dim, x, dim);
    return y;
}

static void recut_backward(rs_node *node, rs_tensor *dy)
{
    const recutting *how = rs_saved_state(node);
    rs_add_grad(
        node, 0,
        recut(dy, (recutting){how->group, .split_dim = how->cat_dim, .cat_dim = how->split_dim}));
}

rs_tensor *rs_all_to_all_across(rs_tensor *x, rs_group *group, int split_dim, int cat_dim)
{
    const char *op = "all_to_all_across";
    if (!rsi_check_group(op, x, group))
        return NULL;
    recutting how = {group, rsi_axis(x, split_dim, op), rsi_axis(x, cat_dim, op)};
    if (how.split_dim < 0 || how.cat_dim < 0 ||
        !rsi_check_divides(op, x, group, how.split_dim, NULL))
        return NULL;
    rs_scope_begin(x->rank);
    rs_tensor *y = rs_track(recut(x, how), op, RS_TENSORS(x), recut_backward);
    return rs_scope_end(x->rank, rs_save_state(y, &how, sizeof how));
}

/* ---- Uneven numbers of rows ---- */

typedef struct {
    rs_group *group;
    int64_t rows[]; /* sent to each member, and then received from each */
} routes;

static rs_tensor *send_rows(const rs_tensor *x, rs_group *group, const int64_t *sent,
                            const int64_t *received)
{
    int64_t width = rsi_around(x->shape, 0).inner,
            rows = rsi_total_size("all_to_all", group, received);
    rs_tensor *y = rs_empty(x->rank, x->dtype, rsi_with_dim(x->shape, 0, rows));
    int64_t *send_counts = rsi_per_member(group), *receive_counts = rsi_per_member(group);
    if (!y || !send_counts || !receive_counts)
        return NULL;
    for (int i = 0; i < rs_group_size(group); i++) {
        send_counts[i] = sent[i] * width;
        receive_counts[i] = received[i] * width;
    }
    const void *in = rsi_read(x, "all_to_all");
    rs_bus_all_to_all_v(group, in, rsi_write(y, "all_to_all"), send_counts, receive_counts,
                        x->dtype, NULL);
    return y;
}

static void send_rows_backward(rs_node *node, rs_tensor *dy)
{
    const routes *how = rs_saved_state(node);
    rs_add_grad(node, 0,
                send_rows(dy, how->group, how->rows + rs_group_size(how->group), how->rows));
}

rs_tensor *rs_all_to_all_across_v(rs_tensor *x, rs_group *group, const int64_t *sent,
                                  const int64_t *received)
{
    const char *op = "all_to_all_across_v";
    int64_t rows = rsi_check_group(op, x, group) ? rsi_total_size(op, group, sent) : -1;
    if (rows < 0 || rsi_total_size(op, group, received) < 0 || rsi_axis(x, 0, op) < 0)
        return NULL;
    if (rows != x->shape.dims[0])
        return rsi_refuse(x->rank, "%s: x is %s, but the rows to send add up to %" PRId64, op,
                          rsi_shape_text(x->shape).text, rows);
    size_t list_bytes = (size_t)rs_group_size(group) * sizeof(int64_t);
    int64_t bytes = (int64_t)(sizeof(routes) + 2 * list_bytes);
    rs_scope_begin(x->rank);
    routes *how = rs_scope_alloc(x->rank, bytes);
    if (!how)
        return rs_scope_end(x->rank, NULL);
    how->group = group;
    memcpy(how->rows, sent, list_bytes);
    memcpy(how->rows + rs_group_size(group), received, list_bytes);
    rs_tensor *y =
        rs_track(send_rows(x, group, sent, received), op, RS_TENSORS(x), send_rows_backward);
    return rs_scope_end(x->rank, rs_save_state(y, how, bytes));
}
