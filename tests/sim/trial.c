#include "trial.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "layer.h"

enum { MOST_MEMBERS = 16 };

int64_t pick(uint64_t seed, int64_t a, int64_t b, int64_t limit)
{
    const int64_t key[] = {a, b};
    return (int64_t)(XXH3_64bits_withSeed(key, sizeof key, seed) % (uint64_t)limit);
}

static double as_stored(const trial *t, double value)
{
    int64_t element, integer = rs_dtype_is_float(t->dtype) ? 0 : (int64_t)value;
    if (rs_dtype_is_float(t->dtype))
        rs_convert(&element, t->dtype, &value, RS_F64, 1);
    else
        rs_convert(&element, t->dtype, &integer, RS_I64, 1);
    rs_convert(&value, RS_F64, &element, t->dtype, 1);
    return value;
}

static double input(const trial *t, int member, int64_t index)
{
    double value = (double)pick(t->seed, member, index, 41) - 20;
    return as_stored(t, rs_dtype_is_float(t->dtype) ? value / 13 : value);
}

/* The size of block `block` in the buffer that `member` sends from. */
static int64_t block_size(const trial *t, int member, int block)
{
    if (!t->uneven || t->kind <= ALL_REDUCE || t->kind == SHIFT)
        return t->count;
    return t->count * pick(~t->seed, t->kind == ALL_TO_ALL ? member : 0, block, 3);
}

static int64_t block_start(const trial *t, int member, int block)
{
    int64_t start = 0;
    for (int i = 0; i < block; i++)
        start += block_size(t, member, i);
    return start;
}

static double combined(rs_op op, double a, double b)
{
    switch (op) {
    case RS_PRODUCT: return a * b;
    case RS_MIN: return fmin(a, b);
    case RS_MAX: return fmax(a, b);
    case RS_BAND: return (double)((int64_t)a & (int64_t)b);
    case RS_BOR: return (double)((int64_t)a | (int64_t)b);
    case RS_BXOR: return (double)((int64_t)a ^ (int64_t)b);
    default: return a + b;
    }
}

static double reduced(const trial *t, int64_t index)
{
    int size = rs_group_size(t->group);
    bool exact = t->op == RS_AVG && !rs_dtype_is_float(t->dtype);
    double total = input(t, 0, index);
    for (int member = 1; member < size; member++) {
        total = combined(t->op, total, input(t, member, index));
        total = exact ? total : as_stored(t, total);
    }
    return t->op == RS_AVG ? as_stored(t, total / size) : total;
}

static double expected(const trial *t, int64_t index)
{
    int self = rs_group_index(t->group), size = rs_group_size(t->group), from = 0;
    switch (t->kind) {
    case BROADCAST: return input(t, t->root, index);
    case REDUCE:
    case ALL_REDUCE: return reduced(t, index);
    case SCATTER: return input(t, t->root, block_start(t, 0, self) + index);
    case REDUCE_SCATTER: return reduced(t, block_start(t, 0, self) + index);
    case SHIFT: return input(t, (self + size - t->root) % size, index);
    case ALL_TO_ALL:
        for (; index >= block_size(t, from, self); from++)
            index -= block_size(t, from, self);
        return input(t, from, block_start(t, from, self) + index);
    default:
        for (; index >= block_size(t, 0, from); from++)
            index -= block_size(t, 0, from);
        return input(t, from, index);
    }
}

