/* The autograd graph, shared by graph.c, which builds it, and backward.c, which walks it. */
#ifndef RSI_GRAPH_H
#define RSI_GRAPH_H

#include "tensor.h"

enum { RSI_MAX_SAVED = 6 };

/* A gradient that a collective is still working on. */
typedef struct rsi_late_grad {
    rs_tensor *grad;
    rs_dtype dtype; /* that it must be converted to */
    rs_work *work;
    STAILQ_ENTRY(rsi_late_grad) link;
} rsi_late_grad;

typedef struct {
    rs_node *node; /* NULL if the input needs no gradient */
    rs_shape shape;
    rs_dtype dtype;
} rsi_edge;

struct rs_node {
    rs_rank *rank;
    const char *name;
    rs_backward_fn *backward; /* NULL for a leaf */
    int references;
    int64_t sequence; /* 0 for a leaf */
    bool spent;
    rsi_guard guard; /* of `backward` or `hook` */

    rs_tensor *saved[RSI_MAX_SAVED];
    int64_t saved_versions[RSI_MAX_SAVED];
    void *state;

    rs_tensor *grad; /* a leaf's, or one that is retained */
    bool retains_grad;

    /* A leaf's */
    void (*hook)(void *arg);
    void *hook_arg;

    /* During one backward */
    int64_t visited_in, found_at;
    bool running;
    int consumers_left;
    rs_tensor *incoming;
    STAILQ_HEAD(, rsi_late_grad) late;
    rs_node *next; /* in a work list */

    int input_count;
    rsi_edge inputs[];
};

void rsi_forget_saved(rs_node *node);

#endif
