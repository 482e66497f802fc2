/* What the bugs share: a small model, its data, plain training on one rank, and their options. Each
 * bug is wrong by default and right under --fixed, so search a file for "fixed" to find it. */
#ifndef RS_BUGS_TWINS_H
#define RS_BUGS_TWINS_H

#include <stdio.h>

#include "../builtin/preparing.h"

enum { LAYERS = 3 };

static inline rs_tensor *layer_forward(rs_module *self, rs_tensor *x)
{
    return rs_tanh(rs_linear(x, rs_param_at(self, 0), NULL));
}

/* "fc<number>": one square weight, and tanh. */
static inline rs_module *new_layer(rs_rank *r, int number)
{
    char name[16];
    snprintf(name, sizeof name, "fc%d", number);
    int64_t width = rs_int(r, "width");
    rs_module *layer = rs_module_new(r, name, layer_forward, NULL, 0);
    rs_tensor *weight = rs_empty(r, rs_default_dtype(r), RS_SHAPE(width, width));
    rs_init_normal(rs_add_param(layer, "weight", weight), NULL, 0, 1 / sqrt((double)width));
    return layer;
}

static inline rs_module *new_model(rs_rank *r)
{
    rs_module *layers[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        layers[i] = new_layer(r, i + 1);
    return rs_sequential(r, layers, LAYERS);
}

static inline int64_t batch_rows(rs_rank *r)
{
    return rs_int(r, "rows") * rs_int(r, "ranks");
}

/* This member's rows of the step's batch. */
static inline rs_tensor *own_rows(rs_group *group, const char *name)
{
    rs_rank *r = rs_group_owner(group);
    rs_shape shape = RS_SHAPE(batch_rows(r) / rs_group_size(group), rs_int(r, "width"));
    return rs_init_normal(rs_as_shard(rs_empty(r, rs_default_dtype(r), shape), group, 0), name, 0,
                          1);
}

/* The mean over this member's rows. */
static inline rs_tensor *own_loss(rs_module *model, rs_group *group)
{
    return rs_mse_loss(rs_forward(model, own_rows(group, "x")), own_rows(group, "target"));
}

/* This member's equal part of the flattened `x`, sharing its data and knowing its place. */
static inline rs_tensor *own_part(rs_tensor *x, rs_group *group)
{
    int64_t count = rs_numel(x) / rs_group_size(group), first = count * rs_group_index(group);
    return rs_as_flat_piece(rs_slice(rs_reshape(rs_detach(x), RS_SHAPE(-1)), 0, first, count), x,
                            first);
}

static inline void record_grad(rs_tensor *param, rs_tensor *grad)
{
    char name[64];
    snprintf(name, sizeof name, "%s.grad", rs_name_of(param));
    rs_record(rs_rank_of(param), name, grad);
}

/* Ends a step: updates, records, and clears the gradients. `loss` is this member's mean. */
static inline void finish_step(rs_optim *optim, rs_tensor *loss, rs_group *group)
{
    rs_rank *r = rs_group_owner(group);
    rs_optim_step(optim);
    rs_record_params(r, rs_optim_params(optim));
    rs_record(r, "loss", rs_as_partial(loss, group, RS_AVG));
    rs_zero_grad(optim);
}

/* The reference, for a world of one rank. */
static inline void train_alone(rs_rank *r, rs_optim *optim)
{
    while (rs_next_step(r)) {
        rs_tensor *loss = own_loss(rs_optim_params(optim), rs_world_group(r));
        rs_backward(loss);
        finish_step(optim, loss, rs_world_group(r));
    }
}

static inline void plain_sgd(rs_rank *r)
{
    train_alone(r, rs_sgd(new_model(r), rs_real(r, "lr")));
}

/* For `run`; verify needs no tolerance. A result has been through a few roundings in each layer,
 * forward and backward, and one for each rank in a reduction. A gradient's terms are about
 * 1 / width, and may cancel. */
static inline void compare_twins(rs_scenario *s, rs_rank *r, bool adam)
{
    double width = (double)rs_int(r, "width");
    double bound = rounding_bound(rs_default_dtype(r), 8.0 * LAYERS + (double)rs_int(r, "ranks"),
                                  width + (double)batch_rows(r));
    if (!adam)
        rs_compare(s, "parallel", "single", "*", bound, bound / width);
    else
        compare_training(s, r, "parallel", "single", "*.weight", bound, 1 / width, true);
}

static inline void prepare_twins(rs_scenario *s, rs_rank *r)
{
    compare_twins(s, r, false);
}

/* For a bug that cuts the weights into equal parts. */
static inline void prepare_cut_weights(rs_scenario *s, rs_rank *r)
{
    require_multiple(r, "width", "--ranks", rs_int(r, "ranks"));
    prepare_twins(s, r);
}

static inline void declare_fixed(rs_scenario *s, void (*single)(rs_rank *r),
                                 void (*parallel)(rs_rank *r))
{
    rs_param_switch(s, "fixed", false, "run the correct twin");
    rs_defaults(s, "ranks=2");
    rs_limits(s, "ranks=2..1024");
    rs_fuzz_ranges(s, "ranks=2..8");
    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
}

static inline void declare_twins(rs_scenario *s, void (*single)(rs_rank *r),
                                 void (*parallel)(rs_rank *r))
{
    declare_fixed(s, single, parallel);
    rs_param_int(s, "rows", 4, "rows of the batch for each rank");
    rs_param_int(s, "width", 12, "features");
    rs_limits(s, "rows=1..4096 width=2..4096");
    rs_fuzz_ranges(s, "rows=1..6 width=2..16");
    rs_prepare(s, prepare_twins);
}

/* For a bug that also updates its weights. */
static inline void declare_training(rs_scenario *s, void (*single)(rs_rank *r),
                                    void (*parallel)(rs_rank *r))
{
    declare_twins(s, single, parallel);
    rs_param_real(s, "lr", 0.05, "learning rate");
}

#endif
