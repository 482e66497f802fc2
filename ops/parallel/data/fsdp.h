/* FSDP's state, which fsdp_wrap.c builds and fsdp.c runs. */
#ifndef RSI_FSDP_H
#define RSI_FSDP_H

#include "module.h"

typedef struct rsi_fsdp rsi_fsdp;

typedef struct {
    rs_tensor *whole;     /* the model's parameter: a view of the unit's flat vector */
    rs_tensor *shard;     /* the optimizer's: a view of the unit's shard, which may be empty */
    int64_t offset;       /* of `whole` in the flat vector */
    int64_t shard_offset; /* of `shard` in the unit's */
} rsi_fsdp_param;

typedef struct {
    rsi_fsdp *owner;
    const char *name;
    rs_tensor *flat, *shard;
    rsi_fsdp_param *params;
    int count;
    rs_tensor *trainable; /* any such parameter, or NULL */
    bool frees_after_forward;
    int64_t began; /* its first call in the latest pass, by the owner's clock */
    bool in_backward;
    int64_t done_before; /* `began`, for the pass that backward is in */
} rsi_fsdp_unit;

struct rsi_fsdp {
    rs_rank *rank;
    rs_module *root;
    rs_group *group, *replicas;
    rs_dtype param_dtype, reduce_dtype;
    rsi_fsdp_unit *units; /* the root first */
    int unit_count;
    bool in_backward;
    int64_t clock;      /* ticks when a unit is entered */
    int64_t pass_began; /* a pass is one forward of the root */
};

/* Around each unit's forward; the argument is the unit. */
extern const rsi_wrapping rsi_fsdp_wrapping;

/* Notes that backward has reached the unit. Also the gradient hook of its parameters. */
void rsi_fsdp_join_backward(void *unit);

#endif
