/* Attention on separate queries, keys and values; and the rotary positions that go before it. */
#include "attention.h"

#include <math.h>
#include <ranksim/transformer.h>

#include "attention_kernels.h"

static const rsi_attention_kernels *kernels_for(rs_dtype dtype)
{
    return dtype == RS_F64 ? &rsi_attention_f64 : &rsi_attention_f32;
}

bool rsi_check_qkv(const char *op, rsi_qkv in)
{
    if (!rsi_check_floats(op, RS_TENSORS(in.q, in.k, in.v)))
        return false;
    const int64_t *q = in.q->shape.dims, *k = in.k->shape.dims;
    bool fits = in.q->shape.ndim == 4 && in.k->shape.ndim == 4 &&
                rsi_same_shape(in.k->shape, in.v->shape) && q[1] == k[1] && q[3] == k[3] &&
                q[3] > 0 && (k[2] ? q[2] % k[2] == 0 : q[2] == 0);
    if (!fits)
        return rsi_refuse(in.q->rank,
                          "%s: q is %s, k %s and v %s, but q needs to be [seq, batch, heads, d], "
                          "and the others [keys, batch, a divisor of heads, d]",
                          op, rsi_shape_text(in.q->shape).text, rsi_shape_text(in.k->shape).text,
                          rsi_shape_text(in.v->shape).text);
    return rsi_max(k[0], k[3]) <= INT32_MAX ||
           rsi_refuse(in.q->rank, "%s: there are 2^31 keys or features, or more", op);
}

static void attend_task(void *job, int64_t index, void *scratch)
{
    rsi_enter_blas();
    kernels_for(((const rsi_qkv_job *)job)->q.dtype)->attend(job, index, scratch);
    rsi_leave_blas();
}

static void run(rsi_qkv_job *job, rsi_qkv in)
{
    const int64_t *q = in.q->shape.dims, *k = in.k->shape.dims;
    job->queries = q[0];
    job->keys = k[0];
    job->batch = q[1];
    job->heads = q[2];
    job->kv_heads = k[2];
    job->size = q[3];
    job->q = rsi_reading(in.q, "attention");
    job->k = rsi_reading(in.k, "attention");
    job->v = rsi_reading(in.v, "attention");
    if (job->keys > 0 && rsi_prepare_blas(in.q->rank))
        rs_parallel_for(in.q->rank, job->batch * job->kv_heads,
                        kernels_for(in.q->dtype)->scratch_bytes(job), attend_task, job);
}

/* For a result that the kernel writes unless there are no keys. */
static rs_tensor *result(rsi_qkv in, rs_dtype dtype, rs_shape shape, double without_keys)
{
    return in.k->shape.dims[0] ? rs_empty(in.q->rank, dtype, shape)
                               : rs_full(in.q->rank, dtype, shape, without_keys);
}

rsi_attended rsi_attend(rsi_qkv in, bool causal, rs_dtype dtype)
{
    if (!rsi_all_usable("attention", RS_TENSORS(in.q, in.k, in.v)) || !in.q || !in.k || !in.v)
        return (rsi_attended){0};
    const int64_t *q = in.q->shape.dims;
    rsi_attended out = {result(in, dtype, in.q->shape, 0),
                        result(in, rs_dtype_wide(dtype), RS_SHAPE(q[0], q[1], q[2]), -INFINITY)};
    run(&(rsi_qkv_job){.causal = causal,
                       .y = rsi_writing(out.y, "attention"),
                       .lse = rsi_writing(out.lse, "attention")},
        in);
    return out;
}

rsi_qkv rsi_attend_backward(rsi_qkv in, bool causal, rsi_attention_slopes slopes, rs_dtype dtype)
{
    const char *op = "attention";
    if (!rsi_all_usable(op, RS_TENSORS(in.q, in.k, in.v)) || !in.q || !in.k || !in.v)
        return (rsi_qkv){0};
    rsi_qkv grads = {result(in, dtype, in.q->shape, 0), result(in, dtype, in.k->shape, 0),
                     result(in, dtype, in.v->shape, 0)};
    rsi_qkv_job job = {
        .causal = causal,
        .y = rsi_reading(slopes.dy, op),
        .lse = rsi_reading(slopes.lse, op),
        .dlse = rsi_reading(slopes.dlse, op),
        .mean_slope = rsi_reading(slopes.mean_slope, op),
        .dq = rsi_writing(grads.q, op),
        .dk = rsi_writing(grads.k, op),
        .dv = rsi_writing(grads.v, op),
    };
    run(&job, in);
    return grads;
}

