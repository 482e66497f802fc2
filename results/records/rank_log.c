#include "rank_log.h"

#include <stdlib.h>
#include <string.h>

typedef struct rsi_log_entry {
    rsi_record record; /* first, so that a record leads back to its entry */
    int64_t step;
    const rsi_record_source *source;
    void *handle;
    STAILQ_ENTRY(rsi_log_entry) link;
    char name[];
} log_entry;

void rsi_log_begin(rsi_rank_log *log, int variant, int rank)
{
    *log = (rsi_rank_log){.variant = variant, .rank = rank};
    STAILQ_INIT(&log->entries);
}

bool rsi_log_add(rsi_rank_log *log, int64_t step, const rsi_record *record,
                 const rsi_record_source *source, void *handle)
{
    size_t name_size = strlen(record->name) + 1;
    log_entry *entry = malloc(sizeof *entry + name_size);
    if (!entry) {
        source->release(handle);
        return false;
    }
    *entry = (log_entry){.record = *record, .step = step, .source = source, .handle = handle};
    entry->record.name = memcpy(entry->name, record->name, name_size);
    entry->record.variant = log->variant;
    entry->record.rank = log->rank;
    entry->record.order = log->made++;
    STAILQ_INSERT_TAIL(&log->entries, entry, link);
    return true;
}

static void release(log_entry *entry)
{
    entry->source->release(entry->handle);
    free(entry);
}

void rsi_log_clear(rsi_rank_log *log)
{
    for (log_entry *entry = STAILQ_FIRST(&log->entries), *next; entry; entry = next) {
        next = STAILQ_NEXT(entry, link);
        release(entry);
    }
    STAILQ_INIT(&log->entries);
}

static bool make_room(rsi_step_records *records)
{
    if (records->count < records->capacity)
        return true;
    int64_t capacity = 2 * records->capacity + 64;
    const rsi_record **grown = realloc(records->at, (size_t)capacity * sizeof(const rsi_record *));
    if (grown)
        *records = (rsi_step_records){grown, records->count, capacity};
    return grown != NULL;
}

bool rsi_take_step(rsi_step_records *records, rsi_rank_log *logs, int log_count, int64_t step)
{
    rsi_step_records_clear(records);
    for (rsi_rank_log *log = logs; log < logs + log_count; log++) {
        for (log_entry *entry; (entry = STAILQ_FIRST(&log->entries)) && entry->step == step;) {
            if (!make_room(records))
                return false;
            STAILQ_REMOVE_HEAD(&log->entries, link);
            entry->record.data = entry->source->data(entry->handle);
            records->at[records->count++] = &entry->record;
        }
    }
    return true;
}

bool rsi_peek_at_updates(rsi_step_records *list, rsi_rank_log *logs, int log_count, int64_t step)
{
    list->count = 0;
    for (rsi_rank_log *log = logs; log < logs + log_count; log++) {
        log_entry *entry = STAILQ_FIRST(&log->entries);
        for (; entry && entry->step <= step; entry = STAILQ_NEXT(entry, link)) {
            if (entry->step < step || entry->record.origin != RSI_AT_UPDATE)
                continue;
            if (!make_room(list))
                return false;
            entry->record.data = entry->source->data(entry->handle);
            list->at[list->count++] = &entry->record;
        }
    }
    return true;
}

void rsi_step_records_clear(rsi_step_records *records)
{
    for (int64_t i = 0; i < records->count; i++)
        release((log_entry *)records->at[i]);
    free(records->at);
    *records = (rsi_step_records){0};
}
