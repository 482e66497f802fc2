/* Moving the data of a complete meeting. The last member to arrive does it, once for all, in
 * pieces that stay in cache while they are copied to every member. */
#include <string.h>

#include "internal.h"

enum { PIECE_BYTES = 256 << 10 };

int rsi_block_of(const rsi_call *call, int64_t element)
{
    if (!call->offsets)
        return (int)(element / call->is.count);
    int low = 0, high = call->meeting->size - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (call->offsets[middle + 1] <= element)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void copy(char *to, int64_t to_at, const char *from, int64_t from_at, int64_t bytes)
{
    if (bytes > 0 && to + to_at != from + from_at)
        memcpy(to + to_at, from + from_at, (size_t)bytes);
}

/* Copies one piece of `from` to every member that has an output. */
static void spread(const rsi_meeting *meeting, const char *from, int64_t piece)
{
    int64_t at = piece * PIECE_BYTES;
    for (int i = 0; i < meeting->size; i++) {
        const rsi_call *call = &meeting->calls[i];
        copy(call->target, at, from, at, rsi_min(PIECE_BYTES, call->out_bytes - at));
    }
}

/* The root; the sender of a message; the first member of anything else. */
static const rsi_call *leader(const rsi_meeting *meeting)
{
    const rsi_signature *is = &meeting->calls[0].is;
    return &meeting->calls[rsi_kinds[is->kind].rooted ? is->root : 0];
}

static void broadcast_piece(void *arg, int64_t piece, void *scratch)
{
    spread(arg, leader(arg)->source, piece);
}

static void gather_piece(void *arg, int64_t piece, void *scratch)
{
    const rsi_meeting *meeting = arg;
    const rsi_call *lead = leader(meeting);
    int64_t width = rs_dtype_size(lead->is.dtype);
    int64_t row_length = rsi_block_start(lead, lead->offsets, meeting->size);
    int64_t end = rsi_min((piece + 1) * PIECE_BYTES, lead->out_bytes) / width;

    for (int64_t at = piece * PIECE_BYTES / width, count; at < end; at += count) {
        int64_t row = at / row_length, column = at % row_length;
        int block = rsi_block_of(lead, column);
        int64_t size = rsi_block_size(lead, lead->offsets, block);
        int64_t within = column - rsi_block_start(lead, lead->offsets, block);
        count = rsi_min(size - within, end - at);
        copy(lead->target, at * width, meeting->calls[block].source, (row * size + within) * width,
             count * width);
    }
    spread(meeting, lead->target, piece);
}

static void scatter_to(void *arg, int64_t member, void *scratch)
{
    const rsi_meeting *meeting = arg;
    const rsi_call *root = leader(meeting), *call = &meeting->calls[member];
    int64_t at = rsi_block_start(root, root->offsets, (int)member) * rs_dtype_size(root->is.dtype);
    copy(call->target, 0, root->source, at, call->out_bytes);
}

static void exchange_to(void *arg, int64_t member, void *scratch)
{
    const rsi_meeting *meeting = arg;
    const rsi_call *to = &meeting->calls[member];
    int64_t width = rs_dtype_size(to->is.dtype);
    for (int i = 0; i < meeting->size; i++) {
        const rsi_call *from = &meeting->calls[i];
        copy(to->target, rsi_block_start(to, to->receive_offsets, i) * width, from->source,
             rsi_block_start(from, from->offsets, (int)member) * width,
             rsi_block_size(to, to->receive_offsets, i) * width);
    }
}

/* Waking a helper costs more than small copies do. */
static void for_each_member(rs_rank *rank, rsi_meeting *meeting,
                            void (*task)(void *, int64_t, void *))
{
    if (leader(meeting)->in_bytes > PIECE_BYTES)
        rs_parallel_for(rank, meeting->size, 0, task, meeting);
    else
        for (int i = 0; i < meeting->size; i++)
            task(meeting, i, NULL);
}

void rsi_transfer(rs_rank *rank, rsi_meeting *meeting)
{
    const rsi_call *lead = leader(meeting);
    switch (lead->is.kind) {
    case RSI_BROADCAST:
    case RSI_SEND:
        rs_parallel_for(rank, rsi_ceil_div(lead->in_bytes, PIECE_BYTES), 0, broadcast_piece,
                        meeting);
        break;
    case RSI_ALL_GATHER:
    case RSI_GATHER:
        rs_parallel_for(rank, rsi_ceil_div(lead->out_bytes, PIECE_BYTES), 0, gather_piece, meeting);
        break;
    case RSI_SCATTER: for_each_member(rank, meeting, scatter_to); break;
    case RSI_ALL_TO_ALL: for_each_member(rank, meeting, exchange_to); break;
    case RSI_REDUCE:
    case RSI_ALL_REDUCE:
    case RSI_REDUCE_SCATTER: rsi_reduce(rank, meeting); break;
    case RSI_SPLIT: rsi_split_transfer(rank, meeting); break;
    default: break;
    }
}
