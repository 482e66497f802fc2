/* A sharded tensor from the inside. */
#ifndef RSI_LAYOUT_H
#define RSI_LAYOUT_H

#include <ranksim/sharded.h>

#include "exchange.h"

typedef enum { RSI_REPLICATE, RSI_SHARD, RSI_PARTIAL } rsi_placement_kind;

/* How a tensor lies along one mesh dimension: DTensor's Placement. */
typedef struct {
    rsi_placement_kind kind;
    int dim;
    bool as_last; /* written -1, which ColossalAI tells from the same dimension written positive */
    rs_op op;
} rsi_mesh_placement;

typedef struct {
    int count;
    rsi_mesh_placement along[RS_MAX_MESH_DIMS];
} rsi_layout;

struct rs_sharded {
    rsi_owned owned;
    rs_tensor *local;
    rs_mesh *mesh;
    rs_shape shape;
    rsi_layout layout;
    char text[RS_MAX_MESH_DIMS * sizeof "Pproduct,"];
};

typedef struct {
    int64_t first, length;
} rsi_stretch;

/* One member's chunk of `length` indices, as torch.chunk cuts: 5 over 4 gives 2, 2, 1, 0. */
rsi_stretch rsi_chunk(int64_t length, int members, int member);

/* The caller's indices of a dimension, after the first `mesh_dims` have cut it. Cuts nest: 5 under
 * "S0,S0" on a 2x2 mesh gives 2, 1, 1, 1. */
rsi_stretch rsi_own_stretch(rs_mesh *mesh, const rsi_layout *layout, int mesh_dims, rs_shape shape,
                            int dim);

rs_shape rsi_local_shape(rs_mesh *mesh, const rsi_layout *layout, rs_shape shape);
bool rsi_read_layout(rsi_layout *layout, const char *text, rs_rank *rank, rs_mesh *mesh,
                     rs_shape shape);

/* See rsi_live. */
rs_sharded *rsi_live_sharded(const rs_sharded *x, const char *op);

rs_sharded *rsi_sharded_new(rs_tensor *local, rs_mesh *mesh, const rsi_layout *layout,
                            rs_shape shape);

/* redistribute.c: the local tensor under another layout. */
rs_tensor *rsi_lay_out(const rs_sharded *x, const rsi_layout *target);

#endif
