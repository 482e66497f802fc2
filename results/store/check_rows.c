#include "check_rows.h"

#include <math.h>

static const char INSERT[] = "INSERT INTO stored_check VALUES (?, ?, ?, ?, ?, ?, nullif(?, -1),"
                             " nullif(?, -1), nullif(?, -1), ?, ?, ?)";

/* The row of assertions is there even for none, so that a run without rows is one of format 1. */
void rsi_insert_checks(rsi_db *db, int64_t run, const rsi_outcome *outcome)
{
    const int64_t none = -1;
    int64_t position = 0;
    sqlite3_stmt *insert = rsi_db_query(db, INSERT, "");
    for (const rsi_name_checks *of = NULL; (of = rsi_history_next(&outcome->checks.names, of));) {
        for (rsi_coverage coverage = RSI_COMPARED; coverage > RSI_UNCOUNTED; coverage--) {
            const rsi_step_count *count = &of->by_coverage[coverage];
            rsi_check worst = coverage == RSI_COMPARED ? of->worst : (rsi_check){0};
            if (count->times)
                rsi_db_rerun(db, insert, "iisssiiiiddi", run, ++position, rsi_history_name(of),
                             rsi_kind_name(of->kind), rsi_coverage_name(coverage), count->times,
                             count->first_step, count->last_step,
                             worst.bounded || worst.failed ? of->worst_step : none,
                             worst.bounded ? worst.error : NAN, worst.bounded ? worst.share : NAN,
                             (int64_t)worst.failed);
        }
    }
    rsi_db_rerun(db, insert, "iisssiiiiddi", run, ++position, NULL, "assertion", NULL,
                 outcome->assertions, none, none, none, NAN, NAN, (int64_t)0);
    sqlite3_finalize(insert);
}
