/* Every wrapper against plain layers, a plain optimizer and a loop that is written out. */
#include "nets.h"

SUITE(equivalence);

typedef struct {
    wrapper_kind kind;
    int layers, replicas, accumulate, steps;
    int64_t width, bucket_bytes;
    double clip;
    bool adam;
} setup;

static rs_optim *optimizer(const setup *s, rs_module *module)
{
    rs_optim *optim = (s->adam ? rs_adamw : rs_sgd)(module, 0.05);
    rs_optim_set(optim, RS_WEIGHT_DECAY, 0.1);
    if (!s->adam)
        rs_optim_set(optim, RS_MOMENTUM, 0.9);
    return optim;
}

static void train_both(rs_rank *r, void *arg)
{
    const setup *s = arg;
    rs_module *plain = chain(r, s->layers, s->width);
    rs_module *net = wrap(chain(r, s->layers, s->width), r, s->kind, s->bucket_bytes, s->replicas);
    rs_optim *reference = optimizer(s, plain);
    rs_optim_wrapper *wrapper = rs_optim_wrapper_new(optimizer(s, net), s->accumulate, s->steps);
    rs_wrapper_clip_norm(wrapper, s->clip);

    for (int first = 0; first < s->steps; first += s->accumulate) {
        int window = s->steps - first < s->accumulate ? s->steps - first : s->accumulate;
        for (int step = first; step < first + window; step++) {
            rs_backward(
                rs_mul_scalar(loss_of(plain, joined_batch(r, step, s->width)), 1.0 / window));
            rs_wrapper_begin(wrapper, net);
            rs_tensor *loss = loss_of(net, own_batch(r, step, s->width));
            rs_wrapper_end(wrapper, net);
            rs_update_params(wrapper, loss);
        }
        double norm = rs_clip_grad_norm(plain, s->clip);
        CHECK(s->clip == 0 || fabs(rs_wrapper_grad_norm(wrapper) - norm) <= F64_TOLERANCE * norm);
        rs_optim_step(reference);
        rs_zero_grad(reference);
        check_same_outputs(r, net, plain, s->width);
    }
}

Test(equivalence, every_wrapper_trains_as_one_rank_does)
{
    dice d = {5};
    int with_empty_shards[WRAPPER_KINDS] = {0};
    for (int i = 0; i < 30 * WRAPPER_KINDS; i++) {
        setup s = {.kind = (wrapper_kind)(i % WRAPPER_KINDS)};
        s.layers = (int)roll(&d, 1, 3);
        s.replicas = s.kind == HYBRID ? (int)roll(&d, 1, 3) : 1;
        s.accumulate = (int)roll(&d, 1, 4);
        s.steps = (int)roll(&d, 1, 7);
        s.width = roll(&d, 1, 3);
        s.bucket_bytes = roll(&d, 0, 1) ? roll(&d, 1, 150) : 0;
        s.clip = roll(&d, 0, 1) ? 0.1 : 0;
        s.adam = roll(&d, 0, 1);
        int shards = (int)roll(&d, 1, 9 / s.replicas);
        with_empty_shards[s.kind] += shards > s.layers * s.width * (s.width + 1);
        run_ranks(shards * s.replicas, train_both, &s);
    }
    for (int kind = 0; kind < WRAPPER_KINDS; kind++)
        cr_assert_gt(with_empty_shards[kind], 0, "kind %d never had more ranks than weights", kind);
}

typedef rs_module *builder(rs_rank *r);
typedef void backward_pass(rs_module *net, rs_tensor *first, rs_tensor *second);

typedef struct {
    builder *build;
    backward_pass *pass;
    wrapper_kind kind;
} variation;

static void train_variation(rs_rank *r, void *arg)
{
    const variation *v = arg;
    rs_module *plain = v->build(r), *net = wrap(v->build(r), r, v->kind, 1, 2);
    rs_optim *optims[] = {optimizer(&(setup){0}, plain), optimizer(&(setup){0}, net)};
    for (int step = 0; step < 4; step += 2) {
        v->pass(plain, joined_batch(r, step, 3), joined_batch(r, step + 1, 3));
        v->pass(net, own_batch(r, step, 3), own_batch(r, step + 1, 3));
        for (int i = 0; i < 2; i++) {
            rs_optim_step(optims[i]);
            rs_zero_grad(optims[i]);
        }
    }
    check_same_outputs(r, net, plain, 3);
}

static void under_ddp_and_fsdp(builder *build, backward_pass *pass)
{
    for (wrapper_kind kind = DDP; kind < WRAPPER_KINDS; kind++)
        if (kind != SEPARATE)
            run_ranks(4, train_variation, &(variation){build, pass, kind});
}

static void one_by_one(rs_module *net, rs_tensor *first, rs_tensor *second)
{
    rs_backward(loss_of(net, first));
    rs_backward(loss_of(net, second));
}

