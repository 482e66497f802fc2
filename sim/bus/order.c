/* gloo's order agrees with real gloo bit for bit on f32 and bf16 all-reduce sums. The ring and the
 * tree are models of NCCL that were not compared with hardware. NCCL has no single bit pattern,
 * since its rings, channels and protocol depend on the machine; the models have one channel. */
#include "order.h"

#include "arithmetic.h"
#include "blocks.h"

enum { MIB = 1 << 20 };

/* gloo walks down the ring and ends at the chunk's own rank. Chunks are whole segments of at most
 * 1 MiB, at least two of them; reduce and all-reduce size them differently. A reduce-scatter is an
 * all-reduce inside, as in its flat-tensor form. */
static rsi_route gloo_route(const rsi_call *call, int size, int64_t total, int64_t element)
{
    int64_t width = rs_dtype_size(call->is.dtype), chunk;
    if (call->is.kind == RSI_REDUCE) {
        int64_t segment = rsi_min(rsi_ceil_div(total, 2 * (int64_t)size), MIB / width);
        chunk = segment * rsi_max(2, rsi_ceil_div(rsi_ceil_div(total, segment), size));
    } else {
        int64_t segments = rsi_max(2, rsi_ceil_div(rsi_ceil_div(total * width, MIB), size));
        chunk = segments * rsi_ceil_div(total, segments * size);
    }
    int owner = (int)(element / chunk);
    return (rsi_route){(owner + 1) * chunk, 0, (owner + size - 1) % size, -1};
}

/* NCCL walks up the ring and ends at the chunk's owner. All-reduce works in rounds of one 2 MiB
 * chunk a rank, and shares out the last round in multiples of 16 bytes. */
static rsi_route ring_route(const rsi_call *call, int size, int64_t total, int64_t element)
{
    int owner = call->is.root;
    int64_t end = total;
    if (call->is.kind == RSI_REDUCE_SCATTER) {
        owner = rsi_block_of(call, element);
        end = rsi_block_start(call, call->offsets, owner + 1);
    } else if (call->is.kind == RSI_ALL_REDUCE) {
        int64_t width = rs_dtype_size(call->is.dtype), chunk = 2 * (int64_t)MIB / width;
        int64_t round_start = element - element % (chunk * size);
        if (total - round_start < chunk * size)
            chunk = rsi_round_up(rsi_ceil_div(total - round_start, size), 16 / width);
        owner = (int)((element - round_start) / chunk);
        end = round_start + (owner + 1) * chunk;
    }
    return (rsi_route){end, 0, (owner + 1) % size, 1};
}

rsi_route rsi_route_of(const rsi_call *call, rs_order order, int64_t element)
{
    int size = rs_group_size(call->is.group);
    int64_t total = call->in_bytes / rs_dtype_size(call->is.dtype), half = rsi_ceil_div(total, 2);
    if (order == RS_ORDER_RANK)
        return (rsi_route){total, 0, 0, 1};
    if (order == RS_ORDER_GLOO)
        return gloo_route(call, size, total, element);
    if (order == RS_ORDER_TREE && call->is.kind == RSI_ALL_REDUCE)
        return element < half ? (rsi_route){half, .tree = 1} : (rsi_route){total, .tree = 2};
    return ring_route(call, size, total, element);
}

/* NCCL's tree between machines, with every rank as a machine: a node's lowest set bit is its
 * height, and its children lie half that far away, or nearer where the tree is cut off. */
int rsi_tree_children(int node, int size, int children[2])
{
    int reach = node ? (node & -node) / 2 : RS_MAX_RANKS, count = 0;
    if (node && reach)
        children[count++] = node - reach;
    while (reach && node + reach >= size)
        reach /= 2;
    if (reach)
        children[count++] = node + reach;
    return count;
}

int rsi_tree_member(int tree, int node, int size)
{
    if (tree == 1)
        return node;
    return size % 2 ? (node + 1) % size : size - 1 - node;
}
