/* The ops of transformer.h against plain loops and finite differences. */
#include "in_ranks.h"

SUITE(transformer);

static rs_tensor *ids_of(rs_rank *r, rs_shape shape, int64_t vocab)
{
    return rs_init_integers(rs_empty(r, RS_I64, shape), "ids", vocab);
}

RANK_TEST(transformer, an_embedding_takes_rows_and_adds_up_repeated_ones, 1)
{
    rs_tensor *table = rs_requires_grad(counting(r, RS_SHAPE(3, 2)));
    rs_tensor *y = rs_embedding(rs_cast(VECTOR(2, 0, 2), RS_I32), table);
    CHECK_VALUES(y, 5, 6, 1, 2, 5, 6);
    rs_backward_with(y, counting(r, RS_SHAPE(3, 2)));
    CHECK_VALUES(rs_grad(table), 3, 4, 0, 0, 6, 8);
}

RANK_TEST(transformer, layer_norm_follows_its_formula, 1)
{
    for (int64_t width = 1; width < 40; width += 6) {
        rs_tensor *x = normal(r, "x", RS_SHAPE(3, width)), *gain = normal(r, "g", RS_SHAPE(width)),
                  *bias = normal(r, "b", RS_SHAPE(width));
        rs_tensor *centred = rs_sub(x, rs_reshape(rs_mean_dim(x, 1), RS_SHAPE(3, 1)));
        rs_tensor *variance = rs_reshape(rs_mean_dim(rs_mul(centred, centred), 1), RS_SHAPE(3, 1));
        rs_tensor *unit = rs_div(centred, rs_sqrt(rs_add_scalar(variance, 1e-5)));
        check_close(r, "layer norm", rs_layer_norm(x, gain, bias), rs_add(rs_mul(unit, gain), bias),
                    1e-14);
    }
}

/* One element of the output; `head` counts over samples and heads. */
static double attended(const double *qkv, int64_t all_heads, int64_t size, int64_t position,
                       int64_t head, int64_t d)
{
    const double *query = qkv + (position * all_heads + head) * 3 * size;
    double total = 0, weighted = 0;
    for (int64_t j = 0; j <= position; j++) {
        const double *key = qkv + ((j * all_heads + head) * 3 + 1) * size;
        double score = 0;
        for (int64_t k = 0; k < size; k++)
            score += query[k] * key[k] / sqrt((double)size);
        total += exp(score);
        weighted += exp(score) * key[size + d];
    }
    return weighted / total;
}

RANK_TEST(transformer, attention_equals_plain_loops, 1)
{
    dice d = {1};
    for (int trial = 0; trial < 12; trial++) {
        int64_t seq = roll(&d, 1, 40), batch = roll(&d, 1, 3), heads = roll(&d, 1, 3),
                size = roll(&d, 1, 9), all = batch * heads;
        rs_tensor *qkv = normal(r, "qkv", RS_SHAPE(seq, batch, 3 * heads * size)),
                  *expected = rs_empty(r, RS_F64, RS_SHAPE(seq, batch, heads * size));
        double *y = rs_mutable_data(expected);
        for (int64_t i = 0; y && i < rs_numel(expected); i++)
            y[i] = attended(rs_data(qkv), all, size, i / size / all, i / size % all, i % size);
        check_close(r, "f64", rs_causal_attention(qkv, heads, 0, NULL), expected, 1e-14);
        check_close(r, "f32", rs_causal_attention(rs_cast(qkv, RS_F32), heads, 0, NULL), expected,
                    2e-6);
    }
}

RANK_TEST(transformer, cross_entropy_follows_its_formula_for_logits_of_any_size, 1)
{
    rs_tensor *logits = rs_reshape(VECTOR(0, log(3), 1000, 1000, -INFINITY, 5), RS_SHAPE(3, 2));
    rs_tensor *labels = rs_cast(VECTOR(0, 1, 1), RS_I64);
    check_close(r, "loss", rs_cross_entropy(logits, labels), VECTOR(log(4), log(2), 0), 1e-15);
    CHECK(rs_dtype_of(rs_cross_entropy(rs_cast(logits, RS_BF16), labels)) == RS_F32);
}

static rs_tensor *normed(rs_tensor **in)
{
    return rs_layer_norm(in[0], in[1], in[2]);
}

static rs_tensor *attention(rs_tensor **in)
{
    return rs_causal_attention(in[0], 2, 0, NULL);
}

static rs_tensor *attention_with_dropout(rs_tensor **in)
{
    return rs_causal_attention(in[0], 2, 0.3, "mask");
}

static rs_tensor *dropped(rs_tensor **in)
{
    return rs_dropout(in[0], 0.3, "mask");
}

static rs_tensor *losses(rs_tensor **in)
{
    return rs_cross_entropy(in[0], ids_of(rs_rank_of(in[0]), RS_SHAPE(2, 3), 5));
}

RANK_TEST(transformer, gradients_match_finite_differences, 1)
{
    check_gradients(r, "layer norm", normed,
                    RS_TENSORS(normal(r, "x", RS_SHAPE(2, 2, 19)), normal(r, "g", RS_SHAPE(19)),
                               normal(r, "b", RS_SHAPE(19))));
    check_gradients(r, "attention", attention, RS_TENSORS(normal(r, "x", RS_SHAPE(18, 2, 18))));
    check_gradients(r, "attention with dropout", attention_with_dropout,
                    RS_TENSORS(normal(r, "x", RS_SHAPE(18, 2, 12))));
    check_gradients(r, "dropout", dropped, RS_TENSORS(normal(r, "x", RS_SHAPE(4, 5))));
    check_gradients(r, "cross-entropy", losses, RS_TENSORS(normal(r, "x", RS_SHAPE(2, 3, 5))));
}

