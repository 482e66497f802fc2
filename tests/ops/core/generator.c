/* Values depend on the seed, the name and the global index, and on nothing else. */
#include "in_ranks.h"

SUITE(generator);

static rs_tensor *draw(rs_tensor *x, int kind)
{
    return kind == 0   ? rs_init_normal(x, "x", 1, 2)
           : kind == 1 ? rs_init_uniform(x, "x", -1, 3)
                       : rs_init_integers(x, "x", 100);
}

RANK_TEST(generator, a_slice_or_flat_piece_is_born_equal_to_its_part_of_the_whole, 1)
{
    dice d = {2};
    for (int i = 0; i < 300; i++) {
        rs_scope_begin(r);
        rs_dtype dtype = (rs_dtype)(i % 4);
        rs_shape global = {(int)roll(&d, 1, 4)}, local = global, first = global;
        for (int dim = 0; dim < global.ndim; dim++) {
            global.dims[dim] = roll(&d, 1, dim == global.ndim - 1 && i % 5 == 0 ? 3000 : 6);
            first.dims[dim] = roll(&d, 0, global.dims[dim] / 2);
            local.dims[dim] = roll(&d, i % 7 != 0, global.dims[dim] - first.dims[dim]);
        }
        rs_tensor *expected = draw(rs_empty(r, dtype, global), i % 3);
        rs_tensor *part = rs_empty(r, dtype, local);
        for (int dim = 0; dim < global.ndim; dim++) {
            expected = rs_slice(expected, dim, first.dims[dim], local.dims[dim]);
            part = rs_as_slice(part, dim, first.dims[dim], global.dims[dim]);
        }
        check_close(r, "slice", draw(part, i % 3), expected, 0);

        int64_t count = rs_numel(part), from = roll(&d, 0, count),
                length = roll(&d, 0, count - from);
        rs_tensor *piece = rs_as_flat_piece(rs_empty(r, dtype, RS_SHAPE(length)), part, from);
        check_close(r, "flat piece", draw(piece, i % 3),
                    rs_slice(rs_reshape(expected, RS_SHAPE(count)), 0, from, length), 0);
        rs_scope_end(r, NULL);
    }
}

RANK_TEST(generator, shards_over_a_mesh_gather_into_the_whole, 6)
{
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "rows,columns", (int[]){2, 3});
    rs_group *rows = rs_mesh_axis(mesh, 0), *columns = rs_mesh_axis(mesh, 1);
    rs_tensor *shard = rs_empty(r, RS_F32, RS_SHAPE(3, 2, 5));
    shard = draw(rs_as_shard(rs_as_shard(shard, rows, 0), columns, -1), 0);
    rs_tensor *whole = rs_gather_across(rs_gather_across(shard, columns, -1), rows, 0);
    check_close(r, "whole", whole, draw(rs_empty(r, RS_F32, RS_SHAPE(6, 2, 15)), 0), 0);
}

RANK_TEST(generator, indices_beyond_32_bits_do_not_wrap, 1)
{
    rs_tensor *far = rs_as_slice(rs_empty(r, RS_F32, RS_SHAPE(8)), 0, 1LL << 40, 1LL << 41);
    CHECK(rs_item(rs_mse_loss(draw(far, 0), draw(rs_empty(r, RS_F32, RS_SHAPE(8)), 0))) > 0);
}

RANK_TEST(generator, narrow_dtypes_get_the_same_values_rounded, 1)
{
    for (rs_dtype dtype = RS_F32; dtype <= RS_F16; dtype++) {
        rs_set_default_dtype(r, dtype);
        check_close(r, rs_dtype_name(dtype), rs_randn(r, "x", RS_SHAPE(500)),
                    rs_cast(normal(r, "x", RS_SHAPE(500)), dtype), 0);
    }
}

enum { SAMPLES = 400000 };

/* Within five standard errors. */
static bool has_mean(rs_tensor *x, double mean, double variance)
{
    return fabs(rs_item(rs_mean(x)) - mean) < 5 * sqrt(variance / SAMPLES);
}

RANK_TEST(generator, distributions_have_their_moments, 1)
{
    rs_tensor *x = rs_empty(r, RS_F64, RS_SHAPE(SAMPLES));
    rs_tensor *z = rs_mul_scalar(rs_add_scalar(draw(x, 0), -1), 0.5), *z2 = rs_mul(z, z);
    CHECK(has_mean(z, 0, 1) && has_mean(z2, 1, 2));
    CHECK(has_mean(rs_mul(z2, z), 0, 15) && has_mean(rs_mul(z2, z2), 3, 96));
    CHECK(rs_item(rs_amax(z)) > 4);

    rs_tensor *u = rs_mul_scalar(rs_add_scalar(draw(x, 1), -1), 0.5);
    CHECK(has_mean(u, 0, 1.0 / 3) && has_mean(rs_mul(u, u), 1.0 / 3, 4.0 / 45));
    CHECK(rs_item(rs_amax(rs_abs(u))) <= 1);

    CHECK(has_mean(draw(x, 2), 49.5, 9999.0 / 12));
    CHECK(rs_item(rs_amax(x)) == 99 && rs_item(rs_amax(rs_mul_scalar(x, -1))) == 0);
    CHECK(has_mean(rs_init_constant(x, "x", 0.25), 0.25, 1e-30));
}

RANK_TEST(generator, names_seeds_and_neighbours_are_uncorrelated, 1)
{
    rs_shape shape = RS_SHAPE(SAMPLES);
    rs_tensor *x = normal(r, "x1", shape), *longer = normal(r, "x1", RS_SHAPE(SAMPLES + 1));
    CHECK(has_mean(rs_mul(x, normal(r, "x2", shape)), 0, 1));
    CHECK(has_mean(rs_mul(x, rs_slice(longer, 0, 1, SAMPLES)), 0, 1));
    rs_set_seed(r, 1);
    CHECK(has_mean(rs_mul(x, normal(r, "x1", shape)), 0, 1));
}
