/* A backward against central differences. The result's product with a fixed random direction is one
 * number, so a single backward gives the slope of every element. */
#include <math.h>

#include "math_internal.h"
#include "random.h"

/* A central difference is off by about STEP squared, and rounded by about 1e-16 / STEP. */
static const double STEP = 1e-5, TOLERANCE = 1e-6, ROUNDING = 1e-9;

typedef struct {
    rs_rank *rank;
    rs_op_fn *f;
    rs_tensor **inputs;
    int count;
    void *arg;
    rs_group *group;
} subject;

static double over_members(const subject *s, double value, rs_op op)
{
    if (rs_group_size(s->group) > 1)
        rs_bus_all_reduce(s->group, &value, &value, 1, RS_F64, op, NULL);
    return value;
}

static rs_tensor *projected(const subject *s)
{
    rs_tensor *y = rsi_live_tensor(s->f(s->inputs, s->arg), "gradcheck");
    if (!y || y->dtype != RS_F64)
        return rsi_refuse(s->rank, "gradcheck: the function gives %s, not f64",
                          y ? rs_dtype_name(y->dtype) : "NULL");
    rs_tensor *direction = rs_empty(s->rank, RS_F32, y->shape);
    float *values = rsi_write(direction, "gradcheck");
    rsi_random_key key = rsi_random_key_for((uint64_t)rs_group_index(s->group), "direction", 0);
    for (int64_t at = 0; values && at < y->numel; at += RSI_RANDOM_BLOCK)
        rsi_random_normal(&key, at, rsi_min(RSI_RANDOM_BLOCK, y->numel - at), 0, 1, values + at);
    return rs_dot(y, direction);
}

/* The members' sum with one element moved, which is NULL on all but one of them. */
static double value_with(const subject *s, double *element, double by)
{
    double former = element ? *element : 0;
    if (element)
        *element += by;
    rs_scope_begin(s->rank);
    double value = rs_item(projected(s));
    rs_scope_end(s->rank, NULL);
    if (element)
        *element = former;
    return over_members(s, value, RS_SUM);
}

static void check_input(const subject *s, int input, int member, double least_error)
{
    rs_tensor *x = s->inputs[input];
    bool own = rs_group_index(s->group) == member && x->dtype == RS_F64;
    double elements = over_members(s, own ? (double)x->numel : 0, RS_SUM);
    double *values = own ? rs_mutable_data(x) : NULL;
    rs_tensor *grad = own && rs_has_grad(x) ? rs_grad(x) : NULL;
    double largest = grad && x->numel ? rs_item(rs_amax(rs_abs(grad))) : 0;
    for (int64_t i = 0; (double)i < elements && !rs_rank_status(s->rank); i++) {
        double above = value_with(s, values ? values + i : NULL, STEP);
        double below = value_with(s, values ? values + i : NULL, -STEP);
        double slope = (above - below) / (2 * STEP), found = grad ? rs_at(grad, i) : 0;
        if (own && !(fabs(found - slope) <= TOLERANCE * largest + least_error))
            rsi_fail(s->rank, RS_ERR_CHECK,
                     "gradcheck: backward gives element %" PRId64
                     " of input %d the slope %.9g, but finite differences give %.9g",
                     i, input, found, slope);
    }
}

static void check(const subject *s)
{
    rs_tensor *value = projected(s);
    if (value && value->node)
        rs_backward(value);
    /* A slope of zero may be all that is left of large terms. */
    double size = fabs(rs_item(value));
    for (int i = 0; i < s->count; i++)
        if (rs_has_grad(s->inputs[i]))
            size = fmax(size, sqrt(rsi_sum_of_squares(rs_grad(s->inputs[i]))));
    double least_error = ROUNDING * over_members(s, size, RS_SUM);

    rs_set_grad_enabled(s->rank, false);
    for (int member = 0; member < rs_group_size(s->group); member++)
        for (int i = 0; i < s->count && !rs_rank_status(s->rank); i++)
            check_input(s, i, member, least_error);
}

bool rs_gradcheck(rs_op_fn *f, rs_tensor *const *inputs, int count, void *arg, rs_group *group)
{
    if (!inputs || count < 1 || !rsi_all_usable("gradcheck", inputs, count) || !inputs[0])
        return rsi_refuse(rs_group_owner(group), "gradcheck: it needs inputs");
    rs_rank *rank = inputs[0]->rank;
    if (!f || (group && rs_group_owner(group) != rank))
        return rsi_refuse(rank, "gradcheck: the function is NULL, or the group another rank's");
    rs_scope_begin(rank);
    bool grad_enabled = rs_set_grad_enabled(rank, true);
    subject s = {rank,  f,   rs_scope_alloc(rank, count * (int64_t)sizeof(rs_tensor *)),
                 count, arg, group};
    for (int i = 0; s.inputs && i < count; i++) {
        bool varies = rs_dtype_is_float(inputs[i]->dtype);
        if (varies && inputs[i]->dtype != RS_F64)
            rsi_refuse(rank, "gradcheck: input %d is %s, but finite differences need f64", i,
                       rs_dtype_name(inputs[i]->dtype));
        s.inputs[i] = varies ? rs_requires_grad(rs_clone(rs_detach(inputs[i]))) : inputs[i];
    }
    if (s.inputs && !rs_rank_status(rank))
        check(&s);
    rs_set_grad_enabled(rank, grad_enabled);
    rs_scope_end(rank, NULL);
    return !rs_rank_status(rank);
}
