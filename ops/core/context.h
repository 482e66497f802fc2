/* What ops/ keeps for each rank. Whatever runs the rank may set the fields marked as settings. */
#ifndef RSI_CONTEXT_H
#define RSI_CONTEXT_H

#include <ranksim/tensor.h>
#include <sys/queue.h>

#include "arithmetic.h"
#include "array.h"
#include "layer.h"
#include "scope.h"

/* Initial values that a user has supplied. */
typedef struct {
    const char *path; /* of their file, for messages */
    rs_dtype dtype;
    rs_shape shape;
    const void *data; /* not necessarily aligned; NULL if there are none */
} rsi_loaded;

typedef enum {
    RSI_SEE_OUTPUT,    /* of a named module, after its forward */
    RSI_SEE_GRADIENT,  /* before an optimizer's step */
    RSI_SEE_PARAMETER, /* after it */
} rsi_observation;

/* Stands around an optimizer's update of one parameter, or of this rank's shard of it. */
typedef struct {
    /* Returns the gradient to use, which must stay valid until `after`. */
    rsi_array (*before)(const rs_tensor *param, rsi_array weights, const rs_tensor *gradient);

    /* True if it has replaced the new weights. `holder` is the tensor that they are, or NULL. */
    bool (*after)(const rs_tensor *param, rsi_array weights, const rs_tensor *holder);
} rsi_update_watcher;

typedef struct rsi_hook {
    void (*call)(void *arg);
    void *arg;
    STAILQ_ENTRY(rsi_hook) link;
} rsi_hook;

struct rsi_context {
    rs_rank *rank;

    /* Settings */
    uint64_t seed;
    int64_t step, steps; /* the step is 0 during set-up */
    rs_dtype dtype;
    /* Initial values are multiplied by 1 + nudge * u, u uniform in [-1, 1), to measure how far
     * rounding alone can move a result. */
    double nudge;
    uint64_t nudge_seed;
    /* Any may be NULL. `name` is the module's or the parameter's. */
    rsi_loaded (*find_loaded)(rs_rank *rank, const char *name);
    void (*observe)(rs_rank *rank, rsi_observation what, const char *name, rs_tensor *x);
    const rsi_update_watcher *update_watcher;
    void *user; /* for those three */

    TAILQ_HEAD(rsi_owned_list, rsi_owned) owned; /* by depth */
    int depth;
    bool ending;                         /* the outermost scope too */
    struct rsi_freed_names *freed_names; /* opaque; see scope.c */

    bool grad_enabled, in_backward, autocast;
    rs_dtype autocast_dtype;
    int64_t nodes_made, backwards_run;
    STAILQ_HEAD(, rsi_hook) after_backward;

    int64_t live[RS_MEMORY_TOTAL + 1], peak[RS_MEMORY_TOTAL + 1];
};

/* Made on first use. NULL only for a NULL rank or when out of memory. */
rsi_context *rsi_context_of(rs_rank *rank);

/* The context of a rank that has not failed, or else NULL. */
rsi_context *rsi_healthy_context(rs_rank *rank);

/* A zeroed handle that begins with an rsi_owned and belongs to the current scope. */
void *rsi_own(rs_rank *rank, size_t bytes, const rsi_owned_kind *kind);

static inline void *rsi_nothing(rs_status ignored)
{
    return NULL;
}

/* Fails the rank with RS_ERR_INVALID, and gives NULL. */
#define rsi_refuse(rank, ...) rsi_nothing(rsi_fail(rank, RS_ERR_INVALID, __VA_ARGS__))

/* Counts bytes of a kind as taken or, if negative, given back. */
void rsi_count_memory(rsi_context *context, rs_memory_kind kind, int64_t bytes);

#endif