static rs_tensor *own_third(rs_rank *r, rs_tensor *whole, int dim)
{
    int64_t part = rs_dim(whole, dim) / 3;
    return rs_slice(whole, dim, part * rs_rank_index(r), part);
}

RANK_TEST(transformer, a_cut_vocabulary_gives_the_plain_results_and_gradients, 3)
{
    rs_group *tp = rs_world_group(r);
    rs_tensor *ids = ids_of(r, RS_SHAPE(7, 4), 12);
    for (int is_loss = 0; is_loss < 2; is_loss++) {
        int dim = is_loss ? 2 : 0;
        rs_tensor *whole = normal(r, "x", is_loss ? RS_SHAPE(7, 4, 12) : RS_SHAPE(12, 5));
        rs_tensor *part = rs_requires_grad(rs_clone(own_third(r, whole, dim)));
        rs_requires_grad(whole);
        rs_tensor *plain = is_loss ? rs_cross_entropy(whole, ids) : rs_embedding(ids, whole);
        rs_tensor *cut = is_loss ? rs_vocab_parallel_cross_entropy(part, ids, tp)
                                 : rs_vocab_parallel_embedding(ids, part, tp);
        check_close(r, "result", cut, plain, 1e-15);
        rs_backward_with(plain, normal(r, "dy", rs_shape_of(plain)));
        rs_backward_with(cut, normal(r, "dy", rs_shape_of(plain)));
        check_close(r, "gradient", rs_grad(part), own_third(r, rs_grad(whole), dim), 1e-15);
    }
}

RANK_TEST(transformer, dropout_masks_do_not_depend_on_the_layout, 3)
{
    rs_tensor *x = normal(r, "x", RS_SHAPE(6, 3, 18));
    for (int dim = 0; dim < 3; dim++) {
        rs_tensor *part = rs_as_shard(own_third(r, x, dim), rs_world_group(r), dim);
        check_close(r, "dropout", rs_dropout(part, 0.5, "mask"),
                    own_third(r, rs_dropout(x, 0.5, "mask"), dim), 0);
        if (dim > 0)
            check_close(r, "attention", rs_causal_attention(part, dim == 2 ? 1 : 3, 0.5, "mask"),
                        own_third(r, rs_causal_attention(x, 3, 0.5, "mask"), dim), 0);
    }
}

RANK_TEST(transformer, dropout_keeps_the_mean_and_draws_a_mask_for_each_name, 1)
{
    rs_tensor *ones = rs_full(r, RS_F64, RS_SHAPE(100, 1, 600), 1);
    rs_tensor *a = rs_dropout(ones, 0.75, "a"), *b = rs_dropout(ones, 0.75, "b");
    CHECK(rs_item(rs_amax(a)) == 4);
    CHECK(fabs(rs_item(rs_mean(a)) - 1) < 0.03); /* 4 standard deviations, as below */
    CHECK(fabs(rs_item(rs_mean(rs_mul(a, b))) - 1) < 0.065);
    rs_tensor *mixed = rs_causal_attention(ones, 200, 0.5, "a");
    CHECK(fabs(rs_item(rs_mean(mixed)) - 1) < 0.007 && rs_item(rs_amax(mixed)) == 2);
}

RANK_TEST(transformer, bad_arguments_are_refused, 2)
{
    rs_group *tp = rs_world_group(r);
    rs_tensor *x = normal(r, "x", RS_SHAPE(2, 3)), *row = normal(r, "row", RS_SHAPE(2));
    rs_tensor *ids = rs_cast(VECTOR(0, 6), RS_I64), *negative = rs_cast(VECTOR(0, -1), RS_I64);
    REFUSED(rs_embedding(ids, x), "token 6 is outside the vocabulary of 2");
    REFUSED(rs_embedding(negative, x), "token -1 is outside");
    REFUSED(rs_embedding(row, x), "not integers");
    REFUSED(rs_embedding(ids, row), "needs to be [vocab, width]");
    REFUSED(rs_vocab_parallel_embedding(ids, x, tp), "token 6 is outside the vocabulary of 4");
    REFUSED(rs_cross_entropy(x, ids), "token 6 is outside the vocabulary of 3");
    REFUSED(rs_vocab_parallel_cross_entropy(x, ids, tp), "token 6 is outside the vocabulary of 6");
    REFUSED(rs_cross_entropy(row, ids), "the logits are [2] but the labels [2]");
    REFUSED(rs_layer_norm(x, row, row), "x is [2, 3] but weight is [2]");
    REFUSED(rs_dropout(x, 1, "mask"), "from 0 to below 1");
    REFUSED(rs_dropout(x, NAN, "mask"), "from 0 to below 1");
    REFUSED(rs_dropout(x, 0.5, NULL), "needs a name");
    REFUSED(rs_dropout(ids, 0.5, "mask"), "dropout");
    REFUSED(rs_causal_attention(x, 1, 0, NULL), "qkv is [2, 3]");
    REFUSED(rs_causal_attention(rs_reshape(x, RS_SHAPE(1, 1, 6)), 4, 0, NULL), "3 * 4 heads");
}
