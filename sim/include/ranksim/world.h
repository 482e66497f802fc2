/* A world is a set of virtual ranks. Each is a thread, and only a few hold a permit to run at once.
 * No result depends on which ones do. */
#ifndef RANKSIM_WORLD_H
#define RANKSIM_WORLD_H

#include <ranksim/base.h>

typedef struct rs_world rs_world;

/* One rank of a world. Identity lives in this handle, not in the thread; one thread at a time may
 * use it and what was made from it. */
typedef struct rs_rank rs_rank;

enum { RS_MAX_RANKS = 16384, RS_MAX_JOBS = 64 };

/* The order in which a floating-point reduction takes its terms. */
typedef enum rs_order {
    RS_ORDER_RANK = 0, /* ascending */
    RS_ORDER_RING = 1, /* a model of NCCL's ring; the default */
    RS_ORDER_TREE = 2, /* a model of NCCL's double tree for all-reduce, otherwise the ring */
    RS_ORDER_GLOO = 3, /* gloo's, bit for bit */
} rs_order;

typedef enum rs_rounding {
    RS_ROUND_HOP = 0,  /* to the element type after every term; the default */
    RS_ROUND_ONCE = 1, /* at the end, from f32 (from f64 for f32 elements) */
} rs_rounding;

/* ---- The world, from outside ---- */

/* NULL only when out of memory. A size outside 1..RS_MAX_RANKS, like a bad value given to a
 * setter, leaves a world whose status is RS_ERR_INVALID and which runs nothing. */
RS_API rs_world *rs_world_new(int size);

/* Every rank must have detached, or none attached. Accepts NULL. */
RS_API void rs_world_free(rs_world *world);

/* The setters must come before the first rank starts. */

/* How many threads run at once: 1..RS_MAX_JOBS. The default is the number of usable cores. */
RS_API rs_status rs_world_set_jobs(rs_world *world, int jobs);

/* Picks the next rank to run at random, and switches ranks at more places. */
RS_API rs_status rs_world_set_shuffle(rs_world *world, uint64_t seed);

RS_API rs_status rs_world_set_reduction(rs_world *world, rs_order order, rs_rounding rounding);

/* Runs `body` on a new thread for each rank, once in a world's life, and returns the world's
 * status when all have returned. Stacks are 1 MiB. */
RS_API rs_status rs_world_run(rs_world *world, void (*body)(rs_rank *rank, void *arg), void *arg);

/* For threads of your own, in place of rs_world_run: blocks until rank `index` may run. Every rank
 * must be attached once and then detached. NULL, failing the world, on a bad or repeated index. Bus
 * calls after the detach are refused. */
RS_API rs_rank *rs_world_attach(rs_world *world, int index);
RS_API void rs_rank_detach(rs_rank *rank);

/* Makes every present and later call of every rank fail with RS_ERR_INTERRUPTED. Any thread may
 * call it, but not a signal handler. */
RS_API void rs_world_interrupt(rs_world *world);

/* The outcome and its explanation ("" if there is none), final once all ranks have detached. The
 * text is the same under any schedule, and lives as long as the world. */
RS_API rs_status rs_world_status(const rs_world *world);
RS_API const char *rs_world_error(const rs_world *world);

/* The `index`th warning, or NULL past the last: code that ran here but may not on a cluster. */
RS_API const char *rs_world_warning(const rs_world *world, int index);

/* ---- A rank, from inside ---- */

RS_API int rs_rank_index(const rs_rank *rank);

/* A rank's first error sticks: its later calls do nothing and return that status, and when it
 * returns, the world fails and the other ranks unwind with RS_ERR_PEER. */
RS_API rs_status rs_rank_status(rs_rank *rank);
RS_API const char *rs_rank_error(rs_rank *rank);

/* Sets the rank's error unless it has one, and returns the status that stuck. RS_ERR_SYSTEM stops
 * the whole world at once. */
RS_API rs_status rs_rank_fail(rs_rank *rank, rs_status status, const char *message);

/* Clears an RS_ERR_INVALID whose message contains `text`, and returns true. If there is no error,
 * fails the rank with RS_ERR_CHECK; any other error stays. */
RS_API bool rs_expect_error(rs_rank *rank, const char *text);

/* Uninitialised memory, aligned to 64 bytes, from a pool that reuses large blocks and refuses to
 * outgrow the machine. NULL fails the rank. Free it before the world; rs_free accepts NULL. */
RS_API void *rs_alloc(rs_rank *rank, int64_t bytes);
RS_API void rs_free(void *block);

/* Calls task(arg, i, scratch) for each i in 0..count-1, with the help of cores that no rank wants.
 * Tasks must be independent and must not use the rank. Each gets `scratch_bytes` to itself. */
RS_API rs_status rs_parallel_for(rs_rank *rank, int64_t count, int64_t scratch_bytes,
                                 void (*task)(void *arg, int64_t index, void *scratch), void *arg);

/* Bracket a named stretch of the rank's work in the trace, if one is kept. Spans nest. */
RS_API void rs_span_begin(rs_rank *rank, const char *name);
RS_API void rs_span_end(rs_rank *rank);

#endif
