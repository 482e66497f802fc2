/* Norms, dropout and Megatron's attention, which leaves out future positions, whose scores Megatron
 * sets to -10000. */
#include <ranksim/transformer.h>

#include "math_internal.h"
#include "transformer_kernels.h"

static const rsi_transformer_kernels *kernels_for(const rs_tensor *x)
{
    return x->dtype == RS_F64 ? &rsi_transformer_f64 : &rsi_transformer_f32;
}

static const char *name_of_norm(const rsi_norm_job *job)
{
    return job->centred ? "layer_norm" : "rms_norm";
}

static void run_norm(rsi_norm_job *job, const rs_tensor *x, const rs_tensor *weight)
{
    if (!x)
        return;
    rsi_fold3 fold = rsi_around(x->shape, x->shape.ndim - 1);
    job->rows = fold.outer;
    job->width = fold.size;
    job->x = rsi_reading(x, name_of_norm(job));
    job->weight = rsi_widened(weight, name_of_norm(job));
    void *scratch = rs_alloc(x->rank, 3 * job->width * (int64_t)sizeof(double));
    if (scratch)
        kernels_for(x)->layer_norm(job, scratch);
    rs_free(scratch);
}

static void norm_backward(rs_node *node, rs_tensor *dy)
{
    int64_t width = rs_dim(dy, -1);
    rs_tensor *dx = rs_empty(dy->rank, dy->dtype, dy->shape),
              *sums = rs_full(dy->rank, rs_dtype_wide(dy->dtype), RS_SHAPE(2 * width), 0);
    rsi_norm_job job = *(const rsi_norm_job *)rs_saved_state(node);
    job.y = rsi_reading(dy, name_of_norm(&job));
    job.dx = rsi_writing(dx, name_of_norm(&job));
    job.sums = rsi_write(sums, name_of_norm(&job));
    run_norm(&job, rs_saved(node, 0), rs_saved(node, 1));
    rs_add_grad(node, 0, dx);
    rs_add_grad(node, 1, rs_slice(sums, 0, 0, width));
    rs_add_grad(node, 2, rs_slice(sums, 0, width, width));
}

/* `kind` says only whether it is centred, and its eps. */
static rs_tensor *norm(rsi_norm_job kind, rs_tensor *x, rs_tensor *weight, rs_tensor *bias)
{
    const char *op = name_of_norm(&kind);
    rs_scope_begin(x->rank);
    rs_tensor *y = rs_empty(x->rank, x->dtype, x->shape);
    rsi_norm_job job = kind;
    job.y = rsi_writing(y, op);
    job.bias = rsi_widened(bias, op);
    run_norm(&job, rsi_usable(y) ? x : NULL, weight);
    y = rs_track(rsi_infer_placement(y, x, -1), op, RS_TENSORS(x, weight, bias), norm_backward);
    y = rs_save_state(rs_save_for_backward(y, RS_TENSORS(x, weight)), &kind, sizeof kind);
    return rs_scope_end(x->rank, y);
}

rs_tensor *rs_layer_norm(rs_tensor *x, rs_tensor *weight, rs_tensor *bias)
{
    if (!rsi_check_floats("layer_norm", RS_TENSORS(x, weight, bias)))
        return NULL;
    rs_shape row = RS_SHAPE(rs_dim(x, -1));
    if (!rsi_same_shape(weight->shape, row) || !rsi_same_shape(bias->shape, row))
        return rsi_refuse(x->rank, "layer_norm: x is %s but weight is %s and bias %s",
                          rsi_shape_text(x->shape).text, rsi_shape_text(weight->shape).text,
                          rsi_shape_text(bias->shape).text);
    return norm((rsi_norm_job){.centred = true, .eps = 1e-5}, x, weight, bias);
}

rs_tensor *rs_rms_norm(rs_tensor *x, rs_tensor *weight, double eps)
{
    if (!rsi_check_floats("rms_norm", RS_TENSORS(x, weight)))
        return NULL;
    if (x->shape.ndim == 0 || !rsi_same_shape(weight->shape, RS_SHAPE(rs_dim(x, -1))))
        return rsi_refuse(x->rank, "rms_norm: x is %s but weight is %s",
                          rsi_shape_text(x->shape).text, rsi_shape_text(weight->shape).text);
    if (!(eps >= 0))
        return rsi_refuse(x->rank, "rms_norm: eps is %g, but must be 0 or more", eps);
    return norm((rsi_norm_job){.eps = eps}, x, weight, NULL);
}

