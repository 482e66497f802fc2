/* What the bus keeps for a world and for each of its ranks. */
#ifndef RSI_BUS_STATE_H
#define RSI_BUS_STATE_H

#include <sys/queue.h>

#include "signature.h"

enum { RSI_HISTORY = 3 };

/* A rank's side of the bus. */
typedef struct {
    /* Guarded by the world's lock. */
    struct rsi_call *awaited;
    TAILQ_HEAD(, rsi_call) open_calls;
    TAILQ_HEAD(, rsi_comm) unclaimed; /* groups that begin with this rank and lack members */

    /* The rank's own thread's, until it blocks. */
    rsi_notes next;
    int64_t issued, batch, unwaited;
    int batch_depth;
    rsi_signature history[RSI_HISTORY]; /* a ring of its latest calls */
    TAILQ_HEAD(, rs_work) works;
    rs_mesh *meshes;
} rsi_endpoint;

/* The world's lock guards the lists. */
typedef struct rsi_bus {
    struct rsi_comm *world_comm;
    SLIST_HEAD(, rsi_comm) comms;
    LIST_HEAD(, rsi_match) matches;
    rsi_endpoint endpoints[]; /* by rank */
} rsi_bus;

rsi_endpoint *rsi_endpoint_of(const rs_rank *rank);

#endif
