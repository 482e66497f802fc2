/* The column and row layers: their values against a plain layer, and their collectives. */
#include "text.h"
#include "traced_calls.h"

SUITE(linear);

enum { SEQUENCE = RS_SEQUENCE_PARALLEL, TE = RS_KEEP_GATHERED };

typedef struct {
    bool column;
    unsigned flags;
    const char *calls;
} form;

static rs_module *new_layer(rs_rank *r, form f, int64_t in, int64_t out)
{
    return (f.column ? rs_nn_column_linear_with
                     : rs_nn_row_linear_with)(r, "fc", in, out, rs_world_group(r), f.flags, NULL);
}

static rs_tensor *own(rs_tensor *x, int dim)
{
    rs_group *world = rs_world_group(rs_rank_of(x));
    int64_t size = rs_dim(x, dim) / rs_group_size(world);
    return rs_slice(x, dim, size * rs_group_index(world), size);
}

/* The caller's part of the layer's input or output. */
static rs_tensor *part(rs_tensor *x, form f, bool input)
{
    if (f.column == input)
        return f.flags & SEQUENCE ? own(x, 0) : x;
    return f.flags & (RS_GATHER_OUTPUT | RS_SPLIT_INPUT) ? x : own(x, -1);
}

static void compare_with_plain_layer(rs_rank *r, dice *d, form f)
{
    int64_t ranks = rs_group_size(rs_world_group(r));
    int64_t seq = roll(d, 1, 5) * (f.flags & SEQUENCE ? ranks : 1), batch = roll(d, 1, 3);
    int64_t in = roll(d, 1, 5) * (f.column ? 1 : ranks),
            out = roll(d, 1, 5) * (f.column ? ranks : 1);
    bool adds_bias = !(f.flags & (RS_NO_BIAS | RS_SKIP_BIAS_ADD));
    rsi_phrase what = rsi_format("%s layer with flags %u", f.column ? "column" : "row", f.flags);

    rs_module *plain = rs_nn_linear(r, "fc", in, out), *layer = new_layer(r, f, in, out);
    rs_tensor *w = rs_param_at(plain, 0), *b = rs_param_at(plain, 1);
    rs_tensor *x = normal(r, "x", RS_SHAPE(seq, batch, in)),
              *dy = normal(r, "dy", RS_SHAPE(seq, batch, out));
    rs_tensor *own_x = rs_requires_grad(rs_clone(part(x, f, true)));
    rs_tensor *y = rs_linear(rs_requires_grad(x), w, adds_bias ? b : NULL),
              *own_y = rs_forward(layer, own_x);
    rs_backward_with(y, dy);
    rs_backward_with(own_y, part(dy, f, false));

    check_close(r, what.text, own_y, part(y, f, false), 1e-13);
    check_close(r, what.text, rs_grad(own_x), part(rs_grad(x), f, true), 1e-13);
    check_close(r, what.text, rs_grad(rs_param_at(layer, 0)), own(rs_grad(w), f.column ? 0 : 1),
                1e-13);
    CHECK(rs_param_count(layer) == (f.flags & RS_NO_BIAS ? 1 : 2));
    if (adds_bias)
        check_close(r, what.text, rs_grad(rs_param_at(layer, 1)),
                    f.column ? own(rs_grad(b), 0) : rs_grad(b), 1e-13);
}

static void try_every_form(rs_rank *r, void *arg)
{
    dice d = {(uint64_t)rs_group_size(rs_world_group(r))};
    rs_set_default_dtype(r, RS_F64);
    for (unsigned i = 0; i < 4 * RS_SPLIT_INPUT; i++) {
        form f = {i % 2, i / 2};
        rs_scope_begin(r);
        if (f.flags & (f.column ? RS_SPLIT_INPUT : RS_GATHER_OUTPUT))
            REFUSED(new_layer(r, f, 12, 12), "not one of this layer's");
        else if (f.flags & (RS_SPLIT_INPUT | RS_GATHER_OUTPUT) && f.flags & (SEQUENCE | TE))
            REFUSED(new_layer(r, f, 12, 12), "excludes sequence parallelism and the TE form");
        else
            compare_with_plain_layer(r, &d, f);
        rs_scope_end(r, NULL);
    }
}

