/* The bus's own structures. Unless a field says otherwise, the world's lock guards it. */
#ifndef RSI_SIM_INTERNAL_H
#define RSI_SIM_INTERNAL_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/queue.h>

#include "arithmetic.h"
#include "driver.h"
#include "layer.h"

typedef enum {
    RSI_BARRIER,
    RSI_BROADCAST,
    RSI_REDUCE,
    RSI_ALL_REDUCE,
    RSI_ALL_GATHER,
    RSI_GATHER,
    RSI_SCATTER,
    RSI_REDUCE_SCATTER,
    RSI_ALL_TO_ALL,
    RSI_SPLIT,
    RSI_SEND,
    RSI_RECV,
    RSI_KINDS
} rsi_kind;

typedef struct {
    const char *name;
    bool moves_data, reduces, rooted, message;
} rsi_kind_traits;

extern const rsi_kind_traits rsi_kinds[RSI_KINDS];

enum { RSI_NAME_SIZE = 64, RSI_HISTORY = 3, RSI_MAX_SPAN_DEPTH = 8, RSI_ERROR_SIZE = 640 };

typedef struct rsi_comm rsi_comm;
typedef struct rsi_call rsi_call;
typedef struct rsi_meeting rsi_meeting;
typedef struct rsi_loop rsi_loop;

/* What the caller has said about its next call. */
typedef struct {
    uint64_t label_hash; /* of the whole label; 0 without one */
    char label[RSI_NAME_SIZE], site[96];
} rsi_notes;

/* All that a diagnosis may say about a call. It outlives the call, in the rank's history. */
typedef struct {
    rs_group *group;
    rsi_kind kind;
    rs_dtype dtype;
    rs_op op;
    int root, tag;  /* a message's peer is its root */
    int64_t count;  /* of one block; of all blocks if uneven */
    int64_t number; /* among the group's collectives, from 1 */
    int64_t step;
    bool uneven;
    rsi_notes notes;
} rsi_signature;

/* One member's part in a meeting. */
struct rsi_call {
    rsi_signature is;
    rsi_meeting *meeting; /* NULL until this member arrives */
    int64_t issued;       /* how many calls the rank had made before */
    int64_t batch;        /* shared by calls that progress together */

    int64_t rows;
    int64_t *offsets, *receive_offsets; /* where uneven blocks start, and the last one ends */

    const char *in; /* the caller's buffers */
    char *out;
    int64_t in_bytes, out_bytes;
    const char *source; /* what the transfer uses: the same, or staging for an async call */
    char *target;
    void *staging;
    uint64_t in_hash, out_hash;

    int64_t bytes; /* of the whole array, for the traffic count */
    double posted_at;
    TAILQ_ENTRY(rsi_call) open_link;
    rsi_call *next_in_stream;
    bool reached; /* by its stream (stream.c) */
};

typedef enum { RSI_GATHERING, RSI_MISMATCHED, RSI_TRANSFERRING, RSI_COMPLETE } rsi_meeting_state;

/* One collective, or one send and its receive. */
struct rsi_meeting {
    rsi_comm *comm;
    const rs_group *message_ends[2]; /* NULL for a collective */
    int size, arrived;
    int reached;    /* members whose stream has got this far (stream.c) */
    int references; /* unwaited calls and stream entries */
    rsi_meeting_state state;
    double completed_at;
    TAILQ_ENTRY(rsi_meeting) queue_link; /* while gathering */
    LIST_ENTRY(rsi_meeting) world_link;
    rsi_call calls[]; /* by position in the group; for a message, the send and then the receive */
};

TAILQ_HEAD(rsi_meeting_queue, rsi_meeting);

struct rs_group {
    rsi_comm *comm;
    rs_rank *rank;
    int index;
    bool claimed;
    int64_t collectives;
    rsi_meeting *next_meeting;      /* opened by others and not yet joined, the oldest */
    struct rsi_meeting_queue inbox; /* messages to this member that lack one side */
    struct {
        int64_t calls, bytes;
        double wire_bytes;
    } traffic[RSI_KINDS];
};

/* What the members of a group share. */
struct rsi_comm {
    char name[RSI_NAME_SIZE];
    int size, unclaimed;
    uint64_t members_hash;
    struct rsi_meeting_queue gathering;
    SLIST_ENTRY(rsi_comm) world_link;
    TAILQ_ENTRY(rsi_comm) unclaimed_link;
    rs_group members[];
};

