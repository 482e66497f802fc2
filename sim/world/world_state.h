/* A world's settings, schedule and outcome. Its lock also guards the bus and the diagnoses. */
#ifndef RSI_WORLD_STATE_H
#define RSI_WORLD_STATE_H

#include <stdatomic.h>

#include "driver.h"
#include "rank_state.h"

typedef struct {
    char *text;  /* NULL if there is none */
    int64_t key; /* of several, the one with the lowest key is kept */
} rsi_warning;

enum { RSI_OF_ORDER, RSI_OF_SITES, RSI_OF_TAGS, RSI_WARNING_KINDS };

struct rs_world {
    /* Fixed once a rank has started. */
    int size;
    rs_order order;
    rs_rounding rounding;
    bool shuffled;
    uint64_t shuffle_seed;
    int64_t events_per_rank; /* 0 unless tracing */
    void (*body)(rs_rank *rank, void *arg);
    void *body_arg;
    rs_rank *ranks;
    rsi_pool *pool, *own_pool;

    /* Opaque parts. They are NULL in a world whose size was refused. */
    struct rsi_helpers *helpers;
    struct rsi_bus *bus;
    struct rsi_nccl_queue *nccl_queues;

    struct rsi_arena *arenas; /* opaque; the memory of handles */

    /* The schedule. */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* the phase */
    rsi_world_phase phase;
    bool started;
    atomic_int jobs;
    int running, away, stalled, asleep, detached;
    int *ready, ready_first; /* a ring of rank indices */
    atomic_int ready_count;
    int64_t pause_step;
    uint64_t shuffle_draws;

    /* The outcome. */
    atomic_bool failing; /* a rank has failed, or the calls of a match disagree */
    bool cut_short, has_forgotten_work;
    _Atomic rs_status status;
    int64_t failed_step;
    char brief[RSI_ERROR_SIZE]; /* the error, unless `report` has a longer one */
    char *report;
    rsi_warning warnings[RSI_WARNING_KINDS];
};

#endif
