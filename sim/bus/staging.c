/* An async call works on copies. Its caller's output is spoiled until the wait and both buffers are
 * checksummed, so that a missing or late wait fails every time and not now and then. A write
 * that leaves the same bytes is missed, and so is a read of an integer output. */
#include "staging.h"

#include <string.h>
#include <xxhash.h>

#include "arithmetic.h"
#include "blocks.h"
#include "layer.h"

static uint64_t checksum(const void *data, int64_t bytes)
{
    return bytes ? XXH3_64bits(data, (size_t)bytes) : 0;
}

rs_status rsi_stage(rsi_call *call)
{
    rs_rank *rank = rs_group_owner(call->is.group);
    bool reduces = rsi_kinds[call->is.kind].reduces;
    bool in_place = reduces && call->in_bytes == call->out_bytes;
    int64_t target_at = in_place ? 0 : rsi_round_up(call->in_bytes, 64);
    char *staging = rs_alloc(rank, target_at + call->out_bytes);
    if (!staging)
        return rs_rank_status(rank);
    call->staging = staging;
    call->source = staging;
    call->target = staging + target_at;

    if (call->in_bytes)
        memcpy(staging, call->in, (size_t)call->in_bytes);
    /* All ones is a NaN in every float type. */
    if (call->out_bytes && rs_dtype_is_float(call->is.dtype))
        memset(call->out, 0xFF, (size_t)call->out_bytes);
    /* Only a reduction changes its input, so an in-place gather may still read its own block. */
    if (!reduces && rsi_buffers_overlap(call))
        memcpy((char *)call->in, staging, (size_t)call->in_bytes);

    call->in_hash = checksum(call->in, call->in_bytes);
    call->out_hash =
        call->in == call->out && in_place ? call->in_hash : checksum(call->out, call->out_bytes);
    return RS_OK;
}

rs_status rsi_deliver(rsi_call *call)
{
    bool same = call->in == call->out && call->in_bytes == call->out_bytes;
    const char *written = NULL;
    if (checksum(call->out, call->out_bytes) != call->out_hash)
        written = same ? "buffer" : "output";
    else if (!same && checksum(call->in, call->in_bytes) != call->in_hash)
        written = "input";
    if (written)
        return rsi_fail(rs_group_owner(call->is.group), RS_ERR_RACE,
                        "write before wait: the %s of %s changed while the call was in flight",
                        written, rsi_placed_call_text(&call->is, true).text);
    if (call->out_bytes)
        memcpy(call->out, call->target, (size_t)call->out_bytes);
    return RS_OK;
}
