/* Which elements of a global tensor a local buffer holds. */
#ifndef RSI_REGION_H
#define RSI_REGION_H

#include <ranksim/dtype.h>

#include "text.h"

enum { RSI_MAX_DIMS = 8 };

/* As a region's `terms`: the buffer is one whole term of a sum or mean, which has as many as get
 * recorded. In a pipeline, only the last stage has a loss. */
enum { RSI_OPEN_TERMS = 0 };

/* The buffer holds `count` elements, from the `first`, of a box within the global shape, in
 * row-major order. An ordinary shard is all of its box; a flat shard is a stretch of it. The values
 * may be one of several terms that reduce to the tensor's. */
typedef struct {
    int ndim;
    int64_t global[RSI_MAX_DIMS], offset[RSI_MAX_DIMS], extent[RSI_MAX_DIMS];
    int64_t first, count;
    int term, terms;
    rs_op op;
} rsi_region;

/* Elements that are consecutive both in the buffer and in the global tensor. */
typedef struct {
    int64_t local, global, count;
} rsi_segment;

rsi_region rsi_whole_region(const int64_t *dims, int ndim);

/* The longest segment that starts at this element of the buffer. */
rsi_segment rsi_segment_at(const rsi_region *region, int64_t local);

/* How many of the buffer's elements come before this index of the global tensor. */
int64_t rsi_elements_before(const rsi_region *region, int64_t global);

/* "[2, 0, 5]", for a flat index into the global tensor. */
rsi_phrase rsi_index_text(const rsi_region *region, int64_t global);

#endif
