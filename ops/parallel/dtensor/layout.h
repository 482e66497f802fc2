/* A sharded tensor from the inside. */
#ifndef RSI_LAYOUT_H
#define RSI_LAYOUT_H

#include <ranksim/sharded.h>

#include "exchange.h"

typedef enum { RSI_REPLICATE, RSI_SHARD, RSI_PARTIAL } rsi_spread_kind;

/* How a tensor lies along one mesh dimension. */
typedef struct {
    rsi_spread_kind kind;
    int dim;
    bool as_last; /* written -1, which ColossalAI tells from the same dimension written positive */
    rs_op op;
} rsi_spread;

typedef struct {
    int count;
    rsi_spread along[RS_MAX_MESH_DIMS];
} rsi_layout;

struct rs_sharded {
    rs_tensor *local;
    rs_mesh *mesh;
    rs_shape shape;
    rsi_layout layout;
    char text[RS_MAX_MESH_DIMS * sizeof "Pproduct,"];
};

typedef struct {
    int64_t first, length;
} rsi_stretch;

/* One member's chunk of `length` indices. */
rsi_stretch rsi_chunk(int64_t length, int members, int member);

/* The caller's indices of a dimension, after the first `mesh_dims` have cut it. */
rsi_stretch rsi_own_stretch(rs_mesh *mesh, const rsi_layout *layout, int mesh_dims, rs_shape shape,
                            int dim);

rs_shape rsi_local_shape(rs_mesh *mesh, const rsi_layout *layout, rs_shape shape);
bool rsi_read_layout(rsi_layout *layout, const char *text, rs_rank *rank, rs_mesh *mesh,
                     rs_shape shape);
rs_sharded *rsi_sharded_new(rs_tensor *local, rs_mesh *mesh, const rsi_layout *layout,
                            rs_shape shape);

/* redistribute.c: the local tensor under another layout. */
rs_tensor *rsi_lay_out(const rs_sharded *x, const rsi_layout *target);

#endif
