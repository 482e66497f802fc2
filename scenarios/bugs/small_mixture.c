#include "small_mixture.h"

#include "small_model.h"

rs_module *new_mixture(rs_rank *r, int first, int count)
{
    rs_module *shared = new_layer(r, 1), *experts = rs_module_new(r, "", NULL, NULL, 0);
    for (int e = first; e < first + count; e++)
        rs_add_child(experts, new_layer(r, 2 + e));
    return rs_sequential(r, RS_MODULES(shared, experts));
}

rs_tensor *own_choices(rs_group *group, int64_t in_use)
{
    rs_rank *r = rs_group_owner(group);
    rs_tensor *choices = rs_empty(r, RS_I64, RS_SHAPE(batch_rows(r) / rs_group_size(group), 1));
    return rs_init_integers(rs_as_shard(choices, group, 0), "choices", in_use);
}

void train_mixture_on_one_rank(rs_rank *r, int64_t in_use)
{
    rs_group *world = rs_world_group(r);
    rs_module *model = new_mixture(r, 0, (int)rs_int(r, "ranks")),
              *experts = rs_child_at(model, EXPERTS);
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));
    while (rs_next_step(r)) {
        rs_tensor *x = rs_forward(rs_child_at(model, SHARED), own_rows(world, "x")), *y = x;
        rs_tensor *choices = own_choices(world, in_use);
        for (int e = 0; e < rs_child_count(experts); e++) {
            rs_tensor *chosen = rs_eq(choices, rs_full(r, RS_I64, RS_SCALAR, e));
            y = rs_where(chosen, rs_add(x, rs_forward(rs_child_at(experts, e), x)), y);
        }
        rs_tensor *loss = rs_mse_loss(y, own_rows(world, "target"));
        rs_backward(loss);
        finish_step(optim, loss, world);
    }
}
