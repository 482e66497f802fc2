#include "blocks.h"

bool rsi_buffers_overlap(const rsi_call *call)
{
    int64_t distance = (int64_t)((uintptr_t)call->out - (uintptr_t)call->in);
    return call->in_bytes && call->out_bytes && distance < call->in_bytes &&
           -distance < call->out_bytes;
}

int rsi_block_of(const rsi_call *call, int64_t element)
{
    if (!call->offsets)
        return (int)(element / call->is.count);
    int low = 0, high = rs_group_size(call->is.group) - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (call->offsets[middle + 1] <= element)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
