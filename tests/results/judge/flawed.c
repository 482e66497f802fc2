/* Scenarios with one chosen flaw each, for the tests of verify's verdicts. */
#define RS_NO_MAIN
#include <math.h>
#include <ranksim.h>
#include <stdatomic.h>

static bool has(rs_rank *r, const char *flaw)
{
    return rs_group_size(rs_world_group(r)) > 1 && rs_chose(r, "flaw", flaw);
}

static rs_tensor *spoil(rs_rank *r, rs_tensor *x, rs_tensor *last)
{
    rs_group *world = rs_world_group(r);
    int self = rs_group_index(world), size = rs_group_size(world);
    if (has(r, "scaled") || (has(r, "one-shard") && self == 2))
        return rs_mul_scalar(x, rs_real(r, "by"));
    if (has(r, "stale") && rs_step(r) > 1)
        return rs_clone(last);
    if (has(r, "accumulated"))
        return rs_add(x, last);
    if (has(r, "through-f32"))
        return rs_cast(rs_cast(x, RS_F32), rs_dtype_of(x));
    if (has(r, "in-bf16"))
        return rs_cast(x, RS_BF16);
    if (has(r, "overflow") || rs_chose(r, "flaw", "all-overflow"))
        return rs_mul_scalar(rs_mul_scalar(x, 0x1p20), 0x1p-20);
    if (has(r, "nan"))
        return rs_mul_scalar(x, NAN);
    if (has(r, "swapped")) {
        rs_tensor *all = rs_gather_across(x, world, 0);
        return rs_slice(all, 0, (size - 1 - self) * rs_dim(x, 0), rs_dim(x, 0));
    }
    return x;
}

/* Records [8, 1500], which is more than one of the judge's windows. */
static void shards(rs_rank *r)
{
    rs_group *world = rs_world_group(r);
    rs_shape shape = RS_SHAPE(8 / rs_group_size(world), 1500);
    rs_tensor *last = rs_full(r, rs_default_dtype(r), shape, 0);
    while (rs_next_step(r)) {
        rs_tensor *x = rs_as_shard(rs_empty(r, rs_default_dtype(r), shape), world, 0);
        x = rs_tanh(rs_init_normal(x, "x", 0, 1));
        rs_tensor *y = spoil(r, x, last);
        rs_record(r, "before", rs_as_shard(x, world, 0));
        if (!has(r, "missing"))
            rs_record(r, "y",
                      has(r, "unplaced") ? rs_full(r, rs_dtype_of(y), shape, 0)
                                         : rs_as_shard(y, world, 0));
        rs_record(r, "copy",
                  rs_full(r, RS_F32, RS_SCALAR, has(r, "drift") && rs_rank_index(r) == 3));
        rs_copy_(last, x);
        if (rs_step(r) == rs_int(r, "stop"))
            break;
    }
}

/* On one rank, and so without the flaw. */
static void add_last_shards(rs_scenario *s, rs_rank *r)
{
    if (rs_switch(r, "third"))
        rs_variant(s, "last", shards, "ranks=1");
}

RS_SCENARIO(shards, s, "Rows of a tensor")
{
    rs_param_choice(s, "flaw",
                    "none|scaled|one-shard|stale|accumulated|through-f32|overflow|all-overflow|nan|"
                    "swapped|missing|unplaced|drift|in-bf16",
                    "");
    rs_param_real(s, "by", 2, "");
    rs_param_int(s, "stop", 0, "");
    rs_param_switch(s, "third", false, "");
    rs_defaults(s, "steps=3");
    rs_variant(s, "single", shards, "ranks=1");
    rs_variant(s, "parallel", shards, "");
    rs_prepare(s, add_last_shards);
}

static rs_tensor *middle_forward(rs_module *self, rs_tensor *x)
{
    rs_rank *r = rs_rank_of(x);
    return rs_mul_scalar(x, has(r, "output") ? 3 : has(r, "undone") ? 2 : 1);
}

/* Every rank does the same, and records nothing itself. */
static void train(rs_rank *r)
{
    rs_module *first = rs_nn_linear(r, "first", 6, 6), *last = rs_nn_linear(r, "last", 6, 6);
    rs_module *middle = rs_module_new(r, "middle", middle_forward, NULL, 0);
    if (has(r, "frozen"))
        rs_freeze(first);
    rs_optim *optim = rs_adam(rs_sequential(r, RS_MODULES(first, last)), 0.01);
    while (rs_next_step(r)) {
        rs_tensor *x = rs_forward(middle, rs_forward(first, rs_randn(r, "x", RS_SHAPE(5, 6))));
        x = rs_forward(last, rs_mul_scalar(x, has(r, "undone") ? 0.5 : 1));
        rs_zero_grad(optim);
        rs_backward(rs_mse_loss(x, rs_randn(r, "target", RS_SHAPE(5, 6))));
        if (has(r, "gradient") || has(r, "undone"))
            rs_mul_scalar_(rs_grad(rs_param_at(last, 1)), 1 + 1e-6);
        rs_optim_set(optim, RS_LR, has(r, "update") ? 0.1 : 0.01);
        bool idles = rs_chose(r, "flaw", "idle-reference") && rs_group_size(rs_world_group(r)) == 1;
        if (!(has(r, "idle") || idles) || rs_step(r) != 3)
            rs_optim_step(optim);
    }
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    if (rs_switch(r, "coarse"))
        rs_low_precision(s, "the test", RS_BF16);
    if (rs_switch(r, "third"))
        rs_variant(s, "last", train, "ranks=1");
}

