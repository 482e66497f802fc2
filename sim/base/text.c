#include "text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "arithmetic.h"

rsi_phrase rsi_format(const char *format, ...)
{
    rsi_phrase phrase;
    va_list args;
    va_start(args, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, args);
    va_end(args);
    return phrase;
}

void rsi_append(char *buffer, size_t size, const char *format, ...)
{
    size_t used = strlen(buffer);
    va_list args;
    va_start(args, format);
    vsnprintf(buffer + used, size - used, format, args);
    va_end(args);
}

void rsi_copy_tail(char *buffer, size_t size, const char *text)
{
    size_t length = strlen(text);
    if (length < size) {
        memcpy(buffer, text, length + 1);
        return;
    }
    const char *tail = text + length - (size - sizeof "...");
    while ((*tail & 0xC0) == 0x80) /* not in the middle of a UTF-8 character */
        tail++;
    snprintf(buffer, size, "...%s", tail);
}

const char *rsi_file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

rsi_phrase rsi_dims_text(const int64_t *dims, int ndim)
{
    rsi_phrase phrase = {"["};
    for (int i = 0; i < ndim; i++)
        rsi_append(phrase.text, sizeof phrase.text, "%s%" PRId64, i ? ", " : "", dims[i]);
    rsi_append(phrase.text, sizeof phrase.text, "]");
    return phrase;
}

rsi_phrase rsi_bytes_text(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit + 1 < RSI_COUNT(units); unit++)
        bytes /= 1024;
    return rsi_format("%.*f %s", unit ? 1 : 0, bytes, units[unit]);
}

static int next_chosen(const bool *chosen, int size, int after)
{
    int rank = after + 1;
    while (rank < size && !chosen[rank])
        rank++;
    return rank;
}

rsi_phrase rsi_ranks_text(const bool *chosen, int size)
{
    enum { MOST_RANGES = 6, SHORTEST_STRIDED = 4 };
    int total = 0;
    for (int rank = 0; rank < size; rank++)
        total += chosen[rank];

    rsi_phrase phrase = rsi_format("%s", total == 0 ? "no rank" : total == 1 ? "rank" : "ranks");
    int first = next_chosen(chosen, size, -1);
    for (int ranges = 0; first < size; ranges++) {
        if (ranges == MOST_RANGES) {
            rsi_append(phrase.text, sizeof phrase.text, ", ... (%d in all)", total);
            break;
        }
        int stride = next_chosen(chosen, size, first) - first, last = first;
        while (last + stride < size && next_chosen(chosen, size, last) == last + stride)
            last += stride;
        if (stride > 1 && (last - first) / stride + 1 < SHORTEST_STRIDED)
            last = first;

        rsi_append(phrase.text, sizeof phrase.text, "%s %d", ranges ? "," : "", first);
        if (last > first)
            rsi_append(phrase.text, sizeof phrase.text, "-%d", last);
        if (last > first && stride > 1)
            rsi_append(phrase.text, sizeof phrase.text, " by %d", stride);
        first = next_chosen(chosen, size, last);
    }
    return phrase;
}

const char *rsi_op_name(rs_op op)
{
    static const char *const names[] = {"sum", "avg",  "product", "min",
                                        "max", "band", "bor",     "bxor"};
    return (unsigned)op <= RS_BXOR ? names[op] : "?";
}
