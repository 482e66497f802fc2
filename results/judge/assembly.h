/* Reading a global tensor out of the pieces that ranks recorded, a window at a time, so that it is
 * never gathered whole. */
#ifndef RSI_ASSEMBLY_H
#define RSI_ASSEMBLY_H

#include "region.h"

enum { RSI_WINDOW = 8192 };

typedef enum {
    RSI_ASKED,    /* by the scenario */
    RSI_OBSERVED, /* automatically: a gradient or parameter */
    RSI_GLIMPSED, /* automatically: a module's output, whose placement is only a guess */
} rsi_origin;

typedef struct {
    const char *name;
    int variant, rank;
    int64_t order; /* among its rank's records */
    rsi_origin origin;
    rs_dtype dtype;
    rsi_region region;
    const void *data;
} rsi_piece;

typedef enum { RSI_SOUND, RSI_INCONSISTENT, RSI_GAP, RSI_DRIFT } rsi_fault;

/* Room for one window. */
typedef struct {
    double values[RSI_WINDOW], term[RSI_WINDOW];
    bool covered[RSI_WINDOW];
} rsi_window;

typedef struct {
    const rsi_piece *piece;
    int64_t begin, end; /* the global indices that it spans */
} rsi_span;

typedef struct {
    rsi_span *spans; /* by term, then by where they begin */
    int count;
    rsi_region whole;
    rs_dtype recorded; /* the pieces' dtype */
    rs_dtype dtype;    /* the windows': the same, but f64 for a reduction of terms */
    rsi_window *window;
    int next_span;   /* with one term, none before this one reaches the next window */
    rsi_fault fault; /* the first one met */
    char complaint[512];
} rsi_assembly;

/* `spans` has each `piece` set. Reading goes on after a fault: the first copy of an element counts,
 * and a missing one is 0. An RSI_INCONSISTENT assembly cannot be read. */
void rsi_assembly_begin(rsi_assembly *assembly, rsi_span *spans, int count, rsi_window *window);

/* At most RSI_WINDOW elements, valid until the next read. Reads ascend, or start again at 0. */
const void *rsi_assembly_read(rsi_assembly *assembly, int64_t first, int64_t count);

/* The same as f64, which may be in `buffer`. */
const double *rsi_assembly_read_f64(rsi_assembly *assembly, int64_t first, int64_t count,
                                    double *buffer);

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
