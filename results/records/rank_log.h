/* A rank's records, from when it makes them until they have been judged. A log may be emptied after
 * every step, or hold a whole finished run. */
#ifndef RSI_RANK_LOG_H
#define RSI_RANK_LOG_H

#include <sys/queue.h>

#include "record.h"

/* How a record's bytes are reached when it is judged, and let go of afterwards. */
typedef struct {
    const void *(*data)(const void *handle);
    void (*release)(void *handle);
} rsi_record_source;

/* One thread at a time may use it. */
typedef struct {
    int variant, rank;
    int64_t made;
    STAILQ_HEAD(, rsi_log_entry) entries;
} rsi_rank_log;

void rsi_log_begin(rsi_rank_log *log, int variant, int rank);

/* Copies the record and its name, and takes `handle` over. A step may not be earlier than the last
 * one. False when out of memory. */
bool rsi_log_add(rsi_rank_log *log, int64_t step, const rsi_record *record,
                 const rsi_record_source *source, void *handle);

void rsi_log_clear(rsi_rank_log *log);

/* All ranks' records of one step. Begin with zeros. */
typedef struct {
    const rsi_record **at;
    int64_t count, capacity;
} rsi_step_records;

/* Releases its records, and takes those of `step` out of the logs. False when out of memory. */
bool rsi_take_step(rsi_step_records *records, rsi_rank_log *logs, int log_count, int64_t step);

/* Lists the records of `step` that were made at updates, and leaves them in the logs. The caller
 * frees `at`, and must not clear the list. False when out of memory. */
bool rsi_peek_at_updates(rsi_step_records *list, rsi_rank_log *logs, int log_count, int64_t step);

/* Releases the records, and leaves it as new. */
void rsi_step_records_clear(rsi_step_records *records);

#endif
