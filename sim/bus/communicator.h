/* What the members of a group share, and each one's handle on it. The world's lock guards both. */
#ifndef RSI_COMMUNICATOR_H
#define RSI_COMMUNICATOR_H

#include <sys/queue.h>

#include "signature.h"

typedef struct rsi_comm rsi_comm;

TAILQ_HEAD(rsi_match_queue, rsi_match);

struct rs_group {
    rsi_comm *comm;
    rs_rank *rank;
    int index;
    bool claimed; /* by its rank's call of rs_group_new */
    int64_t collectives, messages_in_order;
    struct rsi_match *next_match; /* opened by others and not yet joined, the oldest */
    struct rsi_match_queue inbox; /* messages to this member that lack one side */
    struct {
        int64_t calls, bytes;
        double wire_bytes;
    } traffic[RSI_KINDS];
};

struct rsi_comm {
    char name[RSI_LABEL_SIZE];
    int size, unclaimed;
    uint64_t members_hash;
    struct rsi_match_queue pending; /* collectives that lack a member, in order */
    SLIST_ENTRY(rsi_comm) world_link;
    TAILQ_ENTRY(rsi_comm) unclaimed_link;
    rs_group members[];
};

/* Locked. `ranks` NULL is 0 to count - 1. NULL if out of memory. */
rsi_comm *rsi_comm_new(rs_world *world, const char *name, const int *ranks, int count);

/* The transfer of an rs_group_split: makes the groups. */
void rsi_split_transfer(rs_rank *rank, struct rsi_match *match);

#endif
