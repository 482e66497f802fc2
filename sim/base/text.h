/* Small pieces of messages, returned by value so that they can be arguments of printf. */
#ifndef RSI_TEXT_H
#define RSI_TEXT_H

#include <ranksim/dtype.h>

#define RSI_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

typedef struct {
    char text[256];
} rsi_phrase;

rsi_phrase rsi_format(const char *format, ...) RSI_PRINTF(1, 2);

/* Appends to a string in a buffer of `size` bytes, as much as fits. */
void rsi_append(char *buffer, size_t size, const char *format, ...) RSI_PRINTF(3, 4);

/* Copies `text`, or "..." and its end if it does not fit: the end of a name or path says most. */
void rsi_copy_tail(char *buffer, size_t size, const char *text);

/* What follows a path's last slash. */
const char *rsi_file_name(const char *path);

/* "[2, 3]" */
rsi_phrase rsi_dims_text(const int64_t *dims, int ndim);

/* "1.5 MiB" */
rsi_phrase rsi_bytes_text(double bytes);

/* "rank 2" or "ranks 0-3, 8-64 by 8", from flags indexed by rank. */
rsi_phrase rsi_ranks_text(const bool *chosen, int size);

const char *rsi_op_name(rs_op op);

#endif
