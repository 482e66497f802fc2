/* The rows of the `checks` view. */
#ifndef RSI_CHECK_ROWS_H
#define RSI_CHECK_ROWS_H

#include "database.h"
#include "outcome.h"

/* Inside the run's last transaction. */
void rsi_insert_checks(rsi_db *db, int64_t run, const rsi_outcome *outcome);

#endif
