/* Tensors from the inside: handles, the storage that they share, and checked access to it. */
#ifndef RSI_TENSOR_H
#define RSI_TENSOR_H

#include <inttypes.h>
#include <ranksim/autograd.h>

#include "attachment.h"
#include "context.h"
#include "region.h"

typedef struct rsi_flight rsi_flight;
typedef struct rsi_snapshot rsi_snapshot;

typedef struct {
    rsi_context *context;
    char *data; /* NULL while evicted */
    int64_t bytes, version;
    int references;
    rs_memory_kind kind;
    bool has_raw_reader, has_raw_writer; /* from rs_data, and from rs_mutable_data */
    bool is_mask;                        /* from a comparison: what PyTorch would hold as bool */
    int64_t zeros_owed; /* so many bytes at the end are zero, but have not been written yet */
    LIST_HEAD(, rsi_flight) flights;
    LIST_HEAD(, rsi_snapshot) snapshots;
} rsi_storage;

typedef struct {
    rsi_region region;
    bool flat;
    /* Dimensions whose place an op passed on from its input. That is good enough for automatic
     * records, but a record that the user asks for goes by what the user has said. */
    unsigned inferred;
    /* Along `dim`, the local indices from `at` on lie `length` further on than the region says. So
     * the tensor is two boxes, unless the length is 0. */
    struct {
        int dim;
        int64_t at, length;
    } gap;
} rsi_placement;

struct rs_tensor {
    rsi_owned owned;
    rs_rank *rank;
    rsi_storage *storage;
    int64_t offset; /* in bytes */
    rs_dtype dtype;
    rs_shape shape;
    int64_t numel;
    rs_node *node; /* how it was computed, or where a leaf's gradient collects */
    rsi_placement placement;
    char *name;                  /* a parameter's, or NULL */
    rsi_attachment *attachments; /* of this handle alone */
};

static inline int64_t rsi_bytes_of(const rs_tensor *x)
{
    return x->numel * rs_dtype_size(x->dtype);
}

extern const rsi_owned_kind rsi_tensor_kind;

/* See rsi_live. */
static inline rs_tensor *rsi_live_tensor(const rs_tensor *x, const char *op)
{
    return rsi_live(x, &rsi_tensor_kind, op);
}

/* Whether `op` may go ahead: `x` exists, and its rank has not failed. */
static inline bool rsi_usable_by(const rs_tensor *x, const char *op)
{
    return rsi_live_tensor(x, op) && !rs_rank_status(x->rank);
}

/* The same for a tensor that the caller has made. */
static inline bool rsi_usable(const rs_tensor *x)
{
    return rsi_usable_by(x, NULL);
}

/* ---- tensor.c ---- */

/* As rsi_usable_by for all of them, but a NULL among others is an error too. */
bool rsi_all_usable(const char *op, rs_tensor *const *tensors, int count);

rsi_phrase rsi_shape_text(rs_shape shape);
bool rsi_same_shape(rs_shape a, rs_shape b);
rs_shape rsi_with_dim(rs_shape shape, int dim, int64_t size);

/* `dim` counted from the front, or -1 after an error that names `op`. */
int rsi_axis(const rs_tensor *x, int dim, const char *op);

/* The tensor as [outer, size, inner] around one dimension. */
typedef struct {
    int64_t outer, size, inner;
} rsi_fold3;
rsi_fold3 rsi_around(rs_shape shape, int dim);

/* A new handle to part of x's data, without history or placement. `first` counts x's elements. */
rs_tensor *rsi_view(const rs_tensor *x, int64_t first, rs_shape shape);

/* A new handle with the same history and placement. */
rs_tensor *rsi_alias(const rs_tensor *x);

/* A handle without history that no scope owns, for rs_release. NULL gives NULL. */
rs_tensor *rsi_hold(const rs_tensor *x);

/* Points `x` at the data of `to`, which has as many elements, and frees its old data. */
void rsi_rebind(rs_tensor *x, const rs_tensor *to);

rs_tensor *rsi_zeros(rs_rank *rank, rs_dtype dtype, rs_shape shape, rs_memory_kind kind);

