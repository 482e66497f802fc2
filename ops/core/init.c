/* Initial values, drawn by name or taken from the loaded file, always by global index. */
#include <math.h>
#include <string.h>

#include "map.h"
#include "random.h"
#include "vectorize.h"

typedef enum { NORMAL, UNIFORM, CONSTANT, INTEGERS } distribution;

typedef struct {
    distribution kind;
    double a, b; /* mean and std; low and high; the value; the bound */
    rsi_array out;
    rsi_placement placement;
    rsi_random_key key, nudge_key;
    double nudge;
    rsi_array loaded; /* this step's part, if the file has the tensor */
    const char *path; /* of that file */
} init_job;

/* Either array may be used; the result says which. */
typedef struct {
    _Alignas(RSI_CACHE_LINE) float f32[RSI_RANDOM_BLOCK];
    double f64[RSI_RANDOM_BLOCK];
} block;

static rsi_array produce(const init_job *job, int64_t first, int64_t count, block *values)
{
    if (job->loaded.data) {
        /* Through a copy, because a file's data need not be aligned. */
        memcpy(values->f64, rsi_element(job->loaded, first),
               (size_t)(count * rs_dtype_size(job->loaded.dtype)));
        return (rsi_array){values->f64, job->loaded.dtype};
    }
    uint32_t bits[RSI_RANDOM_BLOCK];
    switch (job->kind) {
    case NORMAL:
        rsi_random_normal(&job->key, first, count, (float)job->a, (float)job->b, values->f32);
        return (rsi_array){values->f32, RS_F32};
    case UNIFORM:
        rsi_random_uniform(&job->key, first, count, (float)job->a, (float)(job->b - job->a),
                           values->f32);
        return (rsi_array){values->f32, RS_F32};
    case INTEGERS:
        rsi_random_bits(&job->key, first, count, bits);
        for (int64_t i = 0; i < count; i++)
            values->f64[i] = floor(bits[i] * 0x1p-32 * job->a);
        break;
    case CONSTANT:
        for (int64_t i = 0; i < count; i++)
            values->f64[i] = job->a;
        break;
    }
    return (rsi_array){values->f64, RS_F64};
}

static rsi_array nudge(const init_job *job, rsi_array values, int64_t first, int64_t count,
                       block *nudged)
{
    rsi_random_uniform(&job->nudge_key, first, count, -1, 2, nudged->f32);
    rs_convert(nudged->f64, RS_F64, values.data, values.dtype, count);
    for (int64_t i = 0; i < count; i++)
        nudged->f64[i] += nudged->f64[i] * job->nudge * nudged->f32[i];
    return (rsi_array){nudged->f64, RS_F64};
}

static void init_task(void *arg, int64_t task, void *scratch)
{
    const init_job *job = arg;
    int64_t end = rsi_min((task + 1) * RSI_TASK_ELEMENTS, job->placement.region.count);
    block fresh, nudged;
    rsi_segment segment = {0};
    for (int64_t at = task * RSI_TASK_ELEMENTS, count; at < end; at += count) {
        if (segment.count == 0)
            segment = rsi_placed_segment_at(&job->placement, at);
        count = rsi_min(rsi_min(segment.count, end - at), RSI_RANDOM_BLOCK);
        rsi_array values = produce(job, segment.global, count, &fresh);
        if (job->nudge != 0)
            values = nudge(job, values, segment.global, count, &nudged);
        rs_convert(rsi_element(job->out, at), job->out.dtype, values.data, values.dtype, count);
        segment.global += count;
        segment.count -= count;
    }
}

/* Sets job->loaded if the file has this name. False after an error. */
static bool find_loaded(init_job *job, rsi_context *context, const char *name)
{
    rsi_loaded stored =
        context->find_loaded ? context->find_loaded(context->rank, name) : (rsi_loaded){0};
    if (!stored.data)
        return true;
    const char *path = job->path = stored.path;
    rs_shape global = {job->placement.region.ndim, {0}}, each_step = {stored.shape.ndim - 1, {0}};
    memcpy(global.dims, job->placement.region.global, sizeof global.dims);
    memcpy(each_step.dims, stored.shape.dims + 1, sizeof(int64_t) * (RS_MAX_DIMS - 1));
    bool stepped = context->step > 0 && rsi_same_shape(each_step, global);

    if (!stepped && !rsi_same_shape(stored.shape, global))
        return rsi_refuse(context->rank, "%s: %s has shape %s, but the scenario needs %s%s", path,
                          name, rsi_shape_text(stored.shape).text, rsi_shape_text(global).text,
                          context->step > 0 ? " for each step" : "");
    if (stepped && stored.shape.dims[0] < rsi_max(context->steps, context->step))
        return rsi_refuse(context->rank, "%s: %s holds %" PRId64 " steps, but the run has %" PRId64,
                          path, name, stored.shape.dims[0], context->steps);
    if (rs_dtype_is_float(stored.dtype) != rs_dtype_is_float(job->out.dtype))
        return rsi_refuse(context->rank, "%s: %s is %s, but the scenario needs %s", path, name,
                          rs_dtype_name(stored.dtype),
                          rs_dtype_is_float(job->out.dtype) ? "floats" : "integers");
    int64_t first = stepped ? (context->step - 1) * rsi_product(global.dims, global.ndim) : 0;
    job->loaded = rsi_from((rsi_array){(void *)stored.data, stored.dtype}, first);
    return true;
}