static bool check_dropout(rs_tensor *x, const char *op, double p, const char *name)
{
    return rsi_check_floats(op, RS_TENSORS(x)) &&
           ((p >= 0 && p < 1 && (name || p == 0)) ||
            rsi_refuse(x->rank,
                       "%s: dropout needs a name and a probability from 0 to below 1, not %g", op,
                       p));
}

/* A mask goes by each element's global index, so every layout draws the same one. Megatron gives
 * each tp and pp rank a generator of its own, and its masks cannot be compared with one rank's. */
static rsi_random_key mask_key(const rs_tensor *x, const char *name)
{
    return rsi_random_key_for(~x->storage->context->seed, name ? name : "",
                              x->storage->context->step);
}

static void dropout_backward(rs_node *node, rs_tensor *dy)
{
    const double *scale = rs_saved_state(node);
    rs_add_grad(node, 0,
                rsi_map_into(dy, RSI_MAP_MUL, dy, rs_saved(node, 0), *scale, 0, "dropout"));
}

rs_tensor *rs_dropout(rs_tensor *x, double p, const char *name)
{
    if (!check_dropout(x, "dropout", p, name))
        return NULL;
    if (p == 0)
        return rsi_alias(x);
    rs_tensor *mask = rs_empty(x->rank, x->dtype, x->shape);
    rsi_array kept = rsi_writing(mask, "dropout");
    rsi_random_key key = mask_key(x, name);
    float draws[RSI_RANDOM_BLOCK];
    for (int64_t at = 0, count; kept.data && at < x->numel; at += count) {
        rsi_segment segment = rsi_placed_segment_at(&x->placement, at);
        count = rsi_min(segment.count, RSI_RANDOM_BLOCK);
        rsi_random_uniform(&key, segment.global, count, 0, 1, draws);
        for (int64_t i = 0; i < count; i++)
            draws[i] = draws[i] < p ? 0 : 1;
        rs_convert(rsi_element(kept, at), kept.dtype, draws, RS_F32, count);
    }
    double scale = 1 / (1 - p);
    rs_tensor *y = rsi_infer_placement(rsi_map(RSI_MAP_MUL, x, mask, scale, 0, "dropout"), x, -1);
    y = rs_save_for_backward(rs_track(y, "dropout", RS_TENSORS(x), dropout_backward),
                             RS_TENSORS(mask));
    return rs_save_state(y, &scale, sizeof scale);
}

static void run_attention(rsi_attention_job *job, const rs_tensor *qkv)
{
    job->qkv = rsi_reading(qkv, "attention");
    if (job->qkv.data)
        rs_parallel_for(qkv->rank, job->batch * job->heads,
                        kernels_for(qkv)->attention_scratch_bytes(job), kernels_for(qkv)->attention,
                        job);
}

static void attention_backward(rs_node *node, rs_tensor *dy)
{
    rsi_attention_job job = *(const rsi_attention_job *)rs_saved_state(node);
    rs_tensor *dqkv = rs_empty(dy->rank, dy->dtype, rsi_input_shape(node, 0));
    job.y = rsi_reading(dy, "attention");
    job.dqkv = rsi_writing(dqkv, "attention");
    run_attention(&job, rs_saved(node, 0));
    rs_add_grad(node, 0, dqkv);
}

rs_tensor *rs_causal_attention(rs_tensor *qkv, int64_t heads, double dropout, const char *name)
{
    if (!check_dropout(qkv, "attention", dropout, name))
        return NULL;
    const int64_t *dims = qkv->shape.dims;
    if (qkv->shape.ndim != 3 || heads < 1 || heads > dims[2] || dims[2] % (3 * heads))
        return rsi_refuse(qkv->rank,
                          "attention: qkv is %s but needs to be [seq, batch, 3 * %" PRId64
                          " heads * d]",
                          rsi_shape_text(qkv->shape).text, heads);
    const rsi_region *place = &qkv->placement.region;
    int64_t per_head = dims[2] / heads;
    rs_tensor *y = rs_empty(qkv->rank, qkv->dtype, RS_SHAPE(dims[0], dims[1], dims[2] / 3));
    rsi_attention_job job = {dims[0],
                             dims[1],
                             heads,
                             per_head / 3,
                             .y = rsi_writing(y, "attention"),
                             .dropout = dropout,
                             .key = mask_key(qkv, name),
                             .first_sample = place->offset[1],
                             .first_head = place->offset[2] / per_head,
                             .all_heads = place->global[2] / per_head};
    run_attention(&job, qkv);
    y = rs_track(rsi_infer_placement(y, qkv, 2), "attention", RS_TENSORS(qkv), attention_backward);
    return rs_save_state(rs_save_for_backward(y, RS_TENSORS(qkv)), &job, sizeof job);
}
