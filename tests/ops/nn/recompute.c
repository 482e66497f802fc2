/* Recomputation changes the memory and no bits. */
#include "in_ranks.h"

SUITE(recompute);

static rs_tensor *block_forward(rs_module *self, rs_tensor *x)
{
    rs_tensor *y = rs_gelu(rs_forward(rs_child_at(self, 0), x));
    y = rs_cast(rs_forward(rs_child_at(self, 1), rs_dropout(y, 0.3, "dropout")), rs_dtype_of(x));
    return rs_add(x, y);
}

static rs_module *new_block(rs_rank *r, const char *up, const char *down)
{
    rs_module *block = rs_module_new(r, "", block_forward, NULL, 0);
    rs_add_child(block, rs_nn_column_linear(r, up, 4, 64, rs_world_group(r)));
    rs_add_child(block, rs_nn_row_linear(r, down, 64, 4, rs_world_group(r)));
    return block;
}

typedef rs_tensor *runner(rs_module *module, rs_tensor *x);

/* Its first child runs twice. */
static rs_tensor *net_forward(rs_module *self, rs_tensor *x)
{
    runner *run = *(runner **)rs_module_state(self);
    for (int i = 0; i < 3; i++)
        x = run(rs_child_at(self, i % 2), x);
    return x;
}

static rs_module *new_net(rs_rank *r, runner *run, rs_module *first, rs_module *second)
{
    rs_module *net = rs_module_new(r, "", net_forward, &run, sizeof run);
    rs_add_child(net, first);
    rs_add_child(net, second);
    return net;
}

static void check_same_grads(rs_rank *r, rs_module *const *nets)
{
    for (int i = 0; i < rs_param_count(nets[0]); i++)
        check_close(r, "gradient", rs_grad(rs_param_at(nets[1], i)),
                    rs_grad(rs_param_at(nets[0], i)), 0);
}

static void count_call(void *calls)
{
    ++*(int *)calls;
}

RANK_TEST(recompute, gradients_keep_their_bits_and_hooks_run_once, 2)
{
    for (int way = 0; way < 4; way++) {
        bool nested = way & 1, autocast = way & 2;
        rs_module *nets[2];
        int64_t kept[2];
        for (int again = 0; again < 2; again++) {
            int calls = 0;
            nets[again] = new_net(r, again ? rs_recompute : rs_forward, new_block(r, "a", "b"),
                                  new_block(r, "c", "d"));
            rs_on_grad(rs_param_at(nets[again], 0), count_call, &calls);
            int64_t before = rs_memory_live(r, RS_MEMORY_ACTIVATIONS);
            if (autocast)
                rs_autocast_begin(r, RS_BF16);
            rs_tensor *y = (again && nested ? rs_recompute : rs_forward)(
                nets[again], rs_randn(r, "x", RS_SHAPE(8, 4)));
            rs_autocast_end(r);
            kept[again] = rs_memory_live(r, RS_MEMORY_ACTIVATIONS) - before;
            rs_backward(rs_dot(y, y));
            CHECK(calls == 1);
        }
        check_same_grads(r, nets);
        CHECK(kept[1] < kept[0] / 10);
    }
}

RANK_TEST(recompute, it_works_under_ddp_and_on_fsdps_units, 3)
{
    for (int fsdp = 0; fsdp < 2; fsdp++) {
        rs_module *nets[2];
        for (int again = 0; again < 2; again++) {
            rs_module *net = new_net(r, again ? rs_recompute : rs_forward,
                                     rs_fsdp_unit(rs_nn_linear(r, "a", 4, 4)),
                                     rs_fsdp_unit(rs_nn_linear(r, "b", 4, 4)));
            nets[again] = fsdp ? rs_fsdp(net, rs_world_group(r), RS_FULL_SHARD)
                               : rs_ddp(net, rs_world_group(r));
            rs_tensor *x = rs_full(r, RS_F32, RS_SHAPE(2, 4), rs_rank_index(r));
            rs_backward(rs_sum(rs_forward(nets[again], x)));
        }
        check_same_grads(r, nets);
    }
}

static rs_tensor *times_state(rs_module *self, rs_tensor *x)
{
    return rs_mul(x, *(rs_tensor **)rs_module_state(self));
}

RANK_TEST(recompute, a_forward_that_cannot_be_repeated_is_refused, 1)
{
    rs_tensor *factor = VECTOR(2), *x = rs_requires_grad(VECTOR(1));
    rs_module *scale = rs_module_new(r, "scale", times_state, &factor, sizeof(rs_tensor *));
    rs_tensor *y = rs_recompute(scale, x);
    rs_fill_(factor, 3);
    REFUSED(rs_backward(y), "the second forward of the module \"scale\" differs");
    rs_requires_grad(factor);
    REFUSED(rs_backward(rs_recompute(scale, x)), "neither its input nor its parameter");
}
