/* The bus's entry points. Each fills one request, which is checked and issued by one path. */
#include <inttypes.h>

#include "arithmetic.h"
#include "blocks.h"
#include "bus_state.h"
#include "communicator.h"
#include "layer.h"
#include "world_state.h"

typedef struct {
    rsi_kind kind;
    const void *in;
    void *out;
    rs_dtype dtype;
    int64_t count;
    rs_op op;
    int root, tag;
    bool uneven;
    const int64_t *counts, *receive_counts;
    int64_t rows; /* of all_gather_v */
} request;

static rs_status refuse(const rsi_call *call, const char *reason)
{
    return rsi_fail(call->is.group->rank, RS_ERR_INVALID, "%s of group %s: %s",
                    rsi_kinds[call->is.kind].name, call->is.group->comm->name, reason);
}

static rs_status check_arguments(const rsi_call *call)
{
    const rsi_signature *is = &call->is;
    const rsi_kind_traits *kind = &rsi_kinds[is->kind];
    int size = is->group->comm->size;
    bool is_float = rs_dtype_is_float(is->dtype);

    if (rs_dtype_size(is->dtype) == 0)
        return refuse(call, rsi_format("%d is not a dtype", (int)is->dtype).text);
    if ((kind->rooted || kind->message) && (is->root < 0 || is->root >= size))
        return refuse(call, rsi_format("%s %d is not a position in a group of %d",
                                       kind->rooted ? "root" : "peer", is->root, size)
                                .text);
    if ((unsigned)is->op > RS_BXOR)
        return refuse(call, rsi_format("%d is not a reduce op", (int)is->op).text);
    if (is->op >= RS_BAND && is_float)
        return refuse(call, rsi_format("%s needs integers, not %s", rsi_op_name(is->op),
                                       rs_dtype_name(is->dtype))
                                .text);
    if (is->op == RS_AVG && !is_float && is->group->rank->world->order == RS_ORDER_GLOO)
        return refuse(call, "gloo has no avg of integers");
    return RS_OK;
}

static int64_t *offsets_from(const rsi_call *call, const int64_t *counts)
{
    int size = call->is.group->comm->size;
    if (!counts) {
        refuse(call, "the list of counts is NULL");
        return NULL;
    }
    int64_t *offsets = rs_alloc(call->is.group->rank, (size + 1) * (int64_t)sizeof *offsets);
    if (!offsets)
        return NULL;
    offsets[0] = 0;
    for (int i = 0; i < size; i++) {
        if (counts[i] < 0 || counts[i] > RSI_MAX_ELEMENTS - offsets[i]) {
            refuse(call, rsi_format("count %d is %" PRId64 ", which is negative or too large", i,
                                    counts[i])
                             .text);
            rs_free(offsets);
            return NULL;
        }
        offsets[i + 1] = offsets[i] + counts[i];
    }
    return offsets;
}

static rs_status set_counts(rsi_call *call, const request *asked)
{
    int size = call->is.group->comm->size;
    if (asked->uneven) {
        call->offsets = offsets_from(call, asked->counts);
        if (call->offsets && asked->kind == RSI_ALL_TO_ALL)
            call->receive_offsets = offsets_from(call, asked->receive_counts);
        if (rs_rank_status(call->is.group->rank) || !call->offsets)
            return rs_rank_status(call->is.group->rank);
        call->is.count = call->offsets[size];
    }
    if (rsi_product((int64_t[]){call->is.count, call->rows}, 2) < 0 ||
        rsi_product((int64_t[]){call->is.count, asked->uneven ? 1 : size}, 2) < 0)
        return refuse(call, rsi_format("the count %" PRId64 " is negative or too large",
                                       call->rows < 0 ? call->rows : call->is.count)
                                .text);
    return RS_OK;
}

/* Sets the size of each buffer on this member, and refuses any overlap but the in-place form. */
static rs_status set_buffers(rsi_call *call)
{
    int self = call->is.group->index, size = call->is.group->comm->size;
    bool root = self == call->is.root;
    int64_t width = rs_dtype_size(call->is.dtype);
    int64_t own = rsi_block_size(call, call->offsets, self) * width * call->rows;
    int64_t all = rsi_block_start(call, call->offsets, size) * width * call->rows;
    int64_t own_at = rsi_block_start(call, call->offsets, self) * width;
    int64_t in = own, out = own, in_place_at = 0; /* `out` minus `in` */

    switch (call->is.kind) {
    case RSI_BROADCAST: *(root ? &out : &in) = 0; break;
    case RSI_REDUCE: out = root ? own : 0; break;
    case RSI_ALL_GATHER: out = all, in_place_at = -own_at; break;
    case RSI_GATHER: out = root ? all : 0, in_place_at = -own_at; break;
    case RSI_SCATTER: in = root ? all : 0, in_place_at = own_at; break;
    case RSI_REDUCE_SCATTER: in = all, in_place_at = own_at; break;
    case RSI_ALL_TO_ALL:
        in = all, out = rsi_block_start(call, call->receive_offsets, size) * width;
        break;
    case RSI_SEND: out = 0; break;
    case RSI_RECV: in = 0; break;
    default: break;
    }
    call->in_bytes = in;
    call->out_bytes = out;

    if ((in && !call->in) || (out && !call->out))
        return refuse(call,
                      in && !call->in ? "the input buffer is NULL" : "the output buffer is NULL");
    int64_t distance = (int64_t)((uintptr_t)call->out - (uintptr_t)call->in);
    bool may_share = call->is.kind != RSI_ALL_TO_ALL && call->rows == 1 && distance == in_place_at;
    if (rsi_buffers_overlap(call) && !may_share)
        return refuse(call, "the input and output overlap, and not in an in-place form");
    return RS_OK;
}

