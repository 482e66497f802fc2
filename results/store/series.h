/* A run's series: the values of a name in a variant, or its errors against another variant. Their
 * rows wait in memory until the writer's next transaction. */
#ifndef RSI_SERIES_H
#define RSI_SERIES_H

#include "comparison.h"
#include "database.h"

typedef struct rsi_series_set rsi_series_set;

/* Problems, here and below, are the database's. */
rsi_series_set *rsi_series_new(rsi_db *db);
void rsi_series_free(rsi_series_set *set);

/* Adds a row for each stored variant and pair. */
void rsi_series_add(rsi_series_set *set, const rsi_comparison *comparison);

void rsi_series_set_mean_bound(rsi_series_set *set, const char *name, int pair, double bound);

/* Whether enough rows wait to be worth a transaction. */
bool rsi_series_is_full(const rsi_series_set *set);

/* Inserts what waits, inside the caller's transaction. */
void rsi_series_insert(rsi_series_set *set, int64_t run);

#endif
