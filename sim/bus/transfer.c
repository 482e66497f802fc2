/* Moving the data of a complete match. The last member to arrive does it, once for all, in
 * slices that stay in cache while they are copied to every member. */
#include "transfer.h"

#include <string.h>

#include "arithmetic.h"
#include "blocks.h"
#include "communicator.h"
#include "platform.h"
#include "reduce.h"

enum { SLICE_BYTES = 256 << 10, BEYOND_CACHE_BYTES = 64 << 20 };

static void copy(char *to, int64_t to_at, const char *from, int64_t from_at, int64_t bytes)
{
    if (bytes > 0 && to + to_at != from + from_at)
        memcpy(to + to_at, from + from_at, (size_t)bytes);
}

/* Copies one slice of `from` to every member that has an output. */
static void copy_to_all(const rsi_match *match, const char *from, int64_t slice)
{
    int64_t at = slice * SLICE_BYTES;
    for (int i = 0; i < match->size; i++) {
        const rsi_call *call = &match->calls[i];
        copy(call->target, at, from, at, rsi_min(SLICE_BYTES, call->out_bytes - at));
    }
}

/* The root; the sender of a message; the first member of anything else. */
static const rsi_call *root_call(const rsi_match *match)
{
    const rsi_signature *is = &match->calls[0].is;
    return &match->calls[rsi_kinds[is->kind].rooted ? is->root : 0];
}

static void broadcast_slice(void *arg, int64_t slice, void *scratch)
{
    copy_to_all(arg, root_call(arg)->source, slice);
}

/* Writes a stretch of the result into every member's output. */
static void stream_to_all(const rsi_match *match, int64_t at, const char *from, int64_t bytes)
{
    for (const rsi_call *call = match->calls; call < match->calls + match->size; call++)
        if (call->target + at != from)
            rsi_copy_past_cache(call->target + at, from, (size_t)bytes);
}

static void gather_slice(void *arg, int64_t slice, void *scratch)
{
    const rsi_match *match = arg;
    const rsi_call *root = root_call(match);
    int64_t width = rs_dtype_size(root->is.dtype);
    int64_t row_length = rsi_block_start(root, root->offsets, match->size);
    int64_t end = rsi_min((slice + 1) * SLICE_BYTES, root->out_bytes) / width;
    bool streams = root->is.kind == RSI_ALL_GATHER &&
                   root->out_bytes > BEYOND_CACHE_BYTES / match->size &&
                   row_length * width >= (int64_t)SLICE_BYTES * match->size;

    for (int64_t at = slice * SLICE_BYTES / width, count; at < end; at += count) {
        int64_t row = at / row_length, column = at % row_length;
        int block = rsi_block_of(root, column);
        int64_t size = rsi_block_size(root, root->offsets, block);
        int64_t within = column - rsi_block_start(root, root->offsets, block);
        count = rsi_min(size - within, end - at);
        const char *from = match->calls[block].source + (row * size + within) * width;
        if (streams)
            stream_to_all(match, at * width, from, count * width);
        else
            copy(root->target, at * width, from, 0, count * width);
    }
    if (!streams)
        copy_to_all(match, root->target, slice);
}

static void scatter_to(void *arg, int64_t member, void *scratch)
{
    const rsi_match *match = arg;
    const rsi_call *root = root_call(match), *call = &match->calls[member];
    int64_t at = rsi_block_start(root, root->offsets, (int)member) * rs_dtype_size(root->is.dtype);
    copy(call->target, 0, root->source, at, call->out_bytes);
}

static void exchange_to(void *arg, int64_t member, void *scratch)
{
    const rsi_match *match = arg;
    const rsi_call *to = &match->calls[member];
    int64_t width = rs_dtype_size(to->is.dtype);
    for (int i = 0; i < match->size; i++) {
        const rsi_call *from = &match->calls[i];
        copy(to->target, rsi_block_start(to, to->receive_offsets, i) * width, from->source,
             rsi_block_start(from, from->offsets, (int)member) * width,
             rsi_block_size(to, to->receive_offsets, i) * width);
    }
}

/* Waking a helper costs more than small copies do. */
static void for_each_member(rs_rank *rank, rsi_match *match, void (*task)(void *, int64_t, void *))
{
    if (root_call(match)->in_bytes > SLICE_BYTES)
        rs_parallel_for(rank, match->size, 0, task, match);
    else
        for (int i = 0; i < match->size; i++)
            task(match, i, NULL);
}

void rsi_transfer(rs_rank *rank, rsi_match *match)
{
    const rsi_call *root = root_call(match);
    switch (root->is.kind) {
    case RSI_BROADCAST:
    case RSI_SEND:
        rs_parallel_for(rank, rsi_ceil_div(root->in_bytes, SLICE_BYTES), 0, broadcast_slice, match);
        break;
    case RSI_ALL_GATHER:
    case RSI_GATHER:
        rs_parallel_for(rank, rsi_ceil_div(root->out_bytes, SLICE_BYTES), 0, gather_slice, match);
        break;
    case RSI_SCATTER: for_each_member(rank, match, scatter_to); break;
    case RSI_ALL_TO_ALL: for_each_member(rank, match, exchange_to); break;
    case RSI_REDUCE:
    case RSI_ALL_REDUCE:
    case RSI_REDUCE_SCATTER: rsi_reduce(rank, match); break;
    case RSI_SPLIT: rsi_split_transfer(rank, match); break;
    default: break;
    }
}
