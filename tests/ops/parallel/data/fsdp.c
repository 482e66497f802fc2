/* What is particular to FSDP: shards, freeing, mixed precision and the norm. */
#include "nets.h"

SUITE(fsdp);

RANK_TEST(fsdp, shards_are_padded_and_cut_across_parameters, 4)
{
    rs_module *net = layer(r, "a", 2);
    rs_copy_(rs_param_at(net, 0), VECTOR(1, 2, 3, 4));
    rs_copy_(rs_param_at(net, 1), VECTOR(5, 6));
    net = wrap(net, r, FULL_SHARD, 0, 1);
    int rank = rs_rank_index(r);
    rs_tensor *weight = rs_param_named(net, "a.weight"), *bias = rs_param_named(net, "a.bias");
    CHECK(rs_numel(weight) == (rank < 2 ? 2 : 0) && rs_numel(bias) == (rank == 2 ? 2 : 0));
    if (rank < 3)
        CHECK_VALUES(rank < 2 ? weight : bias, 2 * rank + 1, 2 * rank + 2);
}

RANK_TEST(fsdp, weights_are_in_memory_only_while_in_use, 2)
{
    for (wrapper_kind kind = FULL_SHARD; kind <= GRAD_OP; kind++) {
        rs_module *inner = chain(r, 2, 2), *net = wrap(inner, r, kind, 0, 1);
        rs_tensor *whole = rs_param_named(inner, "b.weight");
        REFUSED(rs_data(whole), "b.weight is not in memory");
        rs_tensor *loss = loss_of(net, own_batch(r, 0, 2));
        if (kind == FULL_SHARD)
            REFUSED(rs_data(whole), "b.weight is not in memory");
        else
            check_close(r, "kept", whole, rs_param_at(layer(r, "b", 2), 0), 0);
        rs_backward(loss);
        REFUSED(rs_data(whole), "b.weight is not in memory");
        check_same_outputs(r, net, chain(r, 2, 2), 2);
        REFUSED(rs_data(whole), "b.weight is not in memory");
    }
}

static void note_parameter_bytes(rs_rank *r, void *bytes)
{
    *(int64_t *)bytes = rs_memory_live(r, RS_MEMORY_PARAMETERS);
}

RANK_TEST(fsdp, frozen_and_partly_used_units_are_freed_during_backward, 2)
{
    int64_t during = 0, unit_bytes = 6 * sizeof(double);
    rs_module *first =
        rs_sequential(r, RS_MODULES(layer(r, "a", 2), probe(r, note_parameter_bytes, &during)));
    rs_module *net = rs_sequential(r, RS_MODULES(rs_fsdp_unit(first), rs_freeze(layer(r, "b", 2)),
                                                 partly_used_layer(r, "c", 2, true, false)));
    rs_backward(loss_of(wrap(net, r, FULL_SHARD, 0, 1), own_batch(r, 0, 2)));
    CHECK(during == 3 * unit_bytes / 2);
}

RANK_TEST(fsdp, mixed_precision_computes_in_16_bits_and_keeps_full_masters, 2)
{
    const double fine = 1 + 0x1p-12; /* 1 in bf16 */
    for (int narrow = 0; narrow < 2; narrow++) {
        rs_module *net = layer(r, "a", 1);
        rs_fill_(rs_param_at(net, 0), fine);
        rs_fill_(rs_param_at(net, 1), 0);
        net = rs_fsdp_with(net, rs_world_group(r), RS_FULL_SHARD, NULL, RS_BF16,
                           narrow ? RS_BF16 : RS_F32);
        double x = rs_rank_index(r) ? 0x1p-10 : 1;
        rs_tensor *y = rs_forward(net, VECTOR(x)), *weight = rs_param_at(net, 0);
        CHECK(rs_dtype_of(y) == RS_BF16 && rs_item(y) == x);
        rs_backward(y);
        CHECK(rs_dtype_of(weight) == RS_F64 && rs_dtype_of(rs_grad(weight)) == RS_F64);
        if (rs_rank_index(r) == 0) {
            CHECK_VALUES(weight, fine);
            CHECK_VALUES(rs_grad(weight), narrow ? 0.5 : 0.5 + 0x1p-11);
        }
    }
}

RANK_TEST(fsdp, the_norm_is_over_all_shards_wherever_they_are_in_the_tree, 4)
{
    for (wrapper_kind kind = FULL_SHARD; kind <= HYBRID; kind++) {
        rs_module *sharded = wrap(chain(r, 2, 3), r, kind, 0, 2);
        rs_module *net =
            rs_sequential(r, RS_MODULES(sharded, wrap(layer(r, "z", 3), r, DDP, 0, 1)));
        rs_module *plain = rs_sequential(r, RS_MODULES(chain(r, 2, 3), layer(r, "z", 3)));
        rs_backward(loss_of(net, own_batch(r, 0, 3)));
        rs_backward(loss_of(plain, joined_batch(r, 0, 3)));
        double squares = 0;
        for (int i = 0; i < rs_param_count(plain); i++)
            squares +=
                rs_item(rs_dot(rs_grad(rs_param_at(plain, i)), rs_grad(rs_param_at(plain, i))));
        double norm = sqrt(squares), clipped = norm / 2 * norm / (norm + 1e-6);
        CHECK(fabs(rs_clip_grad_norm(net, norm / 2) - norm) <= F64_TOLERANCE * norm);
        CHECK(fabs(rs_grad_norm(net) - clipped) <= F64_TOLERANCE * norm);
    }
}

static void call_own_unit(rs_rank *r, void *second_width)
{
    int64_t widths[] = {2, *(int64_t *)second_width};
    rs_module *inner = rs_sequential(r, RS_MODULES(layer(r, "a", 2), layer(r, "b", widths[1])));
    wrap(inner, r, FULL_SHARD, 0, 1);
    rs_forward(rs_child_at(inner, rs_rank_index(r)), own_batch(r, 0, widths[rs_rank_index(r)]));
}

Test(fsdp, members_that_call_different_units_are_caught)
{
    for (int64_t width = 2; width <= 3; width++)
        run_ranks_expecting(2, call_own_unit, &width, RS_ERR_MISMATCH, "b.weight");
}

RANK_TEST(fsdp, parameters_of_two_dtypes_are_refused, 2)
{
    rs_module *net = chain(r, 1, 2);
    rs_set_default_dtype(r, RS_F32);
    rs_add_child(net, rs_nn_linear(r, "short", 2, 2));
    REFUSED(wrap(net, r, FULL_SHARD, 0, 1), "short.weight is f32, but the first parameter is f64");
}
