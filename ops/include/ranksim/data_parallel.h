/* Data parallelism: each member of a group trains on its own batch, and gradients are averaged.
 * Wrapping is a collective, which refuses, by name, parameters whose shapes differ between members.
 * The wrapping lasts as long as the module. */
#ifndef RANKSIM_DATA_PARALLEL_H
#define RANKSIM_DATA_PARALLEL_H

#include <ranksim/module.h>

/* ---- DDP ---- */

/* Gives every member the first one's parameters, and returns `module`. From now on a backward
 * through it leaves the members' average in every gradient. Buckets of gradients are reduced while
 * backward runs, from the last parameter to the first. The first has 1 MiB and the rest 25 MiB. */
RS_API rs_module *rs_ddp(rs_module *module, rs_group *group);

/* `bucket_bytes` is every bucket's size, or 0 for the above. Without `find_unused`, a parameter
 * that gets no gradient is an error; with it, that member contributes zeros. */
RS_API rs_module *rs_ddp_with(rs_module *module, rs_group *group, int64_t bucket_bytes,
                              bool find_unused);

/* MMEngine's separate wrapper: rs_ddp_with on each child that has a trainable parameter, so that
 * each can have a backward and an optimizer of its own. Parameters that the module holds itself,
 * outside any child, are not averaged. */
RS_API rs_module *rs_separate_ddp(rs_module *module, rs_group *group, int64_t bucket_bytes,
                                  bool find_unused);

/* Whether this very module is under DDP, or is a unit of FSDP. */
RS_API bool rs_is_wrapped(const rs_module *module);

/* DDP's no_sync, for the module and all below it: after a forward with `sync` off, backward only
 * adds to the local gradients. FSDP reduces every time. */
RS_API void rs_set_grad_sync(rs_module *module, bool sync);

/* ---- FSDP ---- */

typedef enum rs_sharding {
    RS_FULL_SHARD = 0,    /* a unit's weights are freed after its forward, and gathered again */
    RS_SHARD_GRAD_OP = 1, /* they stay until its backward */
} rs_sharding;

/* Marks a module as a unit, whose parameters are gathered and reduced together, and returns it.
 * What is in no other unit, or is shared between modules, is in the root's. */
RS_API rs_module *rs_fsdp_unit(rs_module *module);

/* A module that computes what `module` does. Its parameters, for an optimizer, are this rank's 1-D
 * shards of the original ones, which are in memory only while in use. Nothing is broadcast. Members
 * must call the same units in the same order. The rank's memory peaks start anew. */
RS_API rs_module *rs_fsdp(rs_module *module, rs_group *group, rs_sharding sharding);

/* Hybrid sharding also averages each shard over `replicas`, unless NULL. Units compute in
 * `param_dtype` and reduce in `reduce_dtype`; the shards and their gradients keep their dtype. */
RS_API rs_module *rs_fsdp_with(rs_module *module, rs_group *group, rs_sharding sharding,
                               rs_group *replicas, rs_dtype param_dtype, rs_dtype reduce_dtype);

#endif
