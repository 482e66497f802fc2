/* Bus calls on tensors. */
#include "exchange.h"

bool rsi_check_group(const char *op, const rs_tensor *x, const rs_group *group)
{
    if (!rsi_live_tensor(x, op))
        return rsi_refuse(rs_group_owner(group), "%s: the tensor is NULL", op);
    if (rs_group_owner(group) != x->rank)
        return rsi_refuse(x->rank, "%s: the group is NULL or another rank's", op);
    return rsi_usable(x);
}

/* Inside a batch a call outlives this function, and only work can keep its tensors alive. */
static bool may_call(const char *op, const rs_tensor *x, const rs_group *group, rs_work **work)
{
    if (!rsi_check_group(op, x, group))
        return false;
    return work || !rsi_in_batch(x->rank) ||
           rsi_refuse(x->rank, "%s: inside a batch, use the _async form", op);
}

/* `work` is where an async call leaves its handle, or NULL. */
static rs_work *mark(rs_work **work, rs_tensor *in, rs_tensor *out, bool in_kept)
{
    return work ? rsi_in_flight(*work, in, out, in_kept) : NULL;
}

static rs_work *all_reduce(rs_tensor *x, rs_group *group, rs_op op, rs_work **work)
{
    void *data = may_call("all_reduce", x, group, work) ? rsi_write(x, "all_reduce") : NULL;
    if (!data)
        return NULL;
    rs_bus_all_reduce(group, data, data, x->numel, x->dtype, op, work);
    return mark(work, NULL, x, false);
}

void rs_all_reduce(rs_tensor *x, rs_group *group, rs_op op)
{
    all_reduce(x, group, op, NULL);
}

rs_work *rs_all_reduce_async(rs_tensor *x, rs_group *group, rs_op op)
{
    return all_reduce(x, group, op, &(rs_work *){NULL});
}

void rs_broadcast(rs_tensor *x, rs_group *group, int root)
{
    if (!may_call("broadcast", x, group, NULL))
        return;
    void *data = rs_group_index(group) == root ? (void *)rsi_read(x, "broadcast")
                                               : rsi_write(x, "broadcast");
    rs_bus_broadcast(group, data, x->numel, x->dtype, root, NULL);
}

static bool check_part(const char *op, rs_tensor *part, rs_tensor *whole, const rs_group *group,
                       rs_work **work)
{
    if (!may_call(op, part, group, work) || !rsi_check_operands(op, RS_TENSORS(part, whole)))
        return false;
    return whole->numel == part->numel * rs_group_size(group) ||
           rsi_refuse(part->rank, "%s: %d parts of %s do not make %s", op, rs_group_size(group),
                      rsi_shape_text(part->shape).text, rsi_shape_text(whole->shape).text);
}

static rs_work *all_gather(rs_tensor *whole, rs_tensor *part, rs_group *group, rs_work **work)
{
    if (!check_part("all_gather", part, whole, group, work))
        return NULL;
    const void *in = rsi_read(part, "all_gather");
    rs_bus_all_gather(group, in, rsi_write(whole, "all_gather"), part->numel, part->dtype, work);
    return mark(work, part, whole, true);
}

void rs_all_gather(rs_tensor *whole, rs_tensor *part, rs_group *group)
{
    all_gather(whole, part, group, NULL);
}

rs_work *rs_all_gather_async(rs_tensor *whole, rs_tensor *part, rs_group *group)
{
    return all_gather(whole, part, group, &(rs_work *){NULL});
}

static rs_work *reduce_scatter(rs_tensor *part, rs_tensor *whole, rs_group *group, rs_op op,
                               rs_work **work)
{
    if (!check_part("reduce_scatter", part, whole, group, work))
        return NULL;
    const void *in = rsi_read(whole, "reduce_scatter");
    rs_bus_reduce_scatter(group, in, rsi_write(part, "reduce_scatter"), part->numel, part->dtype,
                          op, work);
    return mark(work, whole, part, false);
}

void rs_reduce_scatter(rs_tensor *part, rs_tensor *whole, rs_group *group, rs_op op)
{
    reduce_scatter(part, whole, group, op, NULL);
}

rs_work *rs_reduce_scatter_async(rs_tensor *part, rs_tensor *whole, rs_group *group, rs_op op)
{
    return reduce_scatter(part, whole, group, op, &(rs_work *){NULL});
}

static rs_work *message(rs_tensor *x, rs_group *group, int peer, bool sending, rs_work **work)
{
    if (!may_call(sending ? "send" : "recv", x, group, work))
        return NULL;
    if (sending)
        rs_bus_send(group, rsi_read(x, "send"), x->numel, x->dtype, peer, 0, work);
    else
        rs_bus_recv(group, rsi_write(x, "recv"), x->numel, x->dtype, peer, 0, work);
    return mark(work, sending ? x : NULL, sending ? NULL : x, false);
}

void rs_send(rs_tensor *x, rs_group *group, int peer)
{
    message(x, group, peer, true, NULL);
}

rs_work *rs_send_async(rs_tensor *x, rs_group *group, int peer)
{
    return message(x, group, peer, true, &(rs_work *){NULL});
}

void rs_recv(rs_tensor *x, rs_group *group, int peer)
{
    message(x, group, peer, false, NULL);
}

rs_work *rs_recv_async(rs_tensor *x, rs_group *group, int peer)
{
    return message(x, group, peer, false, &(rs_work *){NULL});
}
