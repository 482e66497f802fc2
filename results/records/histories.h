/* What is remembered of each name from step to step. Each owner has its own table, and its own
 * struct for a history. */
#ifndef RSI_HISTORIES_H
#define RSI_HISTORIES_H

#include <stddef.h>

/* Begin with `bytes` set, and the rest zero. */
typedef struct {
    size_t bytes; /* of one history */
    void *tree;
    struct rsi_history_entry *first, *last;
} rsi_histories;

/* NULL if the name has none. */
void *rsi_history_find(const rsi_histories *table, const char *name);

/* A new one is all zeros. NULL when out of memory. */
void *rsi_history_of(rsi_histories *table, const char *name);

/* In the order in which they were made: the first if `history` is NULL, and NULL after the last. */
void *rsi_history_next(const rsi_histories *table, const void *history);

const char *rsi_history_name(const void *history);

void rsi_histories_clear(rsi_histories *table);

#endif
