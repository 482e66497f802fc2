/* Memory for the objects that users hold. A world never gives out an address twice, so a handle
 * that has been freed is known as such for good, and is never taken for another. */
#ifndef RSI_HANDLE_H
#define RSI_HANDLE_H

#include <ranksim/world.h>
#include <stddef.h>

enum { RSI_MOST_HANDLE_BYTES = 464 };

/* The first member of such an object, and all of it that may be read once it is freed. */
typedef struct {
    int64_t stamp; /* 1 + the step that made it; negated when it is freed, and later perhaps 0 */
} rsi_handle;

/* Zeroed but for its stamp, and aligned to 8 bytes. NULL if the rank has failed or fails now. */
void *rsi_handle_new(rs_rank *rank, size_t bytes);
void rsi_handle_free(void *handle);

static inline bool rsi_is_live(const void *handle)
{
    return handle && ((const rsi_handle *)handle)->stamp > 0;
}

/* Of a handle, live or freed. */
rs_rank *rsi_handle_rank(const void *handle);

/* The step that made a freed handle, or -1 if that is forgotten. */
static inline int64_t rsi_freed_handle_step(const void *handle)
{
    return -((const rsi_handle *)handle)->stamp - 1;
}

#endif
