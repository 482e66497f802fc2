/* RMSNorm, rotary positions and attention, against their formulas in plain ops. */
#include "in_ranks.h"

SUITE(attention);

static rs_tensor *rms_norm(rs_tensor **x, void *arg)
{
    return rs_rms_norm(x[0], x[1], 0.1);
}

static rs_tensor *rotary(rs_tensor **x, void *arg)
{
    return rs_rotary(x[0], x[1], 100);
}

RANK_TEST(attention, rms_norm_and_rotary_follow_their_formulas, 1)
{
    rs_tensor *x = normal(r, "x", RS_SHAPE(3, 2, 4)), *weight = normal(r, "w", RS_SHAPE(4));
    rs_tensor *squares = rs_reshape(rs_mean_dim(rs_mul(x, x), -1), RS_SHAPE(3, 2, 1));
    rs_tensor *normed = rs_mul(rs_div(x, rs_sqrt(rs_add_scalar(squares, 0.1))), weight);

    rs_tensor *positions = rs_cast(VECTOR(0, 7, 2), RS_I64);
    rs_tensor *angles =
        rs_mul(rs_reshape(VECTOR(0, 7, 2), RS_SHAPE(3, 1, 1)), VECTOR(1, 0.1, 1, 0.1));
    rs_tensor *swapped =
        rs_cat(RS_TENSORS(rs_mul_scalar(rs_slice(x, 2, 2, 2), -1), rs_slice(x, 2, 0, 2)), 2);
    rs_tensor *turned = rs_add(rs_mul(x, rs_cos(angles)), rs_mul(swapped, rs_sin(angles)));
    for (rs_dtype dtype = RS_F64; dtype <= RS_F16; dtype++) {
        rs_tensor *in[] = {rs_cast(x, dtype), rs_cast(weight, dtype)};
        check_close(r, "rms_norm", rms_norm(in, NULL), normed, 3 * rs_dtype_epsilon(dtype));
        check_close(r, "rotary", rs_rotary(in[0], positions, 100), turned,
                    3 * rs_dtype_epsilon(dtype));
    }
    for (int64_t rows = 0; rows <= 3; rows += 3) {
        rs_gradcheck(rms_norm, RS_TENSORS(rs_slice(x, 0, 0, rows), weight), NULL, NULL);
        rs_gradcheck(rotary, RS_TENSORS(rs_slice(x, 0, 0, rows), rs_slice(positions, 0, 0, rows)),
                     NULL, NULL);
    }
}

/* [seq, batch, heads, d] as [heads, batch, seq, d] and back. */
static rs_tensor *by_head(rs_tensor *x)
{
    return rs_transpose(x, 0, 2);
}

/* y, with the log-sum-exp as one more feature. */
static rs_tensor *joined(rs_tensor *y, rs_tensor *lse)
{
    lse = rs_reshape(lse, RS_SHAPE(rs_dim(y, 0), rs_dim(y, 1), rs_dim(y, 2), 1));
    return rs_cat(RS_TENSORS(rs_cast(y, rs_dtype_of(lse)), lse), 3);
}

static rs_tensor *by_formula(rs_tensor **x, bool causal)
{
    rs_rank *r = rs_rank_of(x[0]);
    int64_t heads = rs_dim(x[0], 2), seq = rs_dim(x[0], 0), keys = rs_dim(x[1], 0);
    rs_tensor *shared =
        rs_div(rs_arange(r, 0, heads),
               rs_full(r, RS_I64, RS_SCALAR, (double)heads / (double)rs_dim(x[1], 2)));
    rs_tensor *k = by_head(rs_index_select(x[1], 2, shared)),
              *v = by_head(rs_index_select(x[2], 2, shared));
    rs_tensor *scores = rs_mul_scalar(rs_matmul(by_head(x[0]), rs_transpose(k, 2, 3)),
                                      1 / sqrt((double)rs_dim(k, 3)));
    rs_tensor *seen =
        rs_le(rs_arange(r, 0, keys), rs_reshape(rs_arange(r, 0, seq), RS_SHAPE(seq, 1)));
    scores = causal ? rs_where(seen, scores, VECTOR(-INFINITY)) : scores;
    return joined(by_head(rs_matmul(rs_softmax(scores, 3), v)), by_head(rs_logsumexp(scores, 3)));
}

