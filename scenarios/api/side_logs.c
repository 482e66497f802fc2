#include "side_logs.h"

#include <stdlib.h>
#include <string.h>

#include "tensor.h"

bool rsi_side_logs_begin(rsi_side_logs *logs, const rsi_run_plan *plan)
{
    size_t ranks = 0;
    for (int v = 0; v < plan->variant_count; v++)
        ranks += (size_t)plan->variants[v].ranks;
    *logs = (rsi_side_logs){.all = calloc(ranks + 1, sizeof *logs->all)};
    for (int v = 0; logs->all && v < plan->variant_count; v++) {
        logs->of[v] = &logs->all[logs->count];
        for (int i = 0; i < plan->variants[v].ranks; i++)
            rsi_log_begin(&logs->all[logs->count++], v, i);
    }
    return logs->all != NULL;
}

void rsi_side_logs_free(rsi_side_logs *logs)
{
    for (int i = 0; i < logs->count; i++)
        rsi_log_clear(&logs->all[i]);
    free(logs->all);
}

static const void *itself(const void *handle)
{
    return handle;
}

/* Not from the worlds' pool, which these logs outlive. */
static const rsi_record_source COPIES = {itself, free};

void rsi_side_log_add(const rsi_side_logs *logs, const rsi_run_rank *rank, const char *name,
                      rsi_origin origin, const rs_tensor *x)
{
    const void *data = rsi_read(x, name);
    if (!data)
        return;
    if (x->placement.gap.length) {
        for (int which = 0; which < 2; which++)
            rsi_side_log_add(logs, rank, name, origin, rsi_box_of(x, which));
        return;
    }
    void *copy = rsi_calloc(x->rank, 1, (size_t)rsi_bytes_of(x));
    if (!copy)
        return;
    memcpy(copy, data, (size_t)rsi_bytes_of(x));
    rsi_record record = {name, RSI_OTHER, origin, x->dtype, x->placement.region};
    if (!rsi_log_add(logs->of[rank->variant] + rs_rank_index(x->rank), rank->step, &record, &COPIES,
                     copy))
        rs_rank_fail(x->rank, RS_ERR_SYSTEM, "out of memory");
}