/* ---- A node has one result, so y and the log-sum-exp each have their own ---- */

static void add_grads(rs_node *node, rs_tensor *dy, rs_tensor *dlse)
{
    rsi_qkv in = {rs_saved(node, 0), rs_saved(node, 1), rs_saved(node, 2)};
    rsi_attention_slopes slopes = {.dy = dy, .lse = rs_saved(node, 3), .dlse = dlse};
    rsi_qkv grads =
        rsi_attend_backward(in, *(const bool *)rs_saved_state(node), slopes, rs_dtype_of(dy));
    rs_add_grad(node, 0, grads.q);
    rs_add_grad(node, 1, grads.k);
    rs_add_grad(node, 2, grads.v);
}

static void y_backward(rs_node *node, rs_tensor *dy)
{
    add_grads(node, dy, NULL);
}

static void lse_backward(rs_node *node, rs_tensor *dy)
{
    add_grads(node, rs_full(dy->rank, dy->dtype, rsi_input_shape(node, 0), 0), dy);
}

static rs_tensor *track(rs_tensor *out, rsi_qkv in, bool causal, rs_tensor *lse,
                        rs_backward_fn *backward)
{
    out = rs_track(rsi_infer_placement(out, in.q, -1), "attention", RS_TENSORS(in.q, in.k, in.v),
                   backward);
    return rs_save_state(rs_save_for_backward(out, RS_TENSORS(in.q, in.k, in.v, lse)), &causal,
                         sizeof causal);
}

rs_tensor *rs_attention(rs_tensor *q, rs_tensor *k, rs_tensor *v, bool causal, rs_tensor **lse)
{
    rsi_qkv in = {q, k, v};
    rsi_attended out =
        rsi_check_qkv("attention", in) ? rsi_attend(in, causal, q->dtype) : (rsi_attended){0};
    if (lse)
        *lse = track(out.lse, in, causal, out.lse, lse_backward);
    return track(out.y, in, causal, out.lse, y_backward);
}

/* ---- Rotary positions (Su et al. 2021) ---- */

static rs_tensor *turn(const rs_tensor *x, const rs_tensor *positions, double base,
                       double direction)
{
    rs_tensor *y = rs_empty(x->rank, x->dtype, x->shape);
    rsi_rotary_job job = {
        .positions = rsi_read(positions, "rotary"),
        .rows = rsi_product(x->shape.dims + 1, x->shape.ndim - 2),
        .size = x->shape.dims[x->shape.ndim - 1],
        .base = base,
        .direction = direction,
        .x = rsi_reading(x, "rotary"),
        .y = rsi_writing(y, "rotary"),
    };
    int64_t tasks = x->numel ? x->shape.dims[0] : 0;
    return rs_parallel_for(x->rank, tasks, 3 * job.size * (int64_t)sizeof(double),
                           kernels_for(x->dtype)->turn, &job)
               ? NULL
               : y;
}

/* A rotation's transpose is the rotation back. */
static void rotary_backward(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, turn(dy, rs_saved(node, 0), *(const double *)rs_saved_state(node), -1));
}

rs_tensor *rs_rotary(rs_tensor *x, rs_tensor *positions, double base)
{
    if (!rsi_all_usable("rotary", RS_TENSORS(x, positions)) || !rsi_check_floats("rotary", &x, 1))
        return NULL;
    if (x->shape.ndim < 2 || rs_dim(x, -1) % 2 || rs_dtype_is_float(positions->dtype) ||
        !rsi_same_shape(positions->shape, RS_SHAPE(x->shape.dims[0])))
        return rsi_refuse(x->rank,
                          "rotary: x is %s and the positions %s %s, but it needs [seq, ..., an "
                          "even size] and seq integers",
                          rsi_shape_text(x->shape).text, rs_dtype_name(positions->dtype),
                          rsi_shape_text(positions->shape).text);
    if (!(base > 0))
        return rsi_refuse(x->rank, "rotary: the base is %g, but must be above 0", base);
    positions = rsi_converted(positions, RS_I64, "rotary");
    rs_tensor *y = rsi_infer_placement(turn(x, positions, base, 1), x, -1);
    y = rs_save_for_backward(rs_track(y, "rotary", RS_TENSORS(x), rotary_backward),
                             RS_TENSORS(positions));
    return rs_save_state(y, &base, sizeof base);
}
