/* Around each update of a parameter: recording it, and in a follower, following the leader's. */
#include <string.h>

#include "follow.h"
#include "map.h"
#include "scenario_rank.h"

static const void *itself(const void *handle)
{
    return handle;
}

static const rsi_record_source COPIES = {itself, rs_free};

static int64_t bytes_of(const rs_tensor *param, rs_dtype dtype)
{
    return param->numel * rs_dtype_size(dtype);
}

static char *copy_of(const rs_tensor *param, rsi_array array)
{
    char *copy = rs_alloc(param->rank, bytes_of(param, array.dtype));
    return copy ? memcpy(copy, array.data, (size_t)bytes_of(param, array.dtype)) : NULL;
}

static void swap(char *a, char *b, int64_t bytes)
{
    char spare[8192];
    for (int64_t at = 0; at < bytes; at += (int64_t)sizeof spare) {
        size_t length = (size_t)rsi_min(bytes - at, sizeof spare);
        memcpy(spare, a + at, length);
        memcpy(a + at, b + at, length);
        memcpy(b + at, spare, length);
    }
}

static rsi_record record_of(const rsi_update_in_hand *update, const rs_tensor *param,
                            rsi_record_kind kind, rs_dtype dtype)
{
    return (rsi_record){update->name, kind, RSI_AT_UPDATE, dtype, rsi_stated_region(param)};
}

static rsi_array before(const rs_tensor *param, rsi_array weights, const rs_tensor *own)
{
    rsi_array gradient = rsi_reading(own, "optim_step");
    rsi_scenario_rank *self = rsi_context_of(param->rank)->user;
    rsi_update_in_hand *update = &self->update;
    *update = (rsi_update_in_hand){.pushed = -1};
    if (self->run->hides_updates ||
        !rsi_distinct_name(self, param->name, RSI_UPDATE, update->name, sizeof update->name))
        return gradient;
    rsi_record record = record_of(update, param, RSI_GRADIENT, gradient.dtype);
    rsi_record_snapshot(self, &record, own);
    if (!self->run->leader.logs)
        return gradient;

    rs_dtype wide = rs_dtype_wide(weights.dtype); /* in which the update is computed */
    int64_t bytes = bytes_of(param, weights.dtype);
    update->gradient = rs_alloc(param->rank, bytes_of(param, wide));
    update->weights = rs_alloc(param->rank, 2 * bytes);
    if (!update->weights)
        return gradient;
    update->pushed =
        rsi_follow(self->run, update->name, &record.region, (rsi_array){update->gradient, wide},
                   (rsi_array){update->weights, weights.dtype});
    if (update->pushed < 0)
        return gradient;
    memcpy(update->weights + bytes, weights.data, (size_t)bytes);
    return (rsi_array){update->gradient, wide};
}

static bool after(const rs_tensor *param, rsi_array weights, const rs_tensor *holder)
{
    rsi_scenario_rank *self = rsi_context_of(param->rank)->user;
    const rsi_update_in_hand *update = &self->update;
    if (!*update->name)
        return false;
    rsi_record record = record_of(update, param, RSI_UPDATE, weights.dtype);
    char *copy = update->weights;
    if (update->pushed >= 0) {
        /* The follower goes on with the leader's weights, and its own take their place. */
        swap(copy, weights.data, bytes_of(param, weights.dtype));
        record.before = copy + bytes_of(param, weights.dtype);
        record.pushed = update->pushed;
    } else {
        rs_free(copy);
        copy = holder ? NULL : copy_of(param, weights);
    }
    if (copy)
        rsi_run_record(self->run, &record, &COPIES, copy);
    else if (holder)
        rsi_record_snapshot(self, &record, holder);
    rs_free(update->gradient);
    return update->pushed >= 0;
}

const rsi_update_watcher rsi_update_recorder = {before, after};
