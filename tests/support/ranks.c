#include <math.h>

#include "support.h"

int64_t roll(dice *d, int64_t low, int64_t high)
{
    d->state = d->state * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((d->state >> 33) % (uint64_t)(high - low + 1));
}

void run_ranks_expecting(int ranks, rank_body *body, void *arg, rs_status status, const char *text)
{
    rs_world *world = rs_world_new(ranks);
    rs_status got = rs_world_run(world, body, arg);
    cr_assert_eq(got, status, "status %d, not %d: %s", got, status, rs_world_error(world));
    assert_contains(rs_world_error(world), text);
    cr_assert_null(rs_world_warning(world, 0), "%s", rs_world_warning(world, 0));
    rs_world_free(world);
}

void run_ranks(int ranks, rank_body *body, void *arg)
{
    run_ranks_expecting(ranks, body, arg, RS_OK, "");
}

void check_close(rs_rank *r, const char *what, rs_tensor *actual, rs_tensor *expected,
                 double tolerance)
{
    rs_shape a = rs_shape_of(actual), b = rs_shape_of(expected);
    bool same = actual && expected && a.ndim == b.ndim &&
                memcmp(a.dims, b.dims, (size_t)a.ndim * sizeof *a.dims) == 0;
    if (!rs_check(r, same, "%s: the shapes differ", what))
        return;
    double scale = 0;
    for (int64_t i = 0; i < rs_numel(expected); i++)
        scale = fmax(scale, fabs(rs_at(expected, i)));
    for (int64_t i = 0; i < rs_numel(expected); i++)
        if (!(fabs(rs_at(actual, i) - rs_at(expected, i)) <= tolerance * scale))
            rs_check(r, false, "%s: element %lld is %.17g, not %.17g", what, (long long)i,
                     rs_at(actual, i), rs_at(expected, i));
}

/* The output's product with a fixed random direction. */
static rs_tensor *projected(rs_rank *r, rs_tensor *(*f)(rs_tensor **inputs), rs_tensor **inputs)
{
    rs_tensor *y = f(inputs);
    return rs_dot(y, rs_init_normal(rs_empty(r, RS_F64, rs_shape_of(y)), "direction", 0, 1));
}

static double moved(rs_rank *r, rs_tensor *(*f)(rs_tensor **inputs), rs_tensor **inputs,
                    double *element, double by)
{
    double former = *element;
    *element += by;
    rs_scope_begin(r);
    double value = rs_item(projected(r, f, inputs));
    rs_scope_end(r, NULL);
    *element = former;
    return value;
}

void check_gradients(rs_rank *r, const char *what, rs_tensor *(*f)(rs_tensor **inputs),
                     rs_tensor **inputs, int count)
{
    const double step = 1e-5;
    for (int i = 0; i < count; i++)
        rs_clear_grad(rs_requires_grad(inputs[i]));
    rs_backward(projected(r, f, inputs));
    for (int i = 0; i < count; i++) {
        rs_tensor *slopes = rs_empty(r, RS_F64, rs_shape_of(inputs[i]));
        double *x = rs_mutable_data(inputs[i]), *slope = rs_mutable_data(slopes);
        for (int64_t j = 0; x && slope && j < rs_numel(slopes); j++)
            slope[j] =
                (moved(r, f, inputs, x + j, step) - moved(r, f, inputs, x + j, -step)) / (2 * step);
        check_close(r, what, rs_grad(inputs[i]), slopes, 1e-7);
    }
}
