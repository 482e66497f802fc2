#include "map.h"

#include <math.h>
#include <string.h>

typedef struct {
    rsi_mapping mapping;
    const rsi_elementwise_kernels *kernels;
    int64_t count;
} map_job;

static int64_t task_length(int64_t count, int64_t task)
{
    return rsi_min(RSI_TASK_ELEMENTS, count - task * RSI_TASK_ELEMENTS);
}

static rs_tensor *run_tasks(rs_tensor *out, void (*task)(void *, int64_t, void *), map_job *job)
{
    int64_t tasks = rsi_ceil_div(job->count, RSI_TASK_ELEMENTS);
    return rs_parallel_for(rs_rank_of(out), tasks, 0, task, job) ? NULL : out;
}

static void map_task(void *arg, int64_t task, void *scratch)
{
    const map_job *job = arg;
    job->kernels->map(&job->mapping, task * RSI_TASK_ELEMENTS, task_length(job->count, task));
}

/* Integers go through f64, which holds any that a simulation is likely to count. */
static bool needs_f64(const rs_tensor *x)
{
    return x && (x->dtype == RS_F64 || !rs_dtype_is_float(x->dtype));
}

rs_tensor *rsi_map_into(rs_tensor *out, rsi_map_op f, const rs_tensor *a, const rs_tensor *b,
                        double alpha, double beta, const char *op)
{
    if (!rsi_live_tensor(out, op) || !a)
        return NULL;
    map_job job = {.mapping = {f, alpha, beta}, .count = out->numel};
    job.mapping.out = rsi_writing(out, op);
    job.mapping.a = rsi_reading(a, op);
    job.mapping.b = rsi_reading(b, op);
    bool wide = needs_f64(out) || needs_f64(a) || needs_f64(b);
    job.kernels = wide ? &rsi_elementwise_f64 : &rsi_elementwise_f32;
    return run_tasks(out, map_task, &job);
}

rs_tensor *rsi_map(rsi_map_op f, const rs_tensor *a, const rs_tensor *b, double alpha, double beta,
                   const char *op)
{
    a = rsi_live_tensor(a, op);
    return a ? rsi_map_into(rs_empty(a->rank, a->dtype, a->shape), f, a, b, alpha, beta, op) : NULL;
}

static void copy_task(void *arg, int64_t task, void *scratch)
{
    const map_job *job = arg;
    rsi_array out = job->mapping.out, in = job->mapping.a;
    int64_t first = task * RSI_TASK_ELEMENTS;
    rs_convert(rsi_element(out, first), out.dtype, rsi_element(in, first), in.dtype,
               task_length(job->count, task));
}

static bool overlapping(const rs_tensor *a, const rs_tensor *b)
{
    return a->storage == b->storage && a->offset < b->offset + rsi_bytes_of(b) &&
           b->offset < a->offset + rsi_bytes_of(a);
}

rs_tensor *rsi_copy_into(rs_tensor *out, const rs_tensor *x, const char *op)
{
    if (!out || !x)
        return NULL;
    if (overlapping(out, x))
        return rsi_copy_into(out, rsi_converted(x, x->dtype, op), op);
    map_job job = {.count = out->numel};
    job.mapping.out = rsi_writing(out, op);
    job.mapping.a = rsi_reading(x, op);
    return run_tasks(out, copy_task, &job);
}

rs_tensor *rsi_converted(const rs_tensor *x, rs_dtype dtype, const char *op)
{
    x = rsi_live_tensor(x, op);
    return x ? rsi_copy_into(rs_empty(x->rank, dtype, x->shape), x, op) : NULL;
}

static void fill_task(void *arg, int64_t task, void *scratch)
{
    const map_job *job = arg;
    rsi_array out = job->mapping.out;
    char *data = rsi_element(out, task * RSI_TASK_ELEMENTS);
    int64_t width = rs_dtype_size(out.dtype), bytes = task_length(job->count, task) * width;
    if (job->mapping.alpha == 0 && !signbit(job->mapping.alpha)) {
        memset(data, 0, (size_t)bytes);
        return;
    }
    rs_convert(data, out.dtype, &job->mapping.alpha, RS_F64, 1);
    for (int64_t done = width; done < bytes; done *= 2)
        memcpy(data + done, data, (size_t)rsi_min(done, bytes - done));
}

rs_tensor *rsi_fill(rs_tensor *x, double value, const char *op)
{
    x = rsi_live_tensor(x, op);
    map_job job = {.mapping = {.alpha = value, .out = rsi_writing(x, op)}, .count = rs_numel(x)};
    return run_tasks(x, fill_task, &job);
}

rs_tensor *rs_full(rs_rank *rank, rs_dtype dtype, rs_shape shape, double value)
{
    return rsi_fill(rs_empty(rank, dtype, shape), value, "full");
}

void rsi_copy_slice(rs_tensor *to, int64_t to_first, const rs_tensor *from, int64_t from_first,
                    int dim, int64_t length, bool add, const char *op)
{
    rsi_array out = rsi_writing(to, op), in = rsi_reading(from, op);
    if (!out.data || !in.data)
        return;
    rsi_fold3 target = rsi_around(to->shape, dim), source = rsi_around(from->shape, dim);
    int64_t count = length * target.inner;
    for (int64_t row = 0; row < target.outer && count > 0; row++) {
        rsi_array into = rsi_from(out, (row * target.size + to_first) * target.inner);
        rsi_array part = rsi_from(in, (row * source.size + from_first) * source.inner);
        if (add)
            (needs_f64(to) ? &rsi_elementwise_f64 : &rsi_elementwise_f32)
                ->map(&(rsi_mapping){RSI_MAP_ADD, 1, 1, into, into, part}, 0, count);
        else
            rs_convert(into.data, into.dtype, part.data, part.dtype, count);
    }
}