Test(linear, every_set_of_flags_equals_a_plain_layer_or_is_refused)
{
    for (int ranks = 1; ranks <= 5; ranks++)
        run_ranks(ranks, try_every_form, NULL);
}

/* The forms in which tensor_parallel.c explains its layers. */
static rs_tensor *written_with_mappings(form f, rs_tensor *x, rs_tensor *weight, rs_tensor *bias)
{
    rs_group *world = rs_world_group(rs_rank_of(x));
    return f.column ? rs_linear(rs_copy_across(x, world), weight, bias)
                    : rs_add(rs_sum_across(rs_linear(x, weight, NULL), world), bias);
}

RANK_TEST(linear, the_plain_layers_equal_the_public_mappings_bit_for_bit, 3)
{
    rs_set_default_dtype(r, RS_BF16);
    for (int column = 0; column < 2; column++) {
        form f = {column};
        rs_module *layer = new_layer(r, f, 6, 6), *twin = new_layer(r, f, 6, 6);
        rs_tensor *x = rs_requires_grad(rs_clone(part(rs_randn(r, "x", RS_SHAPE(5, 6)), f, true)));
        rs_tensor *twin_x = rs_requires_grad(rs_detach(x));
        rs_tensor *dy = part(rs_randn(r, "dy", RS_SHAPE(5, 6)), f, false);
        rs_tensor *y = rs_forward(layer, x);
        rs_tensor *twin_y =
            written_with_mappings(f, twin_x, rs_param_at(twin, 0), rs_param_at(twin, 1));
        rs_backward_with(y, dy);
        rs_backward_with(twin_y, dy);
        check_close(r, "y", y, twin_y, 0);
        check_close(r, "dx", rs_grad(x), rs_grad(twin_x), 0);
        for (int i = 0; i < 2; i++)
            check_close(r, "parameter", rs_grad(rs_param_at(layer, i)),
                        rs_grad(rs_param_at(twin, i)), 0);
    }
}

/* 14 tokens of 2 features in f32, so that a token on each of two ranks is 16 bytes. */
static void step(rs_rank *r, form f, bool frozen, bool input_grad)
{
    rs_module *layer = new_layer(r, f, 2, 2);
    rs_tensor *whole = rs_randn(r, "x", RS_SHAPE(14, 2)), *x = rs_clone(part(whole, f, true));
    rs_tensor *y =
        rs_forward(frozen ? rs_freeze(layer) : layer, input_grad ? rs_requires_grad(x) : x);
    mark(r);
    rs_backward_with(y, part(whole, f, false));
}

static void full_step(rs_rank *r, void *arg)
{
    step(r, *(form *)arg, false, true);
}

Test(linear, each_form_issues_its_own_collectives)
{
    form forms[] = {
        {true, 0, "| all_reduce~"},
        {true, TE, "| all_reduce~"},
        {true, RS_FUSED, "| all_reduce~"},
        {true, RS_GATHER_OUTPUT, "all_gather | all_reduce~"},
        {true, SEQUENCE, "all_gather | all_gather~ reduce_scatter~"},
        {true, SEQUENCE | TE, "all_gather | reduce_scatter~"},
        {false, 0, "all_reduce |"},
        {false, TE, "all_reduce |"},
        {false, RS_SPLIT_INPUT, "all_reduce | all_gather"},
        {false, SEQUENCE | RS_NO_BIAS, "reduce_scatter | all_gather"},
        {false, SEQUENCE | RS_SKIP_BIAS_ADD | TE, "reduce_scatter | all_gather"},
        {false, SEQUENCE, "reduce_scatter | all_reduce all_gather"}, /* the bias's gradient */
    };
    for (int i = 0; i < COUNT(forms); i++) {
        assert_calls(2, full_step, &forms[i], KINDS, forms[i].calls);
        assert_calls(1, full_step, &forms[i], KINDS, "|");
    }
}

