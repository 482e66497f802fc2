/* A projection: a few sums of a global tensor, with random signs. It is linear and keeps lengths,
 * so two projections give the distance between their tensors. Stored runs depend on every constant
 * here and in projection.c: to change one is to change the database's format. */
#ifndef RSI_PROJECTION_H
#define RSI_PROJECTION_H

#include <stddef.h>

#include "region.h"

enum { RSI_PROJECTION_SUMS = 32, RSI_PROJECTION_ROWS = 2, RSI_PROJECTION_BLOCK = 512 };

typedef struct {
    int64_t elements;
    uint64_t form; /* a hash of the shape, and of where the NaNs and infinities are */
    /* Of the finite elements. A tensor with no more elements than this is kept as it is. */
    double sums[RSI_PROJECTION_SUMS];
} rsi_projection;

/* Room to work in, which needs no initial value. */
typedef struct {
    double rows[RSI_PROJECTION_ROWS][2 * RSI_PROJECTION_BLOCK];
} rsi_projection_buckets;

/* Takes a tensor's windows in order, from the one at `first` 0; after the last the projection is
 * whole. `values` is padded with zeros to a multiple of 16. */
void rsi_projection_add(rsi_projection *projection, rsi_projection_buckets *buckets,
                        const rsi_region *whole, const double *values, int64_t first,
                        bool all_finite);

/* How much of the struct is in use, from its start. */
size_t rsi_projection_bytes(const rsi_projection *projection);

/* False if these are not the bytes of a projection. */
bool rsi_projection_load(rsi_projection *projection, const void *bytes, size_t size);

/* Relative to the larger norm. */
typedef struct {
    double estimate;
    double at_most; /* the true distance is above this a few times in a million */
} rsi_projection_gap;

/* Between two tensors whose finite elements have these norms. Infinite if their forms differ. */
rsi_projection_gap rsi_projection_distance(const rsi_projection *a, double a_norm,
                                           const rsi_projection *b, double b_norm);

#endif