static void call(trial *t, const void *in, const int64_t *counts, const int64_t *received)
{
    rs_group *g = t->group;
    rs_work **work = t->async ? &t->work : NULL;
    int self = rs_group_index(g), size = rs_group_size(g), root = t->root;
    void *out = t->out_count ? t->out : NULL;
    rs_dtype dtype = t->dtype;
    int64_t n = t->count;
    switch (t->kind) {
    case BROADCAST: rs_bus_broadcast(g, out, n, dtype, root, work); break;
    case REDUCE: rs_bus_reduce(g, in, out, n, dtype, t->op, root, work); break;
    case ALL_REDUCE: rs_bus_all_reduce(g, in, out, n, dtype, t->op, work); break;
    case ALL_GATHER:
        t->uneven ? rs_bus_all_gather_v(g, in, out, counts, 1, dtype, work)
                  : rs_bus_all_gather(g, in, out, n, dtype, work);
        break;
    case GATHER:
        t->uneven ? rs_bus_gather_v(g, in, out, counts, dtype, root, work)
                  : rs_bus_gather(g, in, out, n, dtype, root, work);
        break;
    case SCATTER:
        t->uneven ? rs_bus_scatter_v(g, in, out, counts, dtype, root, work)
                  : rs_bus_scatter(g, in, out, n, dtype, root, work);
        break;
    case REDUCE_SCATTER:
        t->uneven ? rs_bus_reduce_scatter_v(g, in, out, counts, dtype, t->op, work)
                  : rs_bus_reduce_scatter(g, in, out, n, dtype, t->op, work);
        break;
    case ALL_TO_ALL:
        t->uneven ? rs_bus_all_to_all_v(g, in, out, counts, received, dtype, work)
                  : rs_bus_all_to_all(g, in, out, n, dtype, work);
        break;
    default:
        rs_batch_begin(rs_group_owner(g));
        rs_bus_send(g, in, n, dtype, (self + root) % size, 0, NULL);
        rs_bus_recv(g, out, n, dtype, (self + size - root) % size, 0, work);
        rs_batch_end(rs_group_owner(g));
    }
}

void trial_begin(trial *t, rs_group *group)
{
    int self = rs_group_index(group), size = rs_group_size(group);
    int64_t counts[MOST_MEMBERS], received[MOST_MEMBERS], all_received = 0;
    for (int i = 0; i < size; i++) {
        counts[i] = block_size(t, self, i);
        received[i] = block_size(t, i, self);
        all_received += received[i];
    }
    bool joins = t->kind == ALL_GATHER || t->kind == GATHER;
    bool cuts = t->kind == SCATTER || t->kind == REDUCE_SCATTER;
    int64_t own = block_size(t, self, self), all = block_start(t, self, size);
    int64_t in_count = cuts || t->kind == ALL_TO_ALL ? all : own;
    t->out_count = joins ? all : t->kind == ALL_TO_ALL ? all_received : own;
    t->group = group;
    t->work = NULL;

    int64_t width = rs_dtype_size(t->dtype), own_at = block_start(t, self, self) * width;
    t->memory = rs_alloc(rs_group_owner(group), (in_count + t->out_count) * width);
    if (!t->memory)
        return;
    bool in_place = t->kind == BROADCAST || (t->in_place && t->kind < ALL_TO_ALL);
    char *in = t->memory + (in_place && joins ? own_at : 0);
    t->out = t->memory + (!in_place ? in_count * width : cuts ? own_at : 0);
    for (int64_t i = 0; i < in_count; i++)
        rs_convert(in + i * width, t->dtype, &(double){input(t, self, i)}, RS_F64, 1);
    if ((t->kind == REDUCE || t->kind == GATHER) && self != t->root)
        t->out_count = 0;
    call(t, t->kind == SCATTER && self != t->root ? NULL : in, counts, received);
}

uint64_t trial_end(trial *t, bool check)
{
    rs_rank *r = rs_group_owner(t->group);
    int64_t width = rs_dtype_size(t->dtype);
    rs_wait(t->work);
    for (int64_t i = 0; check && i < t->out_count && !rs_rank_status(r); i++) {
        double got;
        rs_convert(&got, RS_F64, t->out + i * width, t->dtype, 1);
        if (got != expected(t, i))
            rsi_fail(r, RS_ERR_CHECK, "kind %d, %s, %s, seed %d: element %d is %g, not %g", t->kind,
                     rs_dtype_name(t->dtype), rsi_op_name(t->op), (int)t->seed, (int)i, got,
                     expected(t, i));
    }
    uint64_t hash = rs_rank_status(r) ? 0 : XXH3_64bits(t->out, (size_t)(t->out_count * width));
    rs_free(t->memory);
    return hash;
}
