/* Ring attention and Ulysses, against plain attention on the whole sequence. */
#include "in_ranks.h"

SUITE(context);

typedef struct {
    bool ring;
    int64_t chunk, heads, kv_heads;
    rs_dtype dtype;
} trial;

static void against_whole(rs_rank *r, void *arg)
{
    const trial *t = arg;
    rs_group *world = rs_world_group(r);
    int64_t rows = 2 * t->chunk, seq = rows * rs_group_size(world), first = rows * rs_rank_index(r);
    rs_tensor *own = t->ring ? rs_zigzag_positions(world, seq) : rs_arange(r, first, first + rows);
    rs_tensor *whole[3], *x[3];
    for (int i = 0; i < 3; i++) {
        rs_tensor *drawn = rs_cast(normal(r, (const char *[]){"q", "k", "v"}[i],
                                          RS_SHAPE(seq, 2, i ? t->kv_heads : t->heads, 3)),
                                   t->dtype);
        whole[i] = rs_requires_grad(rs_cast(drawn, RS_F64));
        x[i] = rs_requires_grad(rs_index_select(drawn, 0, own));
    }
    rs_tensor *expected = rs_attention(whole[0], whole[1], whole[2], true, NULL);
    rs_tensor *y = (t->ring ? rs_ring_attention : rs_ulysses_attention)(x[0], x[1], x[2], world);
    rs_tensor *dy = rs_cast(normal(r, "dy", rs_shape_of(expected)), t->dtype);
    rs_backward_with(expected, dy);
    rs_backward_with(y, rs_index_select(dy, 0, own));

    /* A short type is rounded once, however many hops there are. */
    double bound = rs_dtype_epsilon(t->dtype) * (t->dtype == rs_dtype_wide(t->dtype) ? 32 : 1);
    check_close(r, "y", y, rs_index_select(expected, 0, own), bound);
    for (int i = 0; i < 3; i++)
        check_close(r, "gradient", rs_grad(x[i]), rs_index_select(rs_grad(whole[i]), 0, own),
                    bound);
}

Test(context, both_styles_compute_what_one_rank_does)
{
    dice d = {1};
    for (int i = 0; i < 60; i++) {
        int ranks = (int)roll(&d, 1, 6);
        trial t = {.ring = i % 2,
                   .chunk = roll(&d, 0, 4),
                   .kv_heads = roll(&d, 1, 3),
                   .dtype = (rs_dtype)roll(&d, RS_F64, RS_F16)};
        t.heads = t.kv_heads * (t.ring ? roll(&d, 1, 2) : ranks);
        run_ranks(ranks, against_whole, &t);
    }
}

static rs_tensor *both_styles(rs_tensor **x, void *group)
{
    return rs_ulysses_attention(rs_ring_attention(x[0], x[1], x[2], group), x[1], x[2], group);
}

RANK_TEST(context, gradients_match_finite_differences, 3)
{
    rs_set_seed(r, (uint64_t)rs_rank_index(r));
    rs_tensor *k = normal(r, "k", RS_SHAPE(2, 1, 1, 2)), *v = normal(r, "v", RS_SHAPE(2, 1, 1, 2));
    rs_gradcheck(both_styles, RS_TENSORS(normal(r, "q", RS_SHAPE(2, 1, 3, 2)), k, v),
                 rs_world_group(r), rs_world_group(r));
}

RANK_TEST(context, zigzag_shards_have_equal_causal_work, 3)
{
    rs_tensor *own = rs_zigzag_positions(rs_world_group(r), 12);
    CHECK(rs_item(rs_sum(own)) == 22 && rs_at(own, 0) == 2 * rs_rank_index(r));
    REFUSED(rs_zigzag_positions(rs_world_group(r), 9), "do not make 6 equal chunks");
    rs_tensor *odd = normal(r, "x", RS_SHAPE(3, 1, 2, 2));
    REFUSED(rs_ring_attention(odd, odd, odd, rs_world_group(r)), "two equal chunks");
    REFUSED(rs_ulysses_attention(odd, odd, odd, rs_world_group(r)), "3 ranks do not divide");
}

static void measure_peak(rs_rank *r, void *peak)
{
    rs_group *world = rs_world_group(r);
    rs_tensor *x = rs_requires_grad(rs_randn(r, "x", RS_SHAPE(64 / rs_group_size(world), 1, 2, 8)));
    rs_backward(rs_sum(rs_ring_attention(x, x, x, world)));
    if (rs_rank_index(r) == 0)
        *(int64_t *)peak = rs_memory_peak(r, RS_MEMORY_TOTAL);
}

Test(context, a_members_memory_falls_with_the_rings_size)
{
    int64_t of_2, of_8;
    run_ranks(2, measure_peak, &of_2);
    run_ranks(8, measure_peak, &of_8);
    cr_assert_leq(of_8, of_2 / 3);
}
