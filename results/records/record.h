/* A record: one rank's part of a named tensor, and where that part belongs in the whole. */
#ifndef RSI_RECORD_H
#define RSI_RECORD_H

#include "region.h"

/* What the tensor is. Where ranks or variants disagree, the latest in this list holds. */
typedef enum {
    RSI_OTHER,
    RSI_OUTPUT, /* of a module */
    RSI_PARAMETER,
    RSI_GRADIENT,
    RSI_UPDATE, /* the weights that an optimizer has just made, in their most precise copy */
    RSI_RECORD_KINDS,
} rsi_record_kind;

/* Why it was recorded, from the most deliberate reason to the least. */
typedef enum {
    RSI_RECORDED,            /* the user asked for it */
    RSI_AUTOMATIC_PARAMETER, /* a parameter or its gradient, seen at an optimizer's step */
    RSI_AUTOMATIC_OUTPUT,    /* a module's output, whose placement is only a guess */
    /* The gradient that went into an update, or the weights that came out, under the parameter's
     * name. These are made at every step and judged after the others, but never stored. */
    RSI_AT_UPDATE,
} rsi_origin;

typedef struct {
    const char *name;
    rsi_record_kind kind;
    rsi_origin origin;
    rs_dtype dtype;
    rsi_region region;

    /* Of an update that a follower made from its leader's gradient; NULL and 0 otherwise. */
    const void *before; /* the weights that it began with, valid as long as `data` */
    int64_t pushed;     /* how many of them had a gradient */

    /* The rank log fills these in. */
    int variant, rank;
    int64_t order; /* among its rank's records */
    const void *data;
} rsi_record;

#endif
