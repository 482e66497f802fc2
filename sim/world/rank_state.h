/* A rank as the scheduler sees it. The world's lock guards it, unless a field says otherwise. */
#ifndef RSI_RANK_STATE_H
#define RSI_RANK_STATE_H

#include <pthread.h>
#include <ranksim/world.h>

#include "platform.h"

enum { RSI_ERROR_SIZE = 640 };

typedef enum {
    RSI_READY,
    RSI_RUNNING,
    RSI_BLOCKED,
    RSI_PARKED,
    RSI_AWAY, /* see remote.h */
    RSI_DETACHED
} rsi_rank_phase;

struct rs_rank {
    rs_world *world;
    int index;
    rsi_rank_phase phase;
    rsi_semaphore permit;
    pthread_t thread;
    bool attached, has_thread;
    int64_t finished_step; /* -1 during set-up */
    int64_t logical_time;
    struct rsi_idle_wait *idle_wait;
    bool stalled, asleep;

    /* The rest is the rank's own thread's, until it blocks. */
    rs_status status;
    char error[RSI_ERROR_SIZE];
    struct rsi_tracer *tracer; /* opaque; NULL unless tracing */
    void *state;               /* opaque; see layer.h */
    void (*release_state)(void *state);
    struct rsi_free_slot *free_slots; /* opaque; see handles.c */
};

static inline int64_t rsi_rank_step(const rs_rank *rank)
{
    return rank->finished_step + 1;
}

#endif
