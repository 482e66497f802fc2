#include "traffic.h"

#include <math.h>

#include "arithmetic.h"
#include "blocks.h"
#include "bus_state.h"
#include "communicator.h"
#include "world_state.h"

int64_t rsi_whole_bytes(const rsi_call *call)
{
    rsi_kind kind = call->is.kind;
    if (kind == RSI_GATHER || kind == RSI_SCATTER)
        return rsi_block_start(call, call->offsets, call->is.group->comm->size) *
               rs_dtype_size(call->is.dtype);
    return kind == RSI_ALL_TO_ALL ? call->in_bytes : rsi_max(call->in_bytes, call->out_bytes);
}

/* In a ring, a chain for broadcast and reduce, or else directly. For S whole bytes, the P members
 * together send 2S(P-1) in an all-reduce, which is a reduce-scatter and an all-gather; S(P-1)/P in
 * a gather or scatter; S in a send; and S(P-1) in the rest. */
double rsi_wire_bytes(const rsi_call *call)
{
    int size = call->is.group->comm->size, self = call->is.group->index, next = (self + 1) % size;
    int64_t width = rs_dtype_size(call->is.dtype) * call->rows;
    double whole = (double)rsi_whole_bytes(call);
    double own = (double)(rsi_block_size(call, call->offsets, self) * width);
    switch (call->is.kind) {
    case RSI_ALL_REDUCE: return 2 * whole * (size - 1) / size;
    case RSI_ALL_GATHER: return whole - (double)(rsi_block_size(call, call->offsets, next) * width);
    case RSI_REDUCE_SCATTER:
    case RSI_ALL_TO_ALL: return whole - own;
    case RSI_BROADCAST: return next == call->is.root ? 0 : whole;
    case RSI_REDUCE:
    case RSI_GATHER: return self == call->is.root ? 0 : own;
    case RSI_SCATTER: return self == call->is.root ? whole - own : 0;
    case RSI_SEND: return whole;
    default: return 0;
    }
}

void rsi_count_traffic(const rsi_call *call)
{
    rs_group *group = call->is.group;
    group->traffic[call->is.kind].calls++;
    group->traffic[call->is.kind].bytes += rsi_whole_bytes(call);
    group->traffic[call->is.kind].wire_bytes += rsi_wire_bytes(call);
}

void rsi_world_visit_traffic(const rs_world *world,
                             void (*visit)(void *arg, const rsi_traffic *traffic), void *arg)
{
    if (!world->bus)
        return;
    const rsi_comm *comm;
    SLIST_FOREACH (comm, &world->bus->comms, world_link) {
        for (const rs_group *group = comm->members; group < comm->members + comm->size; group++)
            for (int kind = 0; kind < RSI_KINDS; kind++)
                if (group->traffic[kind].calls)
                    visit(arg,
                          &(rsi_traffic){group->rank->index, comm->name, rsi_kinds[kind].name,
                                         group->traffic[kind].calls, group->traffic[kind].bytes,
                                         llround(group->traffic[kind].wire_bytes)});
    }
}