RS_SCENARIO(layers, s, "Two layers under Adam")
{
    rs_param_choice(s, "flaw", "none|gradient|output|undone|update|idle|idle-reference|frozen", "");
    rs_param_switch(s, "third", false, "");
    rs_param_switch(s, "coarse", false, "");
    rs_variant(s, "single", train, "ranks=1");
    rs_variant(s, "parallel", train, "");
    rs_prepare(s, prepare);
}

/* Ranks take tickets from shared memory. Only the order of arrival decides who gets which. */
static void take_tickets(rs_rank *r)
{
    static atomic_int next;
    rs_group *world = rs_world_group(r);
    while (rs_next_step(r)) {
        rs_bus_barrier(world, NULL);
        int ticket = rs_group_size(world) > 1 ? atomic_fetch_add(&next, 1) % 8 : 0;
        rs_tensor *mine = rs_full(r, RS_F32, RS_SHAPE(1), ticket);
        rs_record(r, "ticket", rs_as_shard(mine, world, 0));
        rs_record(r, "one", rs_full(r, RS_F32, RS_SCALAR, 1));
    }
}

RS_SCENARIO(tickets, s, "Ranks that share memory")
{
    rs_defaults(s, "ranks=8 steps=5");
    rs_variant(s, "single", take_tickets, "ranks=1");
    rs_variant(s, "parallel", take_tickets, "");
    rs_compare(s, "parallel", "single", "one", 0, 0);
}

static void only_forward(rs_rank *r)
{
    rs_module *middle = rs_module_new(r, "middle", middle_forward, NULL, 0);
    rs_forward(middle, rs_randn(r, "x", RS_SHAPE(5)));
}

RS_SCENARIO(silent, s, "Records nothing")
{
    rs_param_choice(s, "flaw", "none|output|undone", "");
    rs_variant(s, "single", only_forward, "ranks=1");
    rs_variant(s, "parallel", only_forward, "");
}

static rs_tensor *own_rows(rs_rank *r, const char *name)
{
    rs_group *dp = rs_world_group(r);
    rs_tensor *x = rs_empty(r, rs_default_dtype(r), RS_SHAPE(64 / rs_group_size(dp), 16));
    return rs_init_normal(rs_as_shard(x, dp, 0), name, 0, 1);
}

static void train_until_the_rate_changes(rs_rank *r)
{
    rs_group *dp = rs_world_group(r);
    rs_module *model = rs_ddp(rs_nn_linear(r, "fc", 16, 16), dp);
    rs_optim *optim = rs_sgd(model, 0.5);
    while (rs_next_step(r)) {
        rs_zero_grad(optim);
        rs_tensor *loss = rs_mse_loss(rs_forward(model, own_rows(r, "x")), own_rows(r, "y"));
        rs_backward(loss);
        if (rs_group_size(dp) > 1 && rs_step(r) >= rs_int(r, "at"))
            rs_optim_set(optim, RS_LR, 0.5 * rs_real(r, "by"));
        rs_optim_step(optim);
        rs_record(r, "loss", rs_as_partial(loss, dp, RS_AVG));
        rs_record_params(r, model);
    }
}

RS_SCENARIO(late, s, "A learning rate that goes wrong after some steps, with no f64 form")
{
    rs_defaults(s, "ranks=4 dtype=bf16");
    rs_param_int(s, "at", 1, "");
    rs_param_real(s, "by", 10, "");
    rs_low_precision(s, "the test", RS_BF16);
    rs_variant(s, "single", train_until_the_rate_changes, "ranks=1");
    rs_variant(s, "parallel", train_until_the_rate_changes, "");
}

int main(int argc, char **argv)
{
    static const rs_scenario_entry *const all[] = {&rs_scenario_shards, &rs_scenario_layers,
                                                   &rs_scenario_tickets, &rs_scenario_silent,
                                                   &rs_scenario_late};
    return rs_main(argc, argv, all, (int)(sizeof all / sizeof all[0]));
}