/* Belongs to its rank's thread. Spent handles are kept, so that a second wait is an error and no
 * crash. */
struct rs_work {
    rs_rank *rank;
    rsi_call *call; /* NULL once waited for */
    bool for_batch;
    void (*ended)(void *arg);
    void *ended_arg;
    TAILQ_ENTRY(rs_work) link;
};

typedef enum { RSI_READY, RSI_RUNNING, RSI_BLOCKED, RSI_PARKED, RSI_GONE } rsi_rank_phase;

typedef struct {
    rsi_event *events; /* a ring */
    int64_t count;
    double clock, cpu_seen;
    int depth;
    rsi_event *spans; /* those still open */
} rsi_tracer;

struct rs_rank {
    rs_world *world;
    int index;
    rsi_rank_phase phase;
    sem_t permit;
    pthread_t thread;
    bool attached, has_thread;
    int64_t finished_step; /* -1 during set-up */
    rsi_call *awaited;
    TAILQ_HEAD(, rsi_call) open_calls;
    TAILQ_HEAD(, rsi_comm) unclaimed; /* groups that begin with this rank and lack members */
    struct {
        rsi_call *head, *tail, *unreached;
        int64_t length;
        bool stuck, due;
        rs_rank *next_due;
    } stream;

    /* The rest is the rank's own thread's, until it blocks. */
    rs_status status;
    char error[RSI_ERROR_SIZE];
    rsi_notes next;
    int64_t issued, batch, unwaited, spent;
    int batch_depth;
    rsi_signature history[RSI_HISTORY];
    TAILQ_HEAD(, rs_work) works, spent_works;
    rs_mesh *meshes;
    rsi_tracer tracer;
    void *state;
    void (*release_state)(void *state);
};

/* A thread that runs tasks of rs_parallel_for under a permit that no rank wants. */
typedef struct {
    rs_world *world;
    pthread_t thread;
    sem_t permit;
    rsi_loop *loop; /* NULL when idle */
} rsi_helper;

struct rs_world {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* the phase */
    pthread_cond_t helped;  /* a helper has left a loop */
    int size, jobs;
    rs_order order;
    rs_rounding rounding;
    rs_rank *ranks;
    rsi_comm *everyone;
    rsi_pool *pool, *own_pool;
    int64_t events_per_rank;
    void (*body)(rs_rank *rank, void *arg);
    void *body_arg;
    size_t stack_bytes;

    bool started, shuffled;
    uint64_t shuffle_seed, shuffle_draws;
    rsi_world_phase phase;
    int running, gone;
    int *ready, ready_first; /* a ring of rank indices */
    atomic_int ready_count;
    int64_t pause_step;
    rsi_helper helpers[RS_MAX_JOBS];
    int helper_count;
    LIST_HEAD(, rsi_loop) loops;

    SLIST_HEAD(, rsi_comm) comms;
    LIST_HEAD(, rsi_meeting) meetings;

    bool doomed; /* a rank has failed, or a meeting mismatched */
    _Atomic rs_status status;
    int64_t failed_step;
    char brief[RSI_ERROR_SIZE]; /* the error, unless `report` has a longer one */
    char *report, *order_warning, *site_warning;
    int64_t site_warning_key;
};

static inline int64_t rsi_rank_step(const rs_rank *rank)
{
    return rank->finished_step + 1;
}

/* Where block `index` starts, in elements; `offsets` is one of the call's two lists. */
static inline int64_t rsi_block_start(const rsi_call *call, const int64_t *offsets, int index)
{
    return offsets ? offsets[index] : call->is.count * index;
}

static inline int64_t rsi_block_size(const rsi_call *call, const int64_t *offsets, int index)
{
    return offsets ? offsets[index + 1] - offsets[index] : call->is.count;
}

static inline bool rsi_buffers_overlap(const rsi_call *call)
{
    int64_t distance = (int64_t)((uintptr_t)call->out - (uintptr_t)call->in);
    return call->in_bytes && call->out_bytes && distance < call->in_bytes &&
           -distance < call->out_bytes;
}

/* The block that holds `element`. */
int rsi_block_of(const rsi_call *call, int64_t element);