static init_job job_for(rs_tensor *x, const char *name, bool nudged)
{
    const rsi_context *context = x->storage->context;
    return (init_job){
        .out = rsi_writing(x, "init"),
        .placement = x->placement,
        .key = rsi_random_key_for(context->seed, name, context->step),
        .nudge_key = rsi_random_key_for(~context->nudge_seed, name, context->step),
        .nudge = nudged && rs_dtype_is_float(x->dtype) ? context->nudge : 0,
    };
}

static void run_job(const rs_tensor *x, init_job *job)
{
    rs_parallel_for(x->rank, rsi_ceil_div(x->numel, RSI_TASK_ELEMENTS), 0, init_task, job);
}

rs_tensor *rsi_init_from(rs_tensor *x, const char *name, rsi_array source)
{
    if (!rsi_usable(x))
        return NULL;
    init_job job = job_for(x, name ? name : "", name != NULL);
    job.loaded = source;
    run_job(x, &job);
    return rsi_usable(x) ? x : NULL;
}

static rs_tensor *init(rs_tensor *x, const char *name, distribution kind, double a, double b)
{
    if (!rsi_usable_by(x, "init"))
        return NULL;
    name = name ? name : x->name;
    if (!name)
        return rsi_refuse(x->rank, "init: only a parameter's values can go without a name");
    init_job job = job_for(x, name, kind != INTEGERS);
    job.kind = kind;
    job.a = a;
    job.b = b;
    if (!find_loaded(&job, x->storage->context, name))
        return NULL;
    run_job(x, &job);

    for (int64_t i = 0; kind == INTEGERS && job.loaded.data && i < x->numel; i++)
        if (rs_at(x, i) < 0 || rs_at(x, i) >= a)
            return rsi_refuse(x->rank, "%s: %s holds %.0f, which is outside 0..%.0f", job.path,
                              name, rs_at(x, i), a - 1);
    return rsi_usable(x) ? x : NULL;
}

rs_tensor *rs_init_normal(rs_tensor *x, const char *name, double mean, double std)
{
    return init(x, name, NORMAL, mean, std);
}

rs_tensor *rs_init_uniform(rs_tensor *x, const char *name, double low, double high)
{
    return init(x, name, UNIFORM, low, high);
}

rs_tensor *rs_init_constant(rs_tensor *x, const char *name, double value)
{
    return init(x, name, CONSTANT, value, 0);
}

rs_tensor *rs_init_integers(rs_tensor *x, const char *name, int64_t bound)
{
    if (bound < 1 || bound > UINT32_MAX)
        return rsi_refuse(rs_rank_of(x), "init_integers: the bound %" PRId64 " is not in 1..2^32-1",
                          bound);
    return init(x, name, INTEGERS, (double)bound, 0);
}

rs_tensor *rs_from_array(rs_rank *rank, rs_dtype dtype, rs_shape shape, const void *elements)
{
    rs_tensor *x = rs_empty(rank, dtype, shape);
    if (rs_numel(x) == 0)
        return x;
    if (!elements)
        return rsi_refuse(rank, "from_array: the elements are NULL");
    memcpy(x->storage->data, elements, (size_t)rsi_bytes_of(x));
    return x;
}

rs_tensor *rs_arange(rs_rank *rank, int64_t first, int64_t end)
{
    int64_t count;
    if (end < first || __builtin_sub_overflow(end, first, &count))
        return rsi_refuse(rank, "arange: it cannot count from %" PRId64 " up to %" PRId64, first,
                          end);
    rs_tensor *x = rs_empty(rank, RS_I64, RS_SHAPE(count));
    int64_t *values = rsi_write(x, "arange");
    for (int64_t i = 0; values && i < count; i++)
        values[i] = first + i;
    return x;
}

rs_tensor *rs_randn(rs_rank *rank, const char *name, rs_shape shape)
{
    return rs_init_normal(rs_empty(rank, rs_default_dtype(rank), shape), name, 0, 1);
}
