#include "histories.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* The history follows it, and then the name. */
typedef struct rsi_history_entry {
    _Alignas(max_align_t) const char *name;
    struct rsi_history_entry *next;
} entry;

static int by_name(const void *left, const void *right)
{
    return strcmp(((const entry *)left)->name, ((const entry *)right)->name);
}

void *rsi_history_find(const rsi_histories *table, const char *name)
{
    entry **known = tfind(&(entry){.name = name}, &table->tree, by_name);
    return known ? *known + 1 : NULL;
}

void *rsi_history_of(rsi_histories *table, const char *name)
{
    void *known = rsi_history_find(table, name);
    if (known)
        return known;
    size_t name_size = strlen(name) + 1;
    entry *added = calloc(1, sizeof *added + table->bytes + name_size);
    if (!added)
        return NULL;
    added->name = memcpy((char *)(added + 1) + table->bytes, name, name_size);
    if (!tsearch(added, &table->tree, by_name)) {
        free(added);
        return NULL;
    }
    *(table->last ? &table->last->next : &table->first) = added;
    table->last = added;
    return added + 1;
}

void *rsi_history_next(const rsi_histories *table, const void *history)
{
    entry *next = history ? ((const entry *)history - 1)->next : table->first;
    return next ? next + 1 : NULL;
}

const char *rsi_history_name(const void *history)
{
    return ((const entry *)history - 1)->name;
}

void rsi_histories_clear(rsi_histories *table)
{
    for (entry *old = table->first, *next; old; old = next) {
        next = old->next;
        tdelete(old, &table->tree, by_name);
        free(old);
    }
    *table = (rsi_histories){.bytes = table->bytes};
}
