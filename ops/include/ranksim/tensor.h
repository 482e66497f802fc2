/* Contiguous row-major tensors, their lifetimes, initial values and placements.
 *
 * Errors. A rank's first error sticks (see rs_rank_status). From then on every op does nothing and
 * returns NULL, and every op accepts NULL, so rank code needs no checks. Getters give 0 or NaN.
 *
 * Lifetimes. A handle belongs to the innermost scope that was open when it was made, and so does
 * every module and optimizer. Steps, modules' forwards and backward nodes each have a scope. Using
 * a handle after its scope has ended is an error.
 *
 * Dimensions may be negative, to count from the last. */
#ifndef RANKSIM_TENSOR_H
#define RANKSIM_TENSOR_H

#include <ranksim/bus.h>

typedef struct rs_tensor rs_tensor;

enum { RS_MAX_DIMS = 8 };

typedef struct rs_shape {
    int ndim;
    int64_t dims[RS_MAX_DIMS];
} rs_shape;

#define RS_SHAPE(...)                                                                              \
    ((rs_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define RS_SCALAR ((rs_shape){0, {0}})

/* Stands for two arguments: an array of tensors and its length. */
#define RS_TENSORS(...)                                                                            \
    (rs_tensor *[]){__VA_ARGS__}, (int)(sizeof((rs_tensor *[]){__VA_ARGS__}) / sizeof(rs_tensor *))

/* ---- The rank's settings; a scenario's come from --dtype and --seed ---- */

/* The dtype of new parameters and of rs_randn; f32 unless set. */
RS_API rs_dtype rs_default_dtype(rs_rank *rank);
RS_API void rs_set_default_dtype(rs_rank *rank, rs_dtype dtype);
RS_API void rs_set_seed(rs_rank *rank, uint64_t seed);

/* ---- Scopes ---- */

RS_API void rs_scope_begin(rs_rank *rank);

/* Frees what the scope owns except `result`, which passes to the enclosing scope. Returns it. */
RS_API rs_tensor *rs_scope_end(rs_rank *rank, rs_tensor *result);

/* Zeroed memory that the current scope owns. */
RS_API void *rs_scope_alloc(rs_rank *rank, int64_t bytes);

/* Another handle to the same tensor, which lives until rs_release or the rank's end. */
RS_API rs_tensor *rs_keep(rs_tensor *x);

/* Frees a handle before its scope would. It is an error if that is a module's parameter. */
RS_API void rs_release(rs_tensor *x);

/* ---- Making tensors ---- */

/* Uninitialised: write every element before reading any. */
RS_API rs_tensor *rs_empty(rs_rank *rank, rs_dtype dtype, rs_shape shape);
RS_API rs_tensor *rs_full(rs_rank *rank, rs_dtype dtype, rs_shape shape, double value);

/* A copy of `elements`, which are of `dtype`. */
RS_API rs_tensor *rs_from_array(rs_rank *rank, rs_dtype dtype, rs_shape shape,
                                const void *elements);

/* The i64 vector first, first + 1, and so on up to end - 1. */
RS_API rs_tensor *rs_arange(rs_rank *rank, int64_t first, int64_t end);

/* The init functions overwrite `x` and return it. A value depends only on the seed, `name`, the
 * step and the element's global index, so a tensor with a placement is born as its slice of the
 * whole. If the run has loaded a tensor called `name`, they take its values instead: it must have
 * the global shape, or inside a step [steps, ...global shape]. */
RS_API rs_tensor *rs_init_normal(rs_tensor *x, const char *name, double mean, double std);
RS_API rs_tensor *rs_init_uniform(rs_tensor *x, const char *name, double low, double high);
RS_API rs_tensor *rs_init_constant(rs_tensor *x, const char *name, double value);

/* Whole numbers from 0 to bound - 1. A loaded value outside them is an error. */
RS_API rs_tensor *rs_init_integers(rs_tensor *x, const char *name, int64_t bound);

/* A new standard normal tensor of the default dtype, by rs_init_normal. */
RS_API rs_tensor *rs_randn(rs_rank *rank, const char *name, rs_shape shape);

/* ---- Looking at tensors ---- */

RS_API rs_rank *rs_rank_of(const rs_tensor *x);
RS_API rs_dtype rs_dtype_of(const rs_tensor *x);
RS_API rs_shape rs_shape_of(const rs_tensor *x);
RS_API int rs_ndim(const rs_tensor *x);
RS_API int64_t rs_dim(const rs_tensor *x, int dim);
RS_API int64_t rs_numel(const rs_tensor *x);

/* The only element, or the one at a flat index. */
RS_API double rs_item(const rs_tensor *x);
RS_API double rs_at(const rs_tensor *x, int64_t index);

/* Text for printing, such as "f32 [2, 2] [[1, 2], [3, 4]]", which the current scope owns. Of over
 * 1,000 elements it shows three at each end of a dimension. "" after an error. */
RS_API const char *rs_to_text(const rs_tensor *x);

/* The elements, for your own kernels and for the bus. Either call fails if async work has the
 * tensor in flight; later uses of the pointer cannot be checked. */
RS_API const void *rs_data(const rs_tensor *x);
RS_API void *rs_mutable_data(rs_tensor *x);

/* ---- Placements ----
 * A placement says which part of a global tensor this one is; without one it is the whole. Each
 * function gives a new handle to the same data and autograd history, and communicates nothing.
 * They combine across dimensions; on one dimension the latest stands. */

/* One of equal parts of `dim`, in group order. */
RS_API rs_tensor *rs_as_shard(rs_tensor *x, rs_group *group, int dim);

/* Starts at index `first` of a dimension whose global size is `size`. Slices may be uneven,
 * overlapping or empty. */
RS_API rs_tensor *rs_as_slice(rs_tensor *x, int dim, int64_t first, int64_t size);

/* Holds these `indices` of a dimension whose global size is `size`. They ascend in one stretch or,
 * as a zigzag shard's do, in two. Only one dimension can have two, and none of a parameter. */
RS_API rs_tensor *rs_as_indices(rs_tensor *x, int dim, const rs_tensor *indices, int64_t size);

/* One term of a reduction over the group. Several groups must use one operator. */
RS_API rs_tensor *rs_as_partial(rs_tensor *x, rs_group *group, rs_op op);

/* A flat piece: the 1-D `x` is a stretch of the flattened `whole`, from its element `first`, as the
 * shards of FSDP and ZeRO are. `whole` may have a placement of its own. */
RS_API rs_tensor *rs_as_flat_piece(rs_tensor *x, const rs_tensor *whole, int64_t first);

/* By the placement: a dimension's global size, and where this tensor starts in it. Both refuse a
 * flat piece, which has rs_flat_first. */
RS_API int64_t rs_global_dim(const rs_tensor *x, int dim);
RS_API int64_t rs_global_first(const rs_tensor *x, int dim);

/* Of a flat piece: the element of its whole at which it starts; -1 for any other tensor. It sets
 * `*whole` to that whole's shape, or else to x's own, unless `whole` is NULL. */
RS_API int64_t rs_flat_first(const rs_tensor *x, rs_shape *whole);

/* ---- Memory ---- */

typedef enum rs_memory_kind {
    RS_MEMORY_PARAMETERS = 0,
    RS_MEMORY_GRADIENTS = 1,
    RS_MEMORY_OPTIMIZER = 2,
    RS_MEMORY_ACTIVATIONS = 3, /* every other tensor */
    RS_MEMORY_TOTAL = 4,
} rs_memory_kind;

/* Bytes of the rank's tensors, now and at most so far. Scratch, staging and records don't count. */
RS_API int64_t rs_memory_live(rs_rank *rank, rs_memory_kind kind);
RS_API int64_t rs_memory_peak(rs_rank *rank, rs_memory_kind kind);

#endif
