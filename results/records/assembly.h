/* Reading a global tensor out of the ranks' records, a window at a time, so that it is
 * never gathered whole. */
#ifndef RSI_ASSEMBLY_H
#define RSI_ASSEMBLY_H

#include "record.h"

enum { RSI_WINDOW = 8192 };

typedef enum { RSI_SOUND, RSI_INCONSISTENT, RSI_GAP, RSI_DRIFT } rsi_fault;

/* Room for one window. */
typedef struct {
    double values[RSI_WINDOW], term[RSI_WINDOW];
    bool covered[RSI_WINDOW];
} rsi_window;

typedef struct {
    const rsi_record *record;
    int64_t begin, end; /* the global indices that it spans */
} rsi_span;

typedef struct {
    rsi_span *spans; /* by term, then by where they begin */
    int count;
    rsi_region whole;
    rs_dtype recorded; /* the records' dtype */
    rs_dtype dtype;    /* the windows': the same, but f64 for a reduction of terms */
    rsi_window *window;
    int next_span;   /* with one term, none before this one reaches the next window */
    rsi_fault fault; /* the first one met */
    char complaint[512];
} rsi_assembly;

/* `spans` has each `record` set. Reading goes on after a fault: the first copy of an element
 * counts, and a missing one is 0. An RSI_INCONSISTENT assembly cannot be read. */
void rsi_assembly_begin(rsi_assembly *assembly, rsi_span *spans, int count, rsi_window *window);

/* Whether it has records, and they agree on the whole. */
bool rsi_readable(const rsi_assembly *assembly);

bool rsi_same_whole(const rsi_region *a, const rsi_region *b);

/* At most RSI_WINDOW elements, valid until the next read. Reads ascend, or start again at 0. */
const void *rsi_assembly_read(rsi_assembly *assembly, int64_t first, int64_t count);

/* The same, with another window than the assembly's own. */
const void *rsi_assembly_read_into(rsi_assembly *assembly, rsi_window *window, int64_t first,
                                   int64_t count);

/* Converts part of a record to f64, and starts to fetch what follows it. */
void rsi_widen(double *to, const void *from, rs_dtype dtype, int64_t count);

/* rsi_assembly_read as f64, which may be in `buffer`. */
const double *rsi_assembly_read_f64(rsi_assembly *assembly, int64_t first, int64_t count,
                                    double *buffer);

/* All of it, for the few uses that need it whole. */
void rsi_assembly_gather(rsi_assembly *assembly, double *values);

/* Two tensors of one shape, side by side. Begin with the first two fields set. */
typedef struct {
    rsi_assembly *found, *expected;
    int64_t first, count;
    const double *a, *b; /* the present window of each */
    double buffers[2][RSI_WINDOW];
} rsi_reading_pair;

/* Moves to the next window; false after the last. */
bool rsi_read_both(rsi_reading_pair *two);

#endif
