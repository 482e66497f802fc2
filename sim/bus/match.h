/* The calls that pair with each other: one collective, or one send and its receive. The world's
 * lock guards a match, except while it is transferring. */
#ifndef RSI_MATCH_H
#define RSI_MATCH_H

#include "call.h"

typedef enum { RSI_PENDING, RSI_MISMATCHED, RSI_TRANSFERRING, RSI_COMPLETE } rsi_match_state;

typedef struct rsi_match {
    struct rsi_comm *comm;
    const rs_group *message_ends[2]; /* NULL for a collective */
    int size, arrived;
    int nccl_reached; /* members whose queue in nccl_order.c has got this far */
    int references;   /* unwaited calls and entries of those queues */
    rsi_match_state state;
    int64_t logical_time;              /* the latest of its calls' */
    double completed_at;               /* on the trace's clock */
    TAILQ_ENTRY(rsi_match) queue_link; /* while pending */
    LIST_ENTRY(rsi_match) world_link;
    rsi_call calls[]; /* by position in the group; for a message, the send and then the receive */
} rsi_match;

/* Copies the call into its match and returns the copy; NULL if out of memory. */
rsi_call *rsi_join_match(const rsi_call *call);

/* The rank that has made, or has yet to make, calls[position]. */
rs_rank *rsi_member(const rsi_match *match, int position);

/* Drops a reference, and frees the match with the last. */
void rsi_release_match(rsi_match *match);
void rsi_free_match(rsi_match *match);

#endif
