/* Driving a world step by step, and reading what it measured. For a run; not installed. */
#ifndef RSI_DRIVER_H
#define RSI_DRIVER_H

#include <ranksim/bus.h>

/* ---- Memory ---- */

/* The source of rs_alloc. Worlds that run side by side share one, and so share its limit. */
typedef struct rsi_pool rsi_pool;

/* Nine tenths of the machine's or the container's memory. */
int64_t rsi_default_memory_limit(void);

/* A `limit` of 0 is that default. */
rsi_pool *rsi_pool_new(int64_t limit);
void rsi_pool_free(rsi_pool *pool);

/* Before any rank starts. The pool must outlive the world. */
void rsi_world_set_pool(rs_world *world, rsi_pool *pool);

/* ---- Stepping ---- */

/* Unlike rs_world_set_jobs, at any time. Ranks beyond a lower number go on until they block. */
void rsi_world_change_jobs(rs_world *world, int jobs);

typedef enum { RSI_WORLD_RUNNING, RSI_WORLD_PAUSED, RSI_WORLD_DONE } rsi_world_phase;

/* Creates the threads, paused. rs_world_free stops and joins them. */
rs_status rsi_world_start(rs_world *world, void (*body)(rs_rank *rank, void *arg), void *arg);

/* Lets the ranks run until each has finished `step`. */
void rsi_world_resume(rs_world *world, int64_t step);

/* Waits up to `seconds` for a pause or the end. While no rank runs, their data may be read. */
rsi_world_phase rsi_world_await(rs_world *world, double seconds);

/* Says that the rank has finished `step` (0 is its set-up), and parks it if the driver wants a
 * pause. This is no barrier: a parked rank goes on when the others cannot without it. */
void rsi_rank_finish_step(rs_rank *rank, int64_t step);

/* The step in which the world failed; 0 before the first. */
int64_t rsi_world_failed_step(const rs_world *world);

/* The class of rs_world_warning(world, index): "order", "call-site" or "tag". */
const char *rsi_world_warning_class(const rs_world *world, int index);

/* ---- Measurements, to be read when no rank runs ---- */

/* The name of some group of this many ranks, or NULL. */
const char *rsi_world_group_of_size(const rs_world *world, int size);

typedef struct {
    int rank;
    const char *group, *kind;
    int64_t calls;
    int64_t bytes;      /* of the whole array that each call works on */
    int64_t wire_bytes; /* that this rank would send in a ring */
} rsi_traffic;

void rsi_world_visit_traffic(const rs_world *world,
                             void (*visit)(void *arg, const rsi_traffic *traffic), void *arg);

typedef enum {
    RSI_EVENT_SPAN,
    RSI_EVENT_CALL,  /* a blocking call */
    RSI_EVENT_ASYNC, /* an async call, from its post until its transfer ends */
    RSI_EVENT_WAIT,
    RSI_EVENT_STUCK, /* a call or wait that never ended */
} rsi_event_type;

/* Times are seconds on the rank's own clock: its CPU time, as if it had a core to itself, plus its
 * waits for slower ranks and for a modelled network. */
typedef struct {
    rsi_event_type type;
    int rank;
    int64_t step, bytes;
    double begin, end;
    const char *group; /* NULL for a span */
    char name[48];     /* the span's, or the kind of call */
    char label[64];
    bool has_peer, has_stream;
    int peer; /* of a message, as a rank of the world */
    int stream;
} rsi_event;

/* Keeps each rank's latest events, `limit` in all. Before any rank starts. */
rs_status rsi_world_set_trace(rs_world *world, int64_t limit);

/* By rank, and then in the order in which they ended. */
void rsi_world_visit_events(const rs_world *world, void (*visit)(void *arg, const rsi_event *event),
                            void *arg);

#endif
