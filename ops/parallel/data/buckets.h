/* The grid optimizer's flat buffers. */
#ifndef RSI_BUCKETS_H
#define RSI_BUCKETS_H

#include <ranksim/grid_optim.h>

typedef struct rsi_buckets rsi_buckets;

typedef struct {
    rsi_buckets *all;
    const rs_module *chunk;
    const char *name;
    rs_group *replicas;           /* dp, unless its parameters name others */
    rs_tensor *grads, *params;    /* flat; `params` is NULL unless distributed */
    int64_t own_first, own_count; /* what this rank updates */
    int size, missing;            /* parameters: all, and those without their last gradient */
    bool reduced, stale;          /* `reduced` includes under way */
    rs_work *reduction, *gather;
} rsi_bucket;

typedef struct {
    rs_tensor *param;
    rsi_bucket *bucket;
    int64_t offset;
} rsi_bucketed;

struct rsi_buckets {
    rs_rank *rank;
    rs_group *dp; /* NULL if the grid has no such axis */
    unsigned flags;
    int count, member_count;
    rsi_bucket *at;        /* chunk by chunk, each in the order in which backward fills them */
    rsi_bucketed *members; /* likewise */
};

/* Lays out the trainable parameters, whose gradients become views. False after an error. */
bool rsi_make_buckets(rsi_buckets *buckets, rs_module *const *chunks, int count, const rs_group *pp,
                      rs_group *dp, unsigned flags, int64_t bucket_elements);

void rsi_clear_buckets(rsi_buckets *buckets);

/* Afterwards this rank's part of each bucket holds the average over dp. */
void rsi_finish_reductions(rsi_buckets *buckets);

#endif
