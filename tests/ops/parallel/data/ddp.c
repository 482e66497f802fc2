/* DDP and the separate wrapper, and what all wrappers refuse. */
#include "nets.h"

SUITE(ddp);

RANK_TEST(ddp, wrapping_broadcasts_the_first_members_parameters, 3)
{
    rs_module *net = chain(r, 2, 2), *plain = chain(r, 2, 2);
    rs_freeze(rs_child_at(net, 0));
    for (int i = 0; i < rs_param_count(net); i++) {
        rs_mul_scalar_(rs_param_at(net, i), 1 + rs_rank_index(r));
        rs_mul_scalar_(rs_param_at(plain, i), 3);
    }
    CHECK(rs_ddp(net, rs_group_new(r, "reversed", (int[]){2, 1, 0}, 3)) == net);
    for (int i = 0; i < rs_param_count(net); i++)
        check_close(r, "parameter", rs_param_at(net, i), rs_param_at(plain, i), 0);
}

static void read_gradient(rs_rank *r, void *param)
{
    rs_data(rs_grad(param));
}

FAILING_TEST(ddp, a_full_bucket_is_in_flight_while_backward_goes_on, 2, RS_ERR_RACE, "all_reduce")
{
    rs_module *last = layer(r, "b", 2);
    rs_module *net = rs_sequential(
        r, RS_MODULES(layer(r, "a", 2), probe(r, read_gradient, rs_param_at(last, 0)), last));
    rs_backward(loss_of(wrap(net, r, DDP, 6 * sizeof(double), 1), own_batch(r, 0, 2)));
}

RANK_TEST(ddp, no_sync_is_decided_at_forward_and_the_next_sync_averages_the_total, 3)
{
    rs_module *net = wrap(chain(r, 2, 2), r, DDP, 0, 1);
    rs_module *local = chain(r, 2, 2), *joined = chain(r, 2, 2);
    rs_set_grad_sync(net, false);
    rs_tensor *loss = loss_of(net, own_batch(r, 0, 2));
    rs_set_grad_sync(net, true);
    rs_backward(loss);
    rs_backward(loss_of(local, own_batch(r, 0, 2)));
    check_same_grads(r, net, local);

    loss = loss_of(net, own_batch(r, 1, 2));
    rs_set_grad_sync(net, false);
    rs_backward(loss);
    for (int step = 0; step < 2; step++)
        rs_backward(loss_of(joined, joined_batch(r, step, 2)));
    check_same_grads(r, net, joined);
}

static void leave_bias_unused(rs_rank *r, void *on_rank)
{
    bool unused = !on_rank || rs_rank_index(r) == *(int *)on_rank;
    rs_module *net = rs_sequential(r, RS_MODULES(partly_used_layer(r, "a", 2, true, !unused),
                                                 partly_used_layer(r, "b", 2, true, !unused)));
    rs_backward(loss_of(wrap(net, r, DDP, 1, 1), own_batch(r, 0, 2)));
}

Test(ddp, unused_parameters_are_an_error_that_names_them)
{
    run_ranks_expecting(3, leave_bias_unused, NULL, RS_ERR_INVALID,
                        "no gradient to a.bias, b.bias;");
    run_ranks_expecting(3, leave_bias_unused, &(int){2}, RS_ERR_INVALID,
                        "no gradient to a.bias, b.bias;");
}

RANK_TEST(ddp, a_parameter_that_nobody_uses_gets_no_gradient, 3)
{
    rs_module *net =
        rs_ddp_with(partly_used_layer(r, "a", 2, true, false), rs_world_group(r), 0, true);
    rs_module *plain = partly_used_layer(r, "a", 2, true, false);
    rs_backward(loss_of(net, own_batch(r, 0, 2)));
    rs_backward(loss_of(plain, joined_batch(r, 0, 2)));
    check_same_grads(r, net, plain);
}

RANK_TEST(ddp, a_member_that_uses_no_parameter_still_takes_part, 2)
{
    rs_module *net = partly_used_layer(r, "a", 1, rs_rank_index(r) == 0, true);
    rs_backward(rs_sum(rs_forward(rs_ddp_with(net, rs_world_group(r), 0, true), VECTOR(3))));
    CHECK_VALUES(rs_grad(rs_param_at(net, 0)), 1.5);
    CHECK_VALUES(rs_grad(rs_param_at(net, 1)), 0.5);
}

RANK_TEST(ddp, a_member_that_stops_using_a_parameter_adds_nothing_from_the_last_step, 2)
{
    rs_module *net =
        rs_ddp_with(partly_used_layer(r, "a", 1, true, false), rs_world_group(r), 0, true);
    rs_tensor *bias = rs_param_at(net, 1);
    rs_optim *optim = rs_sgd(net, 0.1);
    for (int step = 0; step < 2; step++) {
        rs_zero_grad(optim);
        rs_tensor *y = rs_forward(net, VECTOR(3));
        rs_backward(step == 0 || rs_rank_index(r) == 0 ? rs_add(y, bias) : y);
        CHECK_VALUES(rs_grad(bias), step == 0 ? 1 : 0.5);
    }
}