static rs_status submit(rs_group *group, const request *asked, rs_work **work)
{
    if (work)
        *work = NULL;
    rs_status status = rs_rank_status(rs_group_owner(group));
    if (status)
        return status;
    rsi_call call = {
        .is = {group, asked->kind, asked->dtype, asked->op, asked->root, asked->tag, asked->count,
               .uneven = asked->uneven},
        .rows = asked->uneven && asked->kind == RSI_ALL_GATHER ? asked->rows : 1,
        .in = asked->in,
        .out = asked->out,
    };
    if (!check_arguments(&call) && !set_counts(&call, asked) && !set_buffers(&call))
        return rsi_issue(&call, work);
    rsi_free_call_buffers(&call);
    rsi_endpoint_of(group->rank)->next = (rsi_notes){0};
    return rs_rank_status(group->rank);
}

rs_status rs_bus_barrier(rs_group *group, rs_work **work)
{
    return submit(group, &(request){.kind = RSI_BARRIER}, work);
}

rs_status rs_bus_broadcast(rs_group *group, void *data, int64_t count, rs_dtype dtype, int root,
                           rs_work **work)
{
    return submit(group, &(request){RSI_BROADCAST, data, data, dtype, count, .root = root}, work);
}

rs_status rs_bus_reduce(rs_group *group, const void *in, void *out, int64_t count, rs_dtype dtype,
                        rs_op op, int root, rs_work **work)
{
    return submit(group, &(request){RSI_REDUCE, in, out, dtype, count, op, .root = root}, work);
}

rs_status rs_bus_all_reduce(rs_group *group, const void *in, void *out, int64_t count,
                            rs_dtype dtype, rs_op op, rs_work **work)
{
    return submit(group, &(request){RSI_ALL_REDUCE, in, out, dtype, count, .op = op}, work);
}

rs_status rs_bus_all_gather(rs_group *group, const void *in, void *out, int64_t count,
                            rs_dtype dtype, rs_work **work)
{
    return submit(group, &(request){RSI_ALL_GATHER, in, out, dtype, .count = count}, work);
}

rs_status rs_bus_all_gather_v(rs_group *group, const void *in, void *out, const int64_t *counts,
                              int64_t rows, rs_dtype dtype, rs_work **work)
{
    request asked = {RSI_ALL_GATHER,   in,          out, dtype, .uneven = true,
                     .counts = counts, .rows = rows};
    return submit(group, &asked, work);
}

rs_status rs_bus_gather(rs_group *group, const void *in, void *out, int64_t count, rs_dtype dtype,
                        int root, rs_work **work)
{
    return submit(group, &(request){RSI_GATHER, in, out, dtype, count, .root = root}, work);
}

rs_status rs_bus_gather_v(rs_group *group, const void *in, void *out, const int64_t *counts,
                          rs_dtype dtype, int root, rs_work **work)
{
    request asked = {RSI_GATHER, in, out, dtype, .root = root, .uneven = true, .counts = counts};
    return submit(group, &asked, work);
}

rs_status rs_bus_scatter(rs_group *group, const void *in, void *out, int64_t count, rs_dtype dtype,
                         int root, rs_work **work)
{
    return submit(group, &(request){RSI_SCATTER, in, out, dtype, count, .root = root}, work);
}

rs_status rs_bus_scatter_v(rs_group *group, const void *in, void *out, const int64_t *counts,
                           rs_dtype dtype, int root, rs_work **work)
{
    request asked = {RSI_SCATTER, in, out, dtype, .root = root, .uneven = true, .counts = counts};
    return submit(group, &asked, work);
}

rs_status rs_bus_reduce_scatter(rs_group *group, const void *in, void *out, int64_t count,
                                rs_dtype dtype, rs_op op, rs_work **work)
{
    return submit(group, &(request){RSI_REDUCE_SCATTER, in, out, dtype, count, .op = op}, work);
}

rs_status rs_bus_reduce_scatter_v(rs_group *group, const void *in, void *out, const int64_t *counts,
                                  rs_dtype dtype, rs_op op, rs_work **work)
{
    request asked = {RSI_REDUCE_SCATTER, in, out, dtype, .op = op, .uneven = true,
                     .counts = counts};
    return submit(group, &asked, work);
}

rs_status rs_bus_all_to_all(rs_group *group, const void *in, void *out, int64_t count,
                            rs_dtype dtype, rs_work **work)
{
    return submit(group, &(request){RSI_ALL_TO_ALL, in, out, dtype, .count = count}, work);
}

rs_status rs_bus_all_to_all_v(rs_group *group, const void *in, void *out,
                              const int64_t *send_counts, const int64_t *receive_counts,
                              rs_dtype dtype, rs_work **work)
{
    request asked = {RSI_ALL_TO_ALL,
                     in,
                     out,
                     dtype,
                     .uneven = true,
                     .counts = send_counts,
                     .receive_counts = receive_counts};
    return submit(group, &asked, work);
}

rs_status rs_bus_send(rs_group *group, const void *in, int64_t count, rs_dtype dtype, int peer,
                      int tag, rs_work **work)
{
    request asked = {RSI_SEND, in, NULL, dtype, count, .root = peer, .tag = tag};
    return submit(group, &asked, work);
}

rs_status rs_bus_recv(rs_group *group, void *out, int64_t count, rs_dtype dtype, int peer, int tag,
                      rs_work **work)
{
    request asked = {RSI_RECV, NULL, out, dtype, count, .root = peer, .tag = tag};
    return submit(group, &asked, work);
}
