/* Tensors laid out over a mesh, as in PyTorch's DTensor and ColossalAI's ColoTensor.
 *
 * A layout has an entry for each mesh dimension, such as "S0,R":
 *   R     replicated: equal copies.
 *   S<d>  dimension d is cut into chunks of ceil(size / members), so the last may be short or
 *         empty. Several mesh dimensions may cut one tensor dimension, the first outermost.
 *   P     partial: each member holds a term of a sum; also Pavg, Pproduct, Pmin and Pmax. A layout
 *         uses one of these operators at most.
 *
 * A gradient is that of the global value. It is laid out like its tensor, but whole where that is
 * partial. Handles belong to the current scope. All members of the mesh make the same calls. */
#ifndef RANKSIM_SHARDED_H
#define RANKSIM_SHARDED_H

#include <ranksim/autograd.h>

typedef struct rs_sharded rs_sharded;

/* Takes `local` to be this rank's part of a tensor of the global `shape`. */
RS_API rs_sharded *rs_from_local(rs_tensor *local, rs_mesh *mesh, const char *layout,
                                 rs_shape shape);

/* Lays out a tensor that every member holds whole. */
RS_API rs_sharded *rs_distribute(rs_tensor *whole, rs_mesh *mesh, const char *layout);

/* This rank's part, with its placement; and the whole tensor, which may communicate. */
RS_API rs_tensor *rs_to_local(const rs_sharded *x);
RS_API rs_tensor *rs_full_tensor(rs_sharded *x);

/* With dimensions counted from the front. */
RS_API const char *rs_layout_of(const rs_sharded *x);
RS_API rs_shape rs_global_shape(const rs_sharded *x);

/* From any layout to any other, by an all-gather, an all-to-all, an all-reduce, a reduce-scatter or
 * nothing for each mesh dimension. A change of reduction operator takes two such rounds. */
RS_API rs_sharded *rs_redistribute(rs_sharded *x, const char *layout);

typedef enum rs_view_rule {
    /* Stays sharded if cut along dimension 0, or along -1 written so, and that size is kept. */
    RS_VIEW_COLOSSAL = 0,
    /* Stays sharded if the cut dimension leads the run of dimensions that merge or split, and
     * refuses uneven cuts of those. Where DTensor would give a strided shard, this gathers. */
    RS_VIEW_DTENSOR = 1,
} rs_view_rule;

/* A reshape to the global `shape`, in which one size may be -1. */
RS_API rs_sharded *rs_view(rs_sharded *x, rs_shape shape, rs_view_rule rule);

/* What rs_view would do with a tensor of shape `from` cut into `parts` along `dim`: the dimension
 * that is cut afterwards, or -1 if it gathers. It fails the rank where rs_view would. */
RS_API int rs_dim_after_view(rs_rank *rank, rs_shape from, int dim, int parts, rs_shape to,
                             rs_view_rule rule);

#endif
