/* Seen in PaddleFormers (github.com/PaddlePaddle/PaddleFormers/pull/3010). A rank whose expert got
 * no rows returns a new empty tensor in place of running it. That tensor has no history, so this
 * rank's backward never reaches the all-to-alls in which the others wait for it. */
#include "bug_options.h"
#include "small_mixture.h"
#include "small_model.h"

/* The router has given up on the last expert. */
static int64_t experts_in_use(rs_rank *r)
{
    return rs_int(r, "ranks") - 1;
}

static void single(rs_rank *r)
{
    train_mixture_on_one_rank(r, experts_in_use(r));
}

static rs_tensor *run_expert(rs_module *expert, rs_tensor *rows)
{
    rs_rank *r = rs_rank_of(rows);
    if (rs_dim(rows, 0) == 0 && !rs_switch(r, "fixed"))
        return rs_empty(r, rs_dtype_of(rows), rs_shape_of(rows));
    return rs_forward(expert, rows);
}

/* x + expert(x), where member i has expert i. */
static rs_tensor *add_experts(rs_module *expert, rs_tensor *x, rs_tensor *choices, rs_group *ep)
{
    rs_tensor *order, *sorted = rs_sort(rs_reshape(choices, RS_SHAPE(-1)), 0, false, &order);
    rs_tensor *counts = rs_sum_dim(rs_one_hot(sorted, rs_group_size(ep)), 0);
    const int64_t *sent = rs_data(counts),
                  *received = rs_data(rs_all_to_all_across(counts, ep, 0, 0));

    rs_tensor *rows = rs_all_to_all_across_v(rs_index_select(x, 0, order), ep, sent, received);
    return rs_index_add(x, 0, order,
                        rs_all_to_all_across_v(run_expert(expert, rows), ep, received, sent));
}

static void parallel(rs_rank *r)
{
    rs_group *world = rs_world_group(r),
             *ep = rs_mesh_group(rs_mesh_new(world, "ep", (int[]){-1}), "ep");
    rs_module *model = new_mixture(r, rs_group_index(ep), 1),
              *expert = rs_child_at(rs_child_at(model, EXPERTS), 0);
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));

    while (rs_next_step(r)) {
        rs_tensor *x = rs_forward(rs_child_at(model, SHARED), own_rows(ep, "x"));
        rs_tensor *y = add_experts(expert, x, own_choices(ep, experts_in_use(r)), ep);
        rs_tensor *loss = rs_mse_loss(y, own_rows(ep, "target"));
        rs_backward(loss);
        rs_all_reduce(rs_grad(rs_param_at(model, SHARED)), world, RS_AVG);
        rs_mul_scalar_(rs_grad(rs_param_at(expert, 0)), 1.0 / rs_group_size(ep));
        finish_step(optim, loss, world);
    }
}

RS_SCENARIO(bug_skipped_idle_expert, s,
            "An expert without rows is skipped, and its rank misses backward's all-to-all")
{
    declare_training_bug(s, single, parallel);
}
