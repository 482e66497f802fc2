/* Findings that a script's ranks make about themselves, and go on. Of each class the earliest is
 * kept, and of those the lowest rank's, so the schedule does not choose. */
#ifndef RSI_REMARKS_H
#define RSI_REMARKS_H

#include <pthread.h>

#include "outcome.h"

enum { RSI_MOST_REMARKS = 32 };

typedef struct {
    char class[32], message[1024];
    rsi_severity severity;
    int64_t step;
    int rank;
} rsi_remark;

typedef struct {
    pthread_mutex_t lock;
    const char *variant;
    int count;
    rsi_remark by_class[RSI_MOST_REMARKS];
} rsi_remarks;

void rsi_remarks_offer(rsi_remarks *remarks, const rsi_remark *remark);

/* They must outlive the outcome. */
void rsi_remarks_report(rsi_remarks *remarks, rsi_outcome *outcome);

#endif
