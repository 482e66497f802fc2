/* Around each update of a parameter: recording it, and in a follower, following the leader's. */
#include <string.h>

#include "follow.h"
#include "scenario_rank.h"
#include "tensor.h"

static const void *itself(const void *handle)
{
    return handle;
}

static const rsi_record_source COPIES = {itself, rs_free};

/* The array's bytes, with room for `copies` of them. */
static char *copy_of(const rs_tensor *param, rsi_array array, int copies)
{
    int64_t bytes = param->numel * rs_dtype_size(array.dtype);
    char *copy = rs_alloc(param->rank, copies * bytes);
    return copy ? memcpy(copy, array.data, (size_t)bytes) : NULL;
}

static rsi_record record_of(const rsi_update_in_hand *update, const rs_tensor *param,
                            rsi_record_kind kind, rs_dtype dtype)
{
    return (rsi_record){update->name, kind, RSI_AT_UPDATE, dtype, rsi_stated_region(param)};
}

static rsi_array before(const rs_tensor *param, rsi_array weights, rsi_array gradient)
{
    rsi_scenario_rank *self = rsi_context_of(param->rank)->user;
    rsi_update_in_hand *update = &self->update;
    *update = (rsi_update_in_hand){.pushed = -1};
    if (self->run->hides_updates ||
        !rsi_distinct_name(self, param->name, RSI_UPDATE, update->name, sizeof update->name))
        return gradient;
    rsi_record record = record_of(update, param, RSI_GRADIENT, gradient.dtype);
    char *copy = copy_of(param, gradient, 1);
    if (copy)
        rsi_run_record(self->run, &record, &COPIES, copy);
    if (!self->run->leader.logs)
        return gradient;

    update->leaders = rs_alloc(param->rank, 2 * param->numel * (int64_t)sizeof(double));
    if (update->leaders)
        update->pushed = rsi_follow(self->run, update->name, &record.region, update->leaders,
                                    update->leaders + param->numel);
    if (update->pushed < 0)
        return gradient;
    update->before = copy_of(param, weights, 2);
    return (rsi_array){update->leaders, RS_F64};
}

static bool after(const rs_tensor *param, rsi_array weights)
{
    rsi_scenario_rank *self = rsi_context_of(param->rank)->user;
    const rsi_update_in_hand *update = &self->update;
    if (!*update->name)
        return false;
    rsi_record record = record_of(update, param, RSI_UPDATE, weights.dtype);
    size_t bytes = (size_t)(param->numel * rs_dtype_size(weights.dtype));
    char *copy = update->before ? update->before : copy_of(param, weights, 1);
    if (update->before) {
        /* One block holds the new weights and then the old, and is freed as one. */
        record.before = memcpy(copy + bytes, copy, bytes);
        record.pushed = update->pushed;
        memcpy(copy, weights.data, bytes);
        rs_convert(weights.data, weights.dtype, update->leaders + param->numel, RS_F64,
                   param->numel);
    }
    if (copy)
        rsi_run_record(self->run, &record, &COPIES, copy);
    rs_free(update->leaders);
    return record.before != NULL;
}

const rsi_update_watcher rsi_update_recorder = {before, after};