static rs_tensor *attention(rs_tensor **x, void *causal)
{
    rs_tensor *lse, *y = rs_attention(x[0], x[1], x[2], *(bool *)causal, &lse);
    return joined(y, lse);
}

static void draw_qkv(rs_rank *r, rs_tensor **x, int64_t seq, int64_t keys, int64_t kv_heads,
                     rs_dtype dtype)
{
    for (int i = 0; i < 3; i++) {
        rs_shape shape = i ? RS_SHAPE(keys, 2, kv_heads, 3) : RS_SHAPE(seq, 2, 4, 3);
        x[i] =
            rs_cast(rs_cast(normal(r, (const char *[]){"q", "k", "v"}[i], shape), RS_BF16), dtype);
        rs_requires_grad(x[i]);
    }
}

RANK_TEST(attention, it_and_its_gradients_follow_the_formula_in_every_dtype, 1)
{
    const int64_t sizes[][3] = {{1, 1, 4}, {5, 9, 2}, {9, 5, 1}, {130, 130, 2}};
    for (int i = 0; i < 2 * COUNT(sizes); i++) {
        bool causal = i % 2;
        const int64_t *size = sizes[i / 2];
        rs_tensor *exact[3], *x[3];
        draw_qkv(r, exact, size[0], size[1], size[2], RS_F64);
        rs_tensor *expected = by_formula(exact, causal),
                  *direction = normal(r, "dy", rs_shape_of(expected));
        rs_backward(rs_dot(expected, direction));
        for (rs_dtype dtype = RS_F64; dtype <= RS_F16; dtype++) {
            draw_qkv(r, x, size[0], size[1], size[2], dtype);
            rs_tensor *y = attention(x, &causal);
            rs_backward(rs_dot(y, direction));
            double bound = rs_dtype_epsilon(dtype) * (dtype == rs_dtype_wide(dtype) ? 16 : 2);
            check_close(r, "y", y, expected, bound);
            for (int j = 0; j < 3; j++)
                check_close(r, "gradient", rs_grad(x[j]), rs_grad(exact[j]), bound);
        }
    }
}

RANK_TEST(attention, its_gradients_match_finite_differences, 1)
{
    rs_tensor *x[3];
    draw_qkv(r, x, 3, 4, 2, RS_F64);
    rs_gradcheck(attention, x, 3, &(bool){true}, NULL);
    rs_gradcheck(attention, x, 3, &(bool){false}, NULL);
}

RANK_TEST(attention, without_keys_or_queries_the_gradients_are_zero, 1)
{
    for (int64_t seq = 0; seq <= 2; seq += 2) {
        rs_tensor *x[3], *lse;
        draw_qkv(r, x, seq, 2 - seq, 2, RS_F32);
        rs_tensor *y = rs_attention(x[0], x[1], x[2], true, &lse);
        rs_backward(rs_sum(y));
        CHECK(rs_item(rs_dot(y, y)) == 0 && (seq == 0 || rs_at(lse, 0) == -INFINITY));
        for (int j = 0; j < 3; j++)
            CHECK(rs_item(rs_dot(rs_grad(x[j]), rs_grad(x[j]))) == 0);
    }
}

RANK_TEST(attention, misuse_is_refused, 1)
{
    rs_tensor *x[3];
    draw_qkv(r, x, 2, 2, 3, RS_F64);
    REFUSED(rs_attention(x[0], x[1], x[2], true, NULL), "a divisor of heads");
    REFUSED(rs_attention(x[0], NULL, x[2], true, NULL), "operand 2 is NULL");
    REFUSED(rs_rotary(x[0], rs_arange(r, 0, 2), 10), "an even size");
    REFUSED(rs_rotary(counting(r, RS_SHAPE(2, 2)), rs_arange(r, 0, 2), 0), "above 0");
    REFUSED(rs_rms_norm(x[0], VECTOR(1), 0), "weight is [1]");
    REFUSED(rs_rms_norm(VECTOR(1), VECTOR(1), NAN), "eps is");
}