static rs_module *with_frozen_parts(rs_rank *r)
{
    rs_module *first = rs_freeze(layer(r, "first", 3));
    rs_module *mixed = rs_sequential(
        r, RS_MODULES(rs_freeze(rs_nn_linear(r, "cold", 3, 3)), rs_nn_linear(r, "warm", 3, 3)));
    return rs_sequential(r, RS_MODULES(first, layer(r, "a", 3), rs_fsdp_unit(mixed),
                                       rs_freeze(layer(r, "last", 3))));
}

Test(equivalence, frozen_parameters_stay_and_pass_gradients_on)
{
    under_ddp_and_fsdp(with_frozen_parts, one_by_one);
}

static rs_tensor *tied_forward(rs_module *self, rs_tensor *x)
{
    return rs_linear(x, rs_param_at(self, 0), NULL);
}

static rs_module *with_tied_weights(rs_rank *r)
{
    rs_module *first = layer(r, "a", 3), *last = rs_module_new(r, "c", tied_forward, NULL, 0);
    rs_share_param(last, rs_param_at(first, 0));
    return rs_sequential(r, RS_MODULES(first, layer(r, "b", 3), rs_fsdp_unit(last)));
}

Test(equivalence, a_weight_may_be_tied_across_units)
{
    under_ddp_and_fsdp(with_tied_weights, one_by_one);
}

static void tied_across_children(rs_rank *r, void *arg)
{
    rs_separate_ddp(with_tied_weights(r), rs_world_group(r), 0, false);
}

Test(equivalence, but_not_across_separately_wrapped_children)
{
    run_ranks_expecting(2, tied_across_children, NULL, RS_ERR_INVALID,
                        "two children share a.weight");
}

static rs_tensor *there_and_back(rs_module *self, rs_tensor *x)
{
    for (int i = 0; i < 3; i++)
        x = rs_forward(rs_child_at(self, i % 2), x);
    return x;
}

static rs_module *with_nested_and_repeated_units(rs_rank *r)
{
    rs_module *net = rs_module_new(r, "", there_and_back, NULL, 0);
    rs_add_child(net, layer(r, "twice", 3));
    rs_module *block = chain(r, 2, 3);
    rs_add_child(block, rs_nn_linear(r, "after", 3, 3));
    rs_add_child(net, rs_fsdp_unit(block));
    return net;
}

Test(equivalence, units_may_nest_and_be_called_twice)
{
    under_ddp_and_fsdp(with_nested_and_repeated_units, one_by_one);
}

static void both_at_once(rs_module *net, rs_tensor *first, rs_tensor *second)
{
    rs_tensor *loss = loss_of(net, first);
    rs_backward(rs_add(loss, loss_of(net, second)));
}

Test(equivalence, two_forwards_may_share_a_backward)
{
    under_ddp_and_fsdp(with_nested_and_repeated_units, both_at_once);
}

static void forwards_first(rs_module *net, rs_tensor *first, rs_tensor *second)
{
    rs_tensor *loss = loss_of(net, first), *next = loss_of(net, second);
    loss_of(net, first); /* and one that has no backward */
    rs_backward(loss);
    rs_backward(next);
}

Test(equivalence, forwards_may_run_ahead_of_their_backwards)
{
    under_ddp_and_fsdp(with_nested_and_repeated_units, forwards_first);
}

typedef struct {
    wrapper_kind kind;
    bool weight_everywhere;
} uneven_use;

static rs_module *as_on_rank(rs_rank *r, int rank, bool weight_everywhere)
{
    return rs_sequential(
        r, RS_MODULES(partly_used_layer(r, "a", 2, weight_everywhere || rank != 1, rank != 0),
                      layer(r, "b", 2),
                      partly_used_layer(r, "c", 2, weight_everywhere || rank != 2, rank != 1)));
}

/* The reference adds up the gradient of each rank's own network. */
static void train_unevenly(rs_rank *r, void *arg)
{
    const uneven_use *use = arg;
    rs_module *net = as_on_rank(r, rs_rank_index(r), use->weight_everywhere);
    rs_module *plain = as_on_rank(r, rs_rank_index(r), use->weight_everywhere);
    net = use->kind == DDP ? rs_ddp_with(net, rs_world_group(r), 1, true)
                           : wrap(net, r, use->kind, 0, 2);
    rs_backward(loss_of(net, own_batch(r, 0, 2)));
    rs_optim_step(rs_sgd(net, 1));
    for (int rank = 0; rank < 4; rank++) {
        rs_module *theirs = as_on_rank(r, rank, use->weight_everywhere);
        rs_backward(loss_of(theirs, rs_slice(joined_batch(r, 0, 2), 0, rank, 1)));
        for (int i = 0; i < rs_param_count(theirs); i++)
            if (rs_has_grad(rs_param_at(theirs, i)))
                rs_add_(rs_param_at(plain, i), rs_grad(rs_param_at(theirs, i)), -0.25);
    }
    check_same_outputs(r, net, plain, 2);
}

Test(equivalence, a_parameter_unused_on_some_ranks_counts_as_zeros_there)
{
    for (wrapper_kind kind = DDP; kind < WRAPPER_KINDS; kind++)
        for (int everywhere = 0; kind != SEPARATE && everywhere < 2; everywhere++)
            run_ranks(4, train_unevenly, &(uneven_use){kind, everywhere});
}