RANK_TEST(ddp, a_parameter_that_only_the_loss_uses_is_averaged, 2)
{
    rs_module *net = wrap(partly_used_layer(r, "a", 1, true, false), r, DDP, 1, 1);
    rs_tensor *y = rs_forward(net, VECTOR(3)), *bias = rs_param_at(net, 1);
    rs_backward(rs_add(y, rs_mul_scalar(bias, rs_rank_index(r))));
    CHECK_VALUES(rs_grad(bias), 0.5);
}

RANK_TEST(ddp, the_separate_wrapper_wraps_only_trainable_children, 2)
{
    rs_module *net = chain(r, 2, 2);
    rs_tensor *frozen = rs_param_at(rs_freeze(rs_child_at(net, 2)), 1);
    rs_fill_(frozen, rs_rank_index(r));
    CHECK(wrap(net, r, SEPARATE, 0, 1) == net && !rs_is_wrapped(net));
    for (int i = 0; i < 4; i++)
        CHECK(rs_is_wrapped(rs_child_at(net, i)) == (i == 0));
    CHECK(rs_at(frozen, 0) == rs_rank_index(r));
}

typedef enum { SHAPE, DTYPE, FROZEN, EXTRA } difference;

typedef struct {
    wrapper_kind kind;
    difference is;
} mismatch;

static void wrap_unequal(rs_rank *r, void *arg)
{
    const mismatch *m = arg;
    bool odd = rs_rank_index(r) == 3;
    rs_module *inner = chain(r, 1, 2);
    rs_set_default_dtype(r, odd && m->is == DTYPE ? RS_F32 : RS_F64);
    rs_module *last = rs_nn_linear(r, "b", 2, odd && m->is == SHAPE ? 3 : 2);
    rs_add_child(inner, odd && m->is == FROZEN ? rs_freeze(last) : last);
    if (odd && m->is == EXTRA)
        rs_add_child(inner, layer(r, "c", 2));
    wrap(rs_sequential(r, RS_MODULES(inner)), r, m->kind, 0, 2);
}

Test(ddp, every_wrapper_refuses_parameters_that_differ_by_name)
{
    const char *const messages[] = {
        [SHAPE] = "b.weight is f64 [3, 2] here but f64 [2, 2] on rank",
        [DTYPE] = "b.weight is f32 [2, 2] here but f64 [2, 2] on rank",
        [FROZEN] = "b.weight is frozen f64 [2, 2] here but f64 [2, 2] on rank",
        [EXTRA] = "c.weight is f64 [2, 2] here but missing on rank",
    };
    for (wrapper_kind kind = DDP; kind < WRAPPER_KINDS; kind++)
        for (difference is = SHAPE; is <= EXTRA; is++)
            run_ranks_expecting(4, wrap_unequal, &(mismatch){kind, is}, RS_ERR_INVALID,
                                messages[is]);
}

FAILING_TEST(ddp, a_member_with_too_few_parameters_is_refused, 2, RS_ERR_INVALID,
             "2 parameters here but 4 on rank 0")
{
    wrap(chain(r, 2 - rs_rank_index(r), 2), r, DDP, 0, 1);
}

RANK_TEST(ddp, wrappers_refuse_bad_arguments_and_each_other, 1)
{
    rs_group *world = rs_world_group(r);
    REFUSED(rs_ddp(NULL, world), "the module is NULL");
    REFUSED(rs_separate_ddp(NULL, world, 0, false), "the module is NULL");
    REFUSED(rs_ddp(chain(r, 1, 2), NULL), "the group is NULL");
    REFUSED(rs_ddp_with(chain(r, 1, 2), world, -1, false), "negative");
    REFUSED(rs_fsdp(rs_nn_relu(r), world, RS_FULL_SHARD), "a module with parameters");
    REFUSED(rs_fsdp_with(chain(r, 1, 2), world, RS_FULL_SHARD, NULL, RS_I32, RS_F32),
            "float types");
    for (wrapper_kind inner = DDP; inner < WRAPPER_KINDS; inner++)
        for (wrapper_kind outer = DDP; outer < WRAPPER_KINDS; outer++)
            REFUSED(wrap(rs_sequential(r, RS_MODULES(wrap(chain(r, 1, 2), r, inner, 0, 1))), r,
                         outer, 0, 1),
                    "wrapped already");
    rs_module *inner = chain(r, 1, 2);
    rs_fsdp(inner, world, RS_FULL_SHARD);
    REFUSED(rs_sgd(inner, 0.1), "the module that rs_fsdp returned");
    rs_module *twice = layer(r, "a", 2);
    REFUSED(wrap(rs_sequential(r, RS_MODULES(twice, twice)), r, FULL_SHARD, 0, 1),
            "\"a\" is in the tree twice");
}
