#include "nets.h"

#include <stdio.h>

rs_module *layer(rs_rank *r, const char *name, int64_t width)
{
    rs_set_default_dtype(r, RS_F64);
    return rs_fsdp_unit(rs_nn_linear(r, name, width, width));
}

rs_module *chain(rs_rank *r, int layers, int64_t width)
{
    rs_module *net = rs_sequential(r, NULL, 0);
    for (int i = 0; i < layers; i++) {
        rs_add_child(net, layer(r, (char[]){(char)('a' + i), 0}, width));
        rs_add_child(net, rs_nn_gelu(r));
    }
    return net;
}

typedef struct {
    void (*hook)(rs_rank *r, void *arg);
    void *arg;
} callback;

static void probe_backward(rs_node *node, rs_tensor *dy)
{
    const callback *c = rs_saved_state(node);
    c->hook(rs_rank_of(dy), c->arg);
    rs_add_grad(node, 0, dy);
}

static rs_tensor *probe_forward(rs_module *self, rs_tensor *x)
{
    return rs_save_state(rs_track(x, "probe", RS_TENSORS(x), probe_backward), rs_module_state(self),
                         sizeof(callback));
}

rs_module *probe(rs_rank *r, void (*hook)(rs_rank *r, void *arg), void *arg)
{
    return rs_module_new(r, "", probe_forward, &(callback){hook, arg}, sizeof(callback));
}

static rs_tensor *partly_used_forward(rs_module *self, rs_tensor *x)
{
    const bool *uses = rs_module_state(self);
    return uses[0] ? rs_linear(x, rs_param_at(self, 0), uses[1] ? rs_param_at(self, 1) : NULL) : x;
}

rs_module *partly_used_layer(rs_rank *r, const char *name, int64_t width, bool weight, bool bias)
{
    bool uses[] = {weight, bias};
    rs_module *self = rs_module_new(r, name, partly_used_forward, uses, sizeof uses);
    rs_init_normal(rs_add_param(self, "weight", rs_empty(r, RS_F64, RS_SHAPE(width, width))), NULL,
                   0, 0.5);
    rs_init_normal(rs_add_param(self, "bias", rs_empty(r, RS_F64, RS_SHAPE(width))), NULL, 0, 0.5);
    return rs_fsdp_unit(self);
}

rs_module *wrap(rs_module *module, rs_rank *r, wrapper_kind kind, int64_t bucket_bytes,
                int replicas)
{
    rs_group *world = rs_world_group(r);
    if (kind == DDP || kind == SEPARATE)
        return (kind == DDP ? rs_ddp_with : rs_separate_ddp)(module, world, bucket_bytes, false);
    if (kind != HYBRID)
        return rs_fsdp(module, world, kind == GRAD_OP ? RS_SHARD_GRAD_OP : RS_FULL_SHARD);
    rs_mesh *mesh = rs_mesh_new(world, "replicate,shard", (int[]){replicas, -1});
    rs_group *shard = rs_mesh_group(mesh, "shard");
    return rs_fsdp_with(module, shard, RS_FULL_SHARD, rs_mesh_group(mesh, "replicate"), RS_F64,
                        RS_F64);
}

rs_tensor *joined_batch(rs_rank *r, int step, int64_t width)
{
    char name[24];
    snprintf(name, sizeof name, "batch%d", step);
    return normal(r, name, RS_SHAPE(rs_group_size(rs_world_group(r)), width));
}

rs_tensor *own_batch(rs_rank *r, int step, int64_t width)
{
    return rs_slice(joined_batch(r, step, width), 0, rs_rank_index(r), 1);
}

rs_tensor *loss_of(rs_module *module, rs_tensor *x)
{
    return rs_mse_loss(rs_forward(module, x), rs_tanh(x));
}

void check_same_grads(rs_rank *r, rs_module *module, rs_module *plain)
{
    for (int i = 0; i < rs_param_count(plain); i++) {
        rs_tensor *param = rs_param_at(module, i), *expected = rs_param_at(plain, i);
        CHECK(rs_has_grad(param) == rs_has_grad(expected));
        if (rs_has_grad(expected))
            check_close(r, rs_name_of(param), rs_grad(param), rs_grad(expected), F64_TOLERANCE);
    }
}

void check_same_outputs(rs_rank *r, rs_module *module, rs_module *plain, int64_t width)
{
    rs_tensor *x = normal(r, "probe", RS_SHAPE(width + 2, width));
    rs_set_grad_enabled(r, false);
    check_close(r, "output", rs_forward(module, x), rs_forward(plain, x), F64_TOLERANCE);
    rs_set_grad_enabled(r, true);
}
