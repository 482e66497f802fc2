/* Makes one call fail. The linker's --wrap sends the product's calls here, so it needs no hook. */
#ifndef TEST_INJECT_H
#define TEST_INJECT_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    ALLOCATION, /* of ours or Jansson's */
    EXHAUSTION, /* such an allocation and all later ones, SQLite's too */
    SQLITE_ALLOCATION,
    THREAD,
    COLLECTIVE, /* or a message, on one rank */
    FAULT_KINDS
} fault_kind;

typedef struct {
    fault_kind kind;
    int64_t call; /* from 1; 0 fails none */
} fault;

/* Once, before any use of SQLite or Jansson. */
void inject_into_libraries(void);

void inject_begin(fault planned);

/* Returns how many calls of the kind there were. */
int64_t inject_end(void);

/* What has not been given back since inject_begin and is beyond LeakSanitizer's sight, or NULL. */
const char *leaked_resource(void);

#endif
