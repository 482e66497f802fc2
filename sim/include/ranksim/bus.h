/* Collectives and messages on typed buffers.
 *
 * Matching. A group's k-th collective pairs with the k-th of every other member, blocking or not,
 * and all must agree on kind, counts, dtype, operator, root and label. Messages pair in order for
 * each (group, source, destination, tag), and a send completes only once its receive is posted.
 *
 * Blocking and async. With `work` NULL a call blocks. Otherwise it returns at once, and its result
 * is delivered by rs_wait(*work), never earlier: until then a float output holds NaN, and a write
 * to either buffer is an error.
 *
 * Arguments. Counts are in elements and may be 0. Roots and peers are positions in the group. A
 * "block" is one member's share of a buffer; in the _v forms `counts` has the size of each, and
 * is the same on all members. Buffers may overlap only as a declaration allows.
 *
 * An error sticks to the rank (see rs_rank_status) and leaves *work NULL. */
#ifndef RANKSIM_BUS_H
#define RANKSIM_BUS_H

#include <ranksim/dtype.h>
#include <ranksim/group.h>

typedef struct rs_work rs_work;

/* Nobody's wait ends before everybody has called. */
RS_API rs_status rs_bus_barrier(rs_group *group, rs_work **work);

/* Everybody's `data` becomes the root's. */
RS_API rs_status rs_bus_broadcast(rs_group *group, void *data, int64_t count, rs_dtype dtype,
                                  int root, rs_work **work);

/* The root's `out` becomes the reduction of every `in`; others may pass NULL. `out` may be `in`. */
RS_API rs_status rs_bus_reduce(rs_group *group, const void *in, void *out, int64_t count,
                               rs_dtype dtype, rs_op op, int root, rs_work **work);

/* Every `out` becomes the reduction of every `in`, with the same bits. `out` may be `in`. */
RS_API rs_status rs_bus_all_reduce(rs_group *group, const void *in, void *out, int64_t count,
                                   rs_dtype dtype, rs_op op, rs_work **work);

/* Block i of every `out` becomes member i's `in`, which may be the caller's own block of `out`.
 * The _v form joins `rows` rows at once: `in` is [rows, counts[i]] and `out` is [rows, total]. */
RS_API rs_status rs_bus_all_gather(rs_group *group, const void *in, void *out, int64_t count,
                                   rs_dtype dtype, rs_work **work);
RS_API rs_status rs_bus_all_gather_v(rs_group *group, const void *in, void *out,
                                     const int64_t *counts, int64_t rows, rs_dtype dtype,
                                     rs_work **work);

/* As all-gather, to the root alone; others may pass NULL for `out`. */
RS_API rs_status rs_bus_gather(rs_group *group, const void *in, void *out, int64_t count,
                               rs_dtype dtype, int root, rs_work **work);
RS_API rs_status rs_bus_gather_v(rs_group *group, const void *in, void *out, const int64_t *counts,
                                 rs_dtype dtype, int root, rs_work **work);

/* Member i's `out` becomes block i of the root's `in`; others may pass NULL for `in`. The root's
 * `out` may be its own block of `in`. */
RS_API rs_status rs_bus_scatter(rs_group *group, const void *in, void *out, int64_t count,
                                rs_dtype dtype, int root, rs_work **work);
RS_API rs_status rs_bus_scatter_v(rs_group *group, const void *in, void *out, const int64_t *counts,
                                  rs_dtype dtype, int root, rs_work **work);

/* Member i's `out` becomes the reduction of block i of every `in`. `count` is the size of a block.
 * `out` may be the caller's own block of `in`. */
RS_API rs_status rs_bus_reduce_scatter(rs_group *group, const void *in, void *out, int64_t count,
                                       rs_dtype dtype, rs_op op, rs_work **work);
RS_API rs_status rs_bus_reduce_scatter_v(rs_group *group, const void *in, void *out,
                                         const int64_t *counts, rs_dtype dtype, rs_op op,
                                         rs_work **work);

/* Block j of member i's `in` becomes block i of member j's `out`. In the _v form the counts are
 * the caller's own: i's send_counts[j] must equal j's receive_counts[i]. */
RS_API rs_status rs_bus_all_to_all(rs_group *group, const void *in, void *out, int64_t count,
                                   rs_dtype dtype, rs_work **work);
RS_API rs_status rs_bus_all_to_all_v(rs_group *group, const void *in, void *out,
                                     const int64_t *send_counts, const int64_t *receive_counts,
                                     rs_dtype dtype, rs_work **work);

/* One message. Both sides must agree on count, dtype and label. */
RS_API rs_status rs_bus_send(rs_group *group, const void *in, int64_t count, rs_dtype dtype,
                             int peer, int tag, rs_work **work);
RS_API rs_status rs_bus_recv(rs_group *group, void *out, int64_t count, rs_dtype dtype, int peer,
                             int tag, rs_work **work);

/* The calls between these two progress together, as in an NCCL group. Those with `work` NULL do
 * not block, and the outermost rs_batch_end waits for them. */
RS_API rs_status rs_batch_begin(rs_rank *rank);
RS_API rs_status rs_batch_end(rs_rank *rank);

/* Names what the rank's next call moves. Members that give a label must give the same one, which
 * catches two calls of one shape in swapped order. */
RS_API void rs_label(rs_rank *rank, const char *label);

/* Says where the rank's next call comes from, such as "train.py:12", for diagnoses. */
RS_API void rs_call_site(rs_rank *rank, const char *site);

/* Blocks until the work is complete and delivers its result. Wait for each work exactly once, in
 * any order. NULL is nothing to wait for. */
RS_API rs_status rs_wait(rs_work *work);

#endif
