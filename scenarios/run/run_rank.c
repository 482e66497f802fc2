/* What a front end's code calls on a rank. */
#include <string.h>

#include "config.h"
#include "driver.h"
#include "layer.h"

bool rsi_is_checked(const rsi_run_config *config, int64_t step)
{
    int64_t every = config->settings.check_every;
    return step == 0 || step == config->steps || (every && step % every == 0);
}

bool rsi_run_wants(const rsi_run_rank *rank, bool scalar)
{
    return scalar || rsi_is_checked(rank->config, rank->step);
}

void rsi_run_record(rsi_run_rank *rank, const rsi_record *record, const rsi_record_source *source,
                    void *handle)
{
    enum { LONGEST_NAME = 255 };
    size_t length = strlen(record->name);
    rank->has_updated |= record->kind == RSI_UPDATE;
    if ((length == 0 || length > LONGEST_NAME) && record->origin != RSI_AT_UPDATE)
        rsi_fail(rank->rank, RS_ERR_INVALID, "record: a name has 1 to %d bytes", LONGEST_NAME);
    if (rs_rank_status(rank->rank) || rank->step < rank->first_wanted)
        source->release(handle);
    else if (!rsi_log_add(rank->log, rank->step, record, source, handle))
        rs_rank_fail(rank->rank, RS_ERR_SYSTEM, "out of memory");
}

void rsi_run_next_step(rsi_run_rank *rank)
{
    if (rs_rank_status(rank->rank))
        return;
    int64_t finished = rank->step ? rank->step : rank->config->restored_steps;
    rank->step = finished + 1;
    rsi_rank_finish_step(rank->rank, finished);
}
