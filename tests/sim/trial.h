/* One collective on seeded inputs, beside what plain loops say that it should give. */
#ifndef TEST_TRIAL_H
#define TEST_TRIAL_H

#include <ranksim/bus.h>

typedef enum {
    BROADCAST,
    REDUCE,
    ALL_REDUCE,
    ALL_GATHER,
    GATHER,
    SCATTER,
    REDUCE_SCATTER,
    ALL_TO_ALL,
    SHIFT, /* a batch in which each member sends to the one `root` places on */
    TRIAL_KINDS
} trial_kind;

typedef struct {
    /* The same on every member. */
    trial_kind kind;
    rs_dtype dtype;
    rs_op op;
    int root;
    int64_t count; /* of a block; if `uneven`, blocks have 0, 1 or 2 times as many */
    bool uneven;
    uint64_t seed;

    /* Each member's own choice. `in_place` holds where the kind has such a form. */
    bool async, in_place;

    /* Set by trial_begin. */
    rs_group *group;
    rs_work *work;
    char *memory, *out;
    int64_t out_count;
} trial;

/* A number below `limit` that depends on the other arguments alone. */
int64_t pick(uint64_t seed, int64_t a, int64_t b, int64_t limit);

void trial_begin(trial *t, rs_group *group);

/* Waits, and returns a hash of the output. With `check`, fails the rank unless the output is that
 * of plain loops, which reduce in rank order and round at every hop. */
uint64_t trial_end(trial *t, bool check);

#endif