/* A tensor that starts out evicted. */
rs_tensor *rsi_evicted(rs_rank *rank, rs_dtype dtype, rs_shape shape, rs_memory_kind kind);

/* ---- storage.c ---- */

rsi_storage *rsi_storage_new(rsi_context *context, int64_t bytes);
void rsi_storage_release(rsi_storage *storage);

/* The elements, or NULL if the rank has failed or fails now, with an error that names `op`. */
const void *rsi_read(const rs_tensor *x, const char *op);
void *rsi_write(rs_tensor *x, const char *op);

/* Zeroes each part only as it is reached, when it is about to come into the cache anyway. */
void rsi_zero_lazily(rs_tensor *x, const char *op);

/* Whether it is in memory, and its storage has nothing in flight. */
bool rsi_is_readable(const rs_tensor *x);

/* Counts x's storage as memory of this kind. Returns x. */
rs_tensor *rsi_count_as(rs_tensor *x, rs_memory_kind kind);

/* Eviction frees the bytes and keeps the identity: whatever has saved the tensor for backward
 * finds it again once it is refilled. rsi_refill gives the memory to write the old values into. */
void rsi_evict(rs_tensor *x);
void *rsi_refill(rs_tensor *x);

/* Until `work` ends, nothing may write `in` or touch `out`; either may be NULL. With `in_kept`, an
 * input that lies within the output may still be read. Returns `work`. */
rs_work *rsi_in_flight(rs_work *work, rs_tensor *in, rs_tensor *out, bool in_kept);

/* The tensor's present value. It shares the storage until that is written, and does not count as
 * memory in use. Another thread may read and free it while the rank is not running. */
rsi_snapshot *rsi_snapshot_take(const rs_tensor *x, const char *op);
const void *rsi_snapshot_data(const rsi_snapshot *snapshot);
void rsi_snapshot_free(rsi_snapshot *snapshot);

/* ---- placement.c ---- */

/* Passes the place of x's dimension on to y's, as inferred, if their sizes are equal. */
void rsi_infer_dim(rs_tensor *y, int y_dim, const rs_tensor *x, int x_dim);

/* The same for each dimension that both have, but `except` (-1 for none). Returns y. */
rs_tensor *rsi_infer_placement(rs_tensor *y, const rs_tensor *x, int except);

/* The placement of y, which is x from index `first` of `dim` on. */
void rsi_infer_slice(rs_tensor *y, const rs_tensor *x, int dim, int64_t first);

/* The region without what was only inferred. */
rsi_region rsi_stated_region(const rs_tensor *x);

/* As rsi_segment_at, heeding a gap. */
rsi_segment rsi_placed_segment_at(const rsi_placement *placement, int64_t local);

/* Of a tensor with a gap: the box before it (0) or after it (1), placed and without history. */
rs_tensor *rsi_box_of(const rs_tensor *x, int which);

/* ---- init.c ---- */

/* As the init functions, from `source`, which has x's global shape. `name` keys the nudge, if the
 * values are to have one, and may otherwise be NULL. */
rs_tensor *rsi_init_from(rs_tensor *x, const char *name, rsi_array source);

/* ---- backward.c ---- */

/* A backward within that of the node `outer`, through the nodes made after the `made`-th. All else
 * that it reaches must be inputs of `outer`, and gets its gradient as if from there. */
void rsi_backward_within(rs_node *outer, int64_t made, rs_tensor *y, rs_tensor *dy);

/* ---- graph.c ---- */

void rsi_node_retain(rs_node *node);
void rsi_node_release(rs_node *node);
bool rsi_has_grad_hook(const rs_tensor *leaf);

/* The present hook of the leaf `x`, or else its backward, uses the state of the handle `owner`. */
void rsi_guard_node(rs_tensor *x, const void *owner);

int rsi_input_count(const rs_node *node);

/* Gives `x` the history of an input of the node. Returns it. */
rs_tensor *rsi_as_input(rs_tensor *x, const rs_node *node, int input);

/* What an input of the node was. */
rs_shape rsi_input_shape(const rs_node *node, int input);
rs_dtype rsi_input_dtype(const rs_node *node, int input);

#endif
