/* Matrix products and the linear op. */
#include <math.h>
#include <string.h>

#include "float_bits.h"
#include "gemm.h"
#include "math_internal.h"

static rsi_fold3 as_matrix(const rs_tensor *x)
{
    return rsi_around(x->shape, x->shape.ndim - 1);
}

static const rsi_gemm_kernels *blas_kernels(const rsi_gemm_job *job)
{
    return job->c.dtype == RS_F64 ? &rsi_gemm_f64 : &rsi_gemm_f32;
}

static void blas_tile(void *job, int64_t index, void *scratch)
{
    rsi_enter_blas();
    blas_kernels(job)->tile(job, index, scratch);
    rsi_leave_blas();
}

/* Whether some element is above 2^-40, which is usually the first. */
static bool is_of_ordinary_size(rsi_array x, int64_t count)
{
    const uint16_t *codes = x.data;
    for (int64_t i = 0; i < count; i++)
        if (fabsf(rsi_from_bf16(codes[i])) > 0x1p-40F)
            return true;
    return false;
}

/* The instructions take subnormal numbers for zero, which matters only where all are tiny. */
static bool suits_bf16_kernel(const rsi_gemm_job *job)
{
    return job->a.dtype == RS_BF16 && job->b.dtype == RS_BF16 && job->c.dtype == RS_BF16 &&
           (!job->bias.data || job->bias.dtype == RS_BF16) &&
           is_of_ordinary_size(job->a, job->m * job->k) &&
           is_of_ordinary_size(job->b, job->k * job->n);
}

static rs_status multiply(rs_rank *rank, rsi_gemm_job *job)
{
    if (rs_rank_status(rank))
        return rs_rank_status(rank);
    bool in_bf16 = rsi_bf16_instructions_name() && suits_bf16_kernel(job);
    const rsi_gemm_kernels *kernels = in_bf16 ? &rsi_gemm_bf16 : blas_kernels(job);
    return rs_parallel_for(rank, kernels->tiles(job), kernels->scratch_bytes(job),
                           in_bf16 ? kernels->tile : blas_tile, job);
}

rs_tensor *rsi_product_into(rs_tensor *out, const char *how, const rs_tensor *a, const rs_tensor *b,
                            const rs_tensor *bias, const char *op)
{
    if (!rsi_usable(out) || !a || !b || !rsi_prepare_blas(out->rank))
        return NULL;
    rsi_gemm_job job = {
        .m = as_matrix(out).outer,
        .n = as_matrix(out).size,
        .k = how[0] == 'T' ? as_matrix(a).outer : as_matrix(a).size,
        .a_transposed = how[0] == 'T',
        .b_transposed = how[1] == 'T',
    };
    job.a = rsi_reading(a, op);
    job.b = rsi_reading(b, op);
    job.bias = rsi_reading(bias, op);
    job.c = rsi_writing(out, op);
    return multiply(out->rank, &job) ? NULL : out;
}

static rs_tensor *input_like(const rs_node *node, int input, const rs_tensor *dy)
{
    return rs_empty(dy->rank, dy->dtype, rsi_input_shape(node, input));
}

/* A product for each of `batch` equal parts of all three. */
static rs_tensor *batched(rs_tensor *out, const char *how, rs_tensor *a, rs_tensor *b,
                          int64_t batch)
{
    rs_tensor *whole[] = {out, a, b}, *parts[3];
    for (int64_t i = 0; i < batch && rsi_all_usable("matmul", whole, 3); i++) {
        for (int j = 0; j < 3; j++) {
            rs_shape shape = RS_SHAPE(as_matrix(whole[j]).outer / batch, as_matrix(whole[j]).size);
            parts[j] = rsi_view(whole[j], i * shape.dims[0] * shape.dims[1], shape);
        }
        rsi_product_into(parts[0], how, parts[1], parts[2], NULL, "matmul");
        for (int j = 0; j < 3; j++)
            rs_release(parts[j]);
    }
    return rsi_usable(out) ? out : NULL;
}

static int64_t batch_of(rs_shape b)
{
    return rsi_product(b.dims, b.ndim - 2);
}

static void matmul_backward(rs_node *node, rs_tensor *dy)
{
    int64_t batch = batch_of(rsi_input_shape(node, 1));
    if (rs_needs_grad(node, 0))
        rs_add_grad(node, 0, batched(input_like(node, 0, dy), "NT", dy, rs_saved(node, 1), batch));
    if (rs_needs_grad(node, 1))
        rs_add_grad(node, 1, batched(input_like(node, 1, dy), "TN", rs_saved(node, 0), dy, batch));
}

