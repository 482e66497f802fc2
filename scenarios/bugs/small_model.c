#include "small_model.h"

#include <math.h>
#include <stdio.h>

static rs_tensor *layer_forward(rs_module *self, rs_tensor *x)
{
    return rs_tanh(rs_linear(x, rs_param_at(self, 0), NULL));
}

rs_module *new_layer(rs_rank *r, int number)
{
    char name[16];
    snprintf(name, sizeof name, "fc%d", number);
    int64_t width = rs_int(r, "width");
    rs_module *layer = rs_module_new(r, name, layer_forward, NULL, 0);
    rs_tensor *weight = rs_empty(r, rs_default_dtype(r), RS_SHAPE(width, width));
    rs_init_normal(rs_add_param(layer, "weight", weight), NULL, 0, 1 / sqrt((double)width));
    return layer;
}

rs_module *new_model(rs_rank *r)
{
    rs_module *layers[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        layers[i] = new_layer(r, i + 1);
    return rs_sequential(r, layers, LAYERS);
}

int64_t batch_rows(rs_rank *r)
{
    return rs_int(r, "rows") * rs_int(r, "ranks");
}

rs_tensor *own_rows(rs_group *group, const char *name)
{
    rs_rank *r = rs_group_owner(group);
    rs_shape shape = RS_SHAPE(batch_rows(r) / rs_group_size(group), rs_int(r, "width"));
    return rs_init_normal(rs_as_shard(rs_empty(r, rs_default_dtype(r), shape), group, 0), name, 0,
                          1);
}

rs_tensor *own_loss(rs_module *model, rs_group *group)
{
    return rs_mse_loss(rs_forward(model, own_rows(group, "x")), own_rows(group, "target"));
}

rs_tensor *own_shard(rs_tensor *x, rs_group *group)
{
    int64_t count = rs_numel(x) / rs_group_size(group), first = count * rs_group_index(group);
    return rs_as_flat_piece(rs_slice(rs_reshape(rs_detach(x), RS_SHAPE(-1)), 0, first, count), x,
                            first);
}

void finish_step(rs_optim *optim, rs_tensor *loss, rs_group *group)
{
    rs_rank *r = rs_group_owner(group);
    rs_optim_step(optim);
    rs_record_params(r, rs_optim_params(optim));
    rs_record(r, "loss", rs_as_partial(loss, group, RS_AVG));
    rs_zero_grad(optim);
}

void train_on_one_rank(rs_rank *r, rs_optim *optim)
{
    while (rs_next_step(r)) {
        rs_tensor *loss = own_loss(rs_optim_params(optim), rs_world_group(r));
        rs_backward(loss);
        finish_step(optim, loss, rs_world_group(r));
    }
}

void plain_sgd(rs_rank *r)
{
    train_on_one_rank(r, rs_sgd(new_model(r), rs_real(r, "lr")));
}
