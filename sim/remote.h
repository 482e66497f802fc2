/* What a rank needs when its code runs in another process, for which its thread makes the calls.
 * Not installed.
 *
 * Such code also polls, times out and shares a key-value store. Each of those could show who ran
 * first, so each is answered only when the world is *idle*: no rank can run, which is the same
 * state under every schedule. */
#ifndef RSI_REMOTE_H
#define RSI_REMOTE_H

#include <ranksim/bus.h>
#include <time.h>

/* ---- Calls ---- */

/* Whose rules a call follows. On NCCL, min and max drop NaN. */
typedef enum { RSI_EITHER_BACKEND, RSI_GLOO, RSI_NCCL } rsi_backend;

typedef struct {
    rsi_backend backend;
    int ignored_tag; /* of a message: the two ends get a warning if theirs differ */
    bool in_order;   /* of a message: a member's k-th in its group meets only its peer's k-th */
    bool blocks;     /* its code waits for it at once */
    bool unordered;  /* it has no place in the rank's order, as when a second thread makes it */
    bool has_stream; /* it runs on a GPU, whose stream the trace shows */
    int stream;
} rsi_manner;

/* The next call, which must take a `work`, uses its buffers in place: they are copies. */
void rsi_next_call_is_remote(rs_rank *rank, rsi_manner manner);

/* Ends the work without its result. The peers may still use its buffers. */
void rsi_forget_work(rs_work *work);

/* Locked, for an attempt. The position of the first member whose send with this tag waits for the
 * caller, or -1. */
int rsi_waiting_sender(const rs_group *group, int tag);

/* Locked, for an attempt. Whether every member has made the group. */
bool rsi_group_is_complete(const rs_group *group);

/* ---- Waits. `patience` is 0 to poll, INFINITY to wait for good, or a timeout in seconds; the
 * shortest timeout ends first, once nothing else can happen. ---- */

typedef enum {
    RSI_WAIT_DONE,
    RSI_WAIT_NOT_YET,
    RSI_WAIT_NOT_YET_AWAY,   /* and a rank that is away may still help */
    RSI_WAIT_NOT_YET_ASLEEP, /* and all those sleep, so a timeout runs by the clock */
    RSI_WAIT_CUT_SHORT,      /* it waits for a rank that was cut short */
    RSI_WAIT_FAILED,
} rsi_wait_end;

/* After RSI_WAIT_DONE, rs_wait does not block. */
rsi_wait_end rsi_await_work(rs_work *work, double patience);

/* Calls `attempt` whenever the world is idle, in rank order and under the world's lock, until it
 * gives true. In a hang the rank is said to be "in `what`". */
rsi_wait_end rsi_attempt_when_idle(rs_rank *rank, bool (*attempt)(void *arg), void *arg,
                                   const char *what, double patience);

/* The rank is about to return before its code is through, so to wait for it is no hang. */
void rsi_rank_cut_short(rs_rank *rank);

/* ---- Waits outside the bus, as for a file or a lock ---- */

/* Gives up the rank's permit. It is then *away*: the world is not idle, and it makes no call. */
void rsi_rank_step_out(rs_rank *rank);

/* It has been away for so long that the others should no longer reckon with it. It still keeps a
 * hang from being diagnosed, but no other failure. Call it again when `is_asleep` changes: the time
 * of a rank that computes says nothing about a cluster's, and so runs down no timeout. */
void rsi_rank_stall(rs_rank *rank, bool is_asleep);

void rsi_rank_step_in(rs_rank *rank);

/* Whether the world will fail as soon as it is idle. */
bool rsi_world_is_failing(rs_rank *rank);

/* ---- Clocks ---- */

/* Lamport's: later than that of every call which this rank has heard from. */
int64_t rsi_logical_time(const rs_rank *rank);

/* The trace takes the rank's CPU time from this clock, and not from its thread's. */
void rsi_trace_by_clock(rs_rank *rank, clockid_t clock);

#endif