/* scheduler.c. All but the first two need the lock. */
void rsi_await_permit(sem_t *permit);
void rsi_lock(rs_world *world);
void rsi_unlock(rs_world *world); /* hands out free permits as it goes */
void rsi_make_ready(rs_rank *rank);
void rsi_suspend(rs_rank *rank, rsi_rank_phase phase); /* unlocks until the rank runs again */
void rsi_maybe_yield(rs_rank *rank);
void rsi_stop_world(rs_world *world, rs_status status, const char *message);

/* helpers.c */
sem_t *rsi_recruit_helper(rs_world *world); /* locked; the permit to post, or NULL */
void rsi_dismiss_helpers(rs_world *world);

/* pool.c: NULL, with the reason in `why`, on failure. */
void *rsi_pool_take(rsi_pool *pool, int64_t bytes, rsi_phrase *why);

/* group.c, mesh.c */
rsi_comm *rsi_comm_new(rs_world *world, const char *name, const int *ranks, int count); /* locked */
void rsi_split_transfer(rs_rank *rank, rsi_meeting *meeting);
void rsi_free_meshes(rs_rank *rank);

/* call.c: posts a checked call, taking over its offsets. */
rs_status rsi_issue(rsi_call *call, rs_work **work);
void rsi_abandon_works(rs_rank *rank);

/* meeting.c, locked */
rsi_call *rsi_join_meeting(const rsi_call *call); /* its place in the meeting; NULL if no memory */
rs_rank *rsi_party(const rsi_meeting *meeting, int place);
void rsi_release_meeting(rsi_meeting *meeting);
void rsi_free_meeting(rsi_meeting *meeting);
void rsi_free_call_buffers(rsi_call *call);

/* agreement.c: whether the calls that have arrived agree, and if not, how they differ. */
bool rsi_calls_agree(const rsi_meeting *meeting, rsi_phrase *difference);
void rsi_check_sites(rs_world *world, const rsi_meeting *meeting); /* locked */

/* staging.c, on the rank's own thread */
rs_status rsi_stage(rsi_call *call);
rs_status rsi_deliver(rsi_call *call);

/* transfer.c, reduce.c: unlocked, by the last member to arrive. */
void rsi_transfer(rs_rank *rank, rsi_meeting *meeting);
void rsi_reduce(rs_rank *rank, const rsi_meeting *meeting);

/* stream.c, locked */
void rsi_stream_append(rsi_call *call);
void rsi_warn_of_order(rs_world *world);

/* describe.c */
rsi_phrase rsi_call_text(const rsi_signature *call, bool with_peer);
rsi_phrase rsi_placed_call_text(const rsi_signature *call, bool with_peer); /* with group, site */

/* A text of several lines. rsi_report_end gives it, or stops the world for want of memory. */
typedef struct {
    FILE *out;
    char *text;
    size_t length;
} rsi_report;

bool rsi_report_begin(rsi_report *report);
char *rsi_report_end(rsi_report *report, rs_world *world);

/* A line for each kind of call in the meeting, with the ranks that made it. */
void rsi_list_calls(FILE *out, const rsi_meeting *meeting);

/* A line about a rank. Ranks whose lines read alike fold into one; `detailed` allows what could
 * keep many apart, such as a peer's number. False leaves the rank out. */
typedef struct {
    char text[RSI_ERROR_SIZE + 256];
    const rsi_meeting *lacking; /* the line goes on to name this meeting's absent members */
} rsi_line;

typedef bool rsi_describer(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line);
void rsi_fold(FILE *out, const rs_world *world, const char *separator, rsi_describer *describe,
              const void *arg);

/* Who holds a rank up, or NULL. rsi_find_cycle gives a rank on the cycle that `from` leads to. */
typedef const rs_rank *rsi_blocker(const rs_rank *rank);
const rs_rank *rsi_find_cycle(const rs_rank *from, rsi_blocker *blocker);

/* diagnose.c, locked, when no rank can run: fails the world with the cause, if there is one. */
void rsi_diagnose(rs_world *world);

/* trace.c */
void rsi_count_traffic(rsi_call *call);
void rsi_start_trace(rs_rank *rank);
double rsi_clock(rs_rank *rank);    /* 0 unless tracing */
void rsi_skip_clock(rs_rank *rank); /* the bus's own work since rsi_clock is not the rank's */
double rsi_transfer_end(const rsi_meeting *meeting);
void rsi_trace_wait(const rsi_call *call, bool completed);
void rsi_close_spans(rs_rank *rank);

#endif
