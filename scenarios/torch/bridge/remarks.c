#include "remarks.h"

#include <stdlib.h>
#include <string.h>

static int by_step_rank_and_class(const void *left, const void *right)
{
    const rsi_remark *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    return a->rank != b->rank ? a->rank - b->rank : strcmp(a->class, b->class);
}

void rsi_remarks_offer(rsi_remarks *remarks, const rsi_remark *remark)
{
    pthread_mutex_lock(&remarks->lock);
    int at = 0;
    while (at < remarks->count && strcmp(remarks->by_class[at].class, remark->class) != 0)
        at++;
    if (at == remarks->count && at < RSI_MOST_REMARKS)
        remarks->by_class[remarks->count++] = *remark;
    else if (at < remarks->count && by_step_rank_and_class(remark, &remarks->by_class[at]) < 0)
        remarks->by_class[at] = *remark;
    pthread_mutex_unlock(&remarks->lock);
}

void rsi_remarks_report(rsi_remarks *remarks, rsi_outcome *outcome)
{
    qsort(remarks->by_class, (size_t)remarks->count, sizeof(rsi_remark), by_step_rank_and_class);
    for (const rsi_remark *r = remarks->by_class; r < remarks->by_class + remarks->count; r++)
        rsi_outcome_add(outcome, &(rsi_finding){.class = r->class,
                                                .message = r->message,
                                                .variant = remarks->variant,
                                                .step = r->step > 0 ? r->step : -1,
                                                .severity = r->severity});
}
