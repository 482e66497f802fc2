/* What the grid optimizer makes of a mesh: who has copies of a parameter, and whose copy counts. */
#ifndef RSI_GRID_AXES_H
#define RSI_GRID_AXES_H

#include "buckets.h"
#include "text.h"

/* A group is NULL where the mesh has no axis for it. */
typedef struct {
    rs_group *pp, *tp;
    rs_group *dp;   /* all other axes */
    rs_group *norm; /* whose members hold different parts of the averaged gradient */
    rsi_phrase dp_names;
    bool dp_has_more; /* ranks than the axis of that name */
} rsi_grid_axes;

rsi_grid_axes rsi_axes_of_grid(rs_mesh *grid, unsigned flags);

bool rsi_any_names_replicas(const rsi_buckets *buckets);

/* Refuses a parameter of which the supposed replicas hold different parts. It may communicate. */
bool rsi_check_uncut(const rsi_buckets *buckets, const rsi_grid_axes *axes);

/* For each of the buckets' members, whether this rank's gradient counts in the norm. It may
 * communicate. The current scope owns the list; NULL after an error. */
const bool *rsi_count_once(const rsi_buckets *buckets, rs_group *tp);

#endif
