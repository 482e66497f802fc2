/* Small f64 networks, and their batches. Two that are built alike start equal, so each rank can
 * keep a plain copy as its own reference. */
#ifndef TEST_NETS_H
#define TEST_NETS_H

#include "in_ranks.h"

/* Sums in another order, over a few steps. */
#define F64_TOLERANCE 1e-11

typedef enum { DDP, SEPARATE, FULL_SHARD, GRAD_OP, HYBRID, WRAPPER_KINDS } wrapper_kind;

/* A square linear layer that is a unit of FSDP. */
rs_module *layer(rs_rank *r, const char *name, int64_t width);

/* Such layers in a row, named "a", "b" and so on, with a GELU after each. */
rs_module *chain(rs_rank *r, int layers, int64_t width);

/* An identity that calls `hook` when backward passes through it. */
rs_module *probe(rs_rank *r, void (*hook)(rs_rank *r, void *arg), void *arg);

/* A layer that leaves out its bias, or with `weight` off is an identity. */
rs_module *partly_used_layer(rs_rank *r, const char *name, int64_t width, bool weight, bool bias);

rs_module *wrap(rs_module *module, rs_rank *r, wrapper_kind kind, int64_t bucket_bytes,
                int replicas);

/* One row for each rank; this rank's row of it. */
rs_tensor *joined_batch(rs_rank *r, int step, int64_t width);
rs_tensor *own_batch(rs_rank *r, int step, int64_t width);

rs_tensor *loss_of(rs_module *module, rs_tensor *x);

/* Every gradient of the DDP `module` must be `plain`'s. */
void check_same_grads(rs_rank *r, rs_module *module, rs_module *plain);

/* Under any wrapper: the two must compute the same function. */
void check_same_outputs(rs_rank *r, rs_module *module, rs_module *plain, int64_t width);

#endif