/* A rank's 7 tokens go as 1, 2, 2 and 2; all 14 as 3, 4, 3 and 4. */
#define GATHERS "all_gather~:16 all_gather~:32 all_gather~:32 all_gather~:32"

Test(linear, fused_forms_post_uneven_chunks_asynchronously)
{
    form forms[] = {
        {true, RS_FUSED | SEQUENCE | TE, GATHERS " | reduce_scatter~:112"},
        {true, RS_FUSED | SEQUENCE, GATHERS " | all_gather~:112 reduce_scatter~:112"},
        {false, RS_FUSED, "all_reduce~:24 all_reduce~:32 all_reduce~:24 all_reduce~:32 |"},
        {false, RS_FUSED | SEQUENCE | RS_NO_BIAS,
         "reduce_scatter~:16 reduce_scatter~:32 reduce_scatter~:32 reduce_scatter~:32 | " GATHERS},
    };
    for (int i = 0; i < COUNT(forms); i++)
        assert_calls(2, full_step, &forms[i], WITH_BYTES, forms[i].calls);
}

static void partial_steps(rs_rank *r, void *arg)
{
    step(r, (form){true, SEQUENCE}, true, true);
    mark(r);
    step(r, (form){true, SEQUENCE}, false, false);
}

Test(linear, a_gradient_that_nobody_needs_moves_nothing)
{
    assert_calls(2, partial_steps, NULL, KINDS,
                 "all_gather | reduce_scatter~ | all_gather | all_gather~");
}

RANK_TEST(linear, only_the_te_form_holds_the_gathered_input_until_backward, 4)
{
    int64_t held[2];
    for (unsigned keeps = 0; keeps < 2; keeps++) {
        rs_scope_begin(r);
        rs_forward(new_layer(r, (form){true, SEQUENCE | keeps * TE}, 8, 4),
                   rs_randn(r, "x", RS_SHAPE(2, 8)));
        held[keeps] = rs_memory_live(r, RS_MEMORY_ACTIVATIONS);
        rs_scope_end(r, NULL);
    }
    CHECK(held[1] - held[0] == (int64_t)sizeof(float) * 4 * 2 * 8);
}

RANK_TEST(linear, sizes_that_do_not_fit_are_refused, 3)
{
    rs_group *world = rs_world_group(r);
    rs_tensor *x = rs_randn(r, "x", RS_SHAPE(4, 2)), *w = rs_randn(r, "w", RS_SHAPE(5, 2));
    REFUSED(rs_nn_column_linear(r, "fc", 6, 4, world), "3 ranks do not divide the 4 output");
    REFUSED(rs_nn_row_linear(r, "fc", 4, 6, world), "3 ranks do not divide the 4 input");
    REFUSED(rs_nn_row_linear(r, "fc", 6, 6, NULL), "the group is NULL");
    REFUSED(rs_forward(rs_nn_column_linear(r, "fc", 3, 3, world), x), "needs 3 columns");
    for (unsigned flags = 0; flags <= RS_FUSED; flags += RS_FUSED) {
        REFUSED(rs_matmul_reduce_scatter(x, w, NULL, world, flags, NULL),
                "3 ranks do not divide the sequence");
        REFUSED(rs_all_gather_matmul(rs_randn(r, "v", RS_SHAPE(2)), w, NULL, world, flags, NULL),
                "needs a sequence dimension");
    }
}

RANK_TEST(linear, ops_take_an_empty_sequence, 2)
{
    rs_group *world = rs_world_group(r);
    rs_tensor *x = rs_requires_grad(normal(r, "x", RS_SHAPE(0, 2))),
              *w = rs_requires_grad(normal(r, "w", RS_SHAPE(2, 2)));
    for (unsigned flags = 0; flags <= RS_FUSED; flags += RS_FUSED) {
        rs_tensor *y = rs_all_gather_matmul(x, w, NULL, world, flags, NULL);
        y = rs_matmul_reduce_scatter(y, w, NULL, world, flags, NULL);
        rs_backward(rs_sum(rs_matmul_all_reduce(y, w, NULL, world, flags, NULL)));
        CHECK_VALUES(rs_grad(w), 0, 0, 0, 0);
    }
}
