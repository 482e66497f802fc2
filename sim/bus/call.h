/* One member's part in a collective or a message. Once it is posted, the world's lock guards it. */
#ifndef RSI_CALL_H
#define RSI_CALL_H

#include <sys/queue.h>

#include "signature.h"

typedef struct rsi_call rsi_call;

struct rsi_call {
    rsi_signature is;
    struct rsi_match *match; /* NULL until this member arrives */
    int64_t issued;          /* how many calls the rank had made before */
    int64_t batch;           /* shared by calls that progress together */
    double posted_at;        /* on the trace's clock */
    bool is_async;

    int64_t rows;
    int64_t *offsets, *receive_offsets; /* where uneven blocks start, and the last one ends */

    const char *in; /* the caller's buffers */
    char *out;
    int64_t in_bytes, out_bytes;
    const char *source; /* what the transfer uses: the same, or staging for an async call */
    char *target;
    void *staging;
    uint64_t in_hash, out_hash;

    TAILQ_ENTRY(rsi_call) open_link;
    struct { /* a link for nccl_order.c, which would otherwise allocate for every call */
        rsi_call *next;
        bool reached;
    } nccl;
};

/* Posts a checked call, taking over its offsets. */
rs_status rsi_issue(rsi_call *call, rs_work **work);

void rsi_free_call_buffers(rsi_call *call);

#endif