rs_tensor *rs_matmul(rs_tensor *a, rs_tensor *b)
{
    a = rsi_autocast(a), b = rsi_autocast(b);
    if (!rsi_check_floats("matmul", RS_TENSORS(a, b)))
        return NULL;
    rs_shape left = a->shape, right = b->shape;
    bool fits = left.ndim >= 2 && right.ndim >= 2 && (right.ndim == 2 || right.ndim == left.ndim) &&
                left.dims[left.ndim - 1] == right.dims[right.ndim - 2] &&
                memcmp(left.dims, right.dims, (size_t)(right.ndim - 2) * sizeof(int64_t)) == 0;
    if (!fits)
        return rsi_refuse(a->rank, "matmul: %s cannot be multiplied by %s",
                          rsi_shape_text(left).text, rsi_shape_text(right).text);
    int last = left.ndim - 1;
    rs_tensor *y =
        rs_empty(a->rank, a->dtype, rsi_with_dim(left, last, right.dims[right.ndim - 1]));
    y = rsi_infer_placement(batched(y, "NN", a, b, batch_of(right)), a, last);
    rsi_infer_dim(y, last, b, right.ndim - 1);
    return rs_save_for_backward(rs_track(y, "matmul", RS_TENSORS(a, b), matmul_backward),
                                RS_TENSORS(a, b));
}

bool rsi_check_linear(const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias)
{
    if (!rsi_check_floats(op, (rs_tensor *[]){x, weight, bias}, bias ? 3 : 2))
        return false;
    if (weight->shape.ndim != 2)
        return rsi_refuse(x->rank, "%s: weight is %s but needs to be [out, in]", op,
                          rsi_shape_text(weight->shape).text);
    if (x->shape.ndim < 1 || x->shape.dims[x->shape.ndim - 1] != weight->shape.dims[1])
        return rsi_refuse(x->rank, "%s: x is %s but weight %s needs %" PRId64 " columns", op,
                          rsi_shape_text(x->shape).text, rsi_shape_text(weight->shape).text,
                          weight->shape.dims[1]);
    if (bias && !rsi_same_shape(bias->shape, RS_SHAPE(weight->shape.dims[0])))
        return rsi_refuse(x->rank, "%s: bias is %s but weight is %s", op,
                          rsi_shape_text(bias->shape).text, rsi_shape_text(weight->shape).text);
    return true;
}

rs_tensor *rsi_place_linear_output(rs_tensor *y, const rs_tensor *x, const rs_tensor *weight)
{
    int last = rs_shape_of(y).ndim - 1;
    rsi_infer_dim(rsi_infer_placement(y, x, last), last, weight, 0);
    return y;
}

rs_tensor *rsi_with_columns(const rs_tensor *x, int64_t columns)
{
    if (!x)
        return NULL;
    return rs_empty(x->rank, x->dtype, rsi_with_dim(x->shape, x->shape.ndim - 1, columns));
}

rs_tensor *rsi_linear_input_grad(const rs_tensor *dy, const rs_tensor *weight)
{
    rs_tensor *dx = rsi_with_columns(dy, rs_dim(weight, 1));
    return rsi_product_into(dx, "NN", dy, weight, NULL, "linear");
}

rs_tensor *rsi_linear_weight_grad(const rs_tensor *dy, const rs_tensor *x)
{
    rs_shape shape = RS_SHAPE(rs_dim(dy, -1), rs_dim(x, -1));
    rs_tensor *grad = rs_empty(rs_rank_of(dy), rs_dtype_of(dy), shape);
    return rsi_product_into(grad, "TN", dy, x, NULL, "linear");
}

void rsi_linear_backward(rs_node *node, rs_tensor *dy)
{
    if (rs_needs_grad(node, RSI_X))
        rs_add_grad(node, RSI_X, rsi_linear_input_grad(dy, rs_saved(node, RSI_WEIGHT)));
    if (rs_needs_grad(node, RSI_WEIGHT))
        rs_add_grad(node, RSI_WEIGHT, rsi_linear_weight_grad(dy, rs_saved(node, RSI_X)));
    if (rs_needs_grad(node, RSI_BIAS))
        rs_add_grad(node, RSI_BIAS, rsi_sum_rows(dy));
}

rs_tensor *rsi_linear(const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                      rs_backward_fn *backward)
{
    rs_tensor *y = rsi_with_columns(x, rs_dim(weight, 0));
    y = rsi_product_into(y, "NT", x, weight, bias, "linear");
    y = rs_track(rsi_place_linear_output(y, x, weight), op, RS_TENSORS(x, weight, bias), backward);
    return rs_save_for_backward(y, RS_TENSORS(x, weight));
}

rs_tensor *rs_linear(rs_tensor *x, rs_tensor *weight, rs_tensor *bias)
{
    x = rsi_autocast(x), weight = rsi_autocast(weight), bias = rsi_autocast(bias);
    if (!rsi_check_linear("linear", x, weight, bias))
        return NULL;
    return rsi_linear("linear", x, weight, bias, rsi_linear_backward);
}
