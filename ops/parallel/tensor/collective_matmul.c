/* The variants of the layers in tensor_parallel.c: sequence-parallel, fused and in FP8.
 *
 * An all-reduce is a reduce-scatter and an all-gather. Sequence parallelism (Korthikanti et al.
 * 2022) runs what lies between two pairs of layers in the middle of the two, on 1/n of the tokens,
 * for no more traffic. In terms of the mappings:
 *
 *     column    rs_linear(rs_gather_sum_across(x, group, 0), weight, bias)
 *     row       rs_sum_scatter_across(rs_linear(x, weight, NULL), group, 0), and then the bias
 *
 *                        forward              backward
 *     column             all-gather x         reduce-scatter dx
 *     row                reduce-scatter y     all-gather dy
 *
 * Here a product and its collective are one node, which allows three things. The column layer can
 * save only its shard of x and gather it again for dW, as Megatron and Transformer Engine do.
 * Transfers can run beside products, whole or in chunks (overlap.c). And the operands can be
 * rounded to FP8 (nn/fp8.c). */
#include "collective_matmul.h"

#include "mappings.h"
#include "overlap.h"
#include "quantize.h"

typedef struct {
    rs_group *group;
    bool sequence, fused, keeps_gathered;
    rsi_quantizer q;
} product;

bool rsi_prepare_operands(const char *op, rs_tensor **x, rs_tensor **weight, rs_tensor **bias,
                          const rs_group *group)
{
    *x = rsi_autocast(*x);
    *weight = rsi_autocast(*weight);
    *bias = rsi_autocast(*bias);
    return rsi_check_linear(op, *x, *weight, *bias) && rsi_check_group(op, *x, group);
}

static product plan(rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    bool communicates = rs_group_size(group) > 1;
    return (product){
        .group = group,
        .sequence = communicates && (flags & RS_SEQUENCE_PARALLEL),
        .fused = communicates && (flags & RS_FUSED),
        .keeps_gathered = flags & RS_KEEP_GATHERED,
        .q = {fp8},
    };
}

static bool check_sequence(const char *op, const product *p, const rs_tensor *x)
{
    return !p->sequence || x->shape.ndim >= 2 ||
           rsi_refuse(x->rank, "%s: x is %s but needs a sequence dimension", op,
                      rsi_shape_text(x->shape).text);
}

/* Never in FP8, because a scale needs the whole tensor before any product. */
static bool fuses_gather(const product *p)
{
    return p->sequence && p->fused && !p->q.fp8;
}

static rs_tensor *with_sequence(const rs_tensor *x, int64_t length)
{
    return x ? rs_empty(x->rank, x->dtype, rsi_with_dim(x->shape, 0, length)) : NULL;
}

/* ---- Column ---- */

/* Both transfers run beside a product that does not need them. */
static void column_backward(rs_node *node, rs_tensor *dy)
{
    product p = *(const product *)rs_saved_state(node);
    rs_tensor *x = rs_saved(node, RSI_X);
    rs_work *regather = NULL;
    if (p.sequence && !p.keeps_gathered && rs_needs_grad(node, RSI_WEIGHT)) {
        rs_tensor *shard = x;
        x = with_sequence(shard, dy->shape.dims[0]);
        regather = rs_all_gather_async(x, shard, p.group);
    }
    rsi_choose_scale(&p.q, RS_FP8_GRAD, dy);
    rs_tensor *term = rs_needs_grad(node, RSI_X)
                          ? rsi_quantized_input_grad(&p.q, dy, rs_saved(node, RSI_WEIGHT))
                          : NULL;
    rs_wait(regather);

    if (term && p.sequence) {
        rs_tensor *dx = with_sequence(term, rsi_input_shape(node, RSI_X).dims[0]);
        rs_add_grad_async(node, RSI_X, dx, rs_reduce_scatter_async(dx, term, p.group, RS_SUM));
    } else if (term) {
        rsi_copy_across_backward(node, RSI_X, term, p.group);
    }
    if (rs_needs_grad(node, RSI_WEIGHT))
        rs_add_grad(node, RSI_WEIGHT, rsi_quantized_weight_grad(&p.q, dy, x));
    if (rs_needs_grad(node, RSI_BIAS))
        rs_add_grad(node, RSI_BIAS, rsi_sum_rows(dy));
}

/* The bias is always added, which MindSpeed forgets under sequence parallelism. */
rs_tensor *rsi_column_matmul(const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                             rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    product p = plan(group, flags, fp8);
    if (!check_sequence(op, &p, x))
        return NULL;
    rs_scope_begin(x->rank);
    rs_tensor *whole = x, *y;
    if (fuses_gather(&p)) {
        y = rsi_fused_gather_product("NT", x, weight, bias, group, &whole);
    } else {
        whole = p.sequence ? rsi_gather_dim(x, group, 0, NULL) : x;
        y = rsi_quantized_output(&p.q, whole, weight, bias);
    }
    y = rs_track(rsi_place_linear_output(y, x, weight), op, RS_TENSORS(x, weight, bias),
                 column_backward);
    y = rs_save_for_backward(y, RS_TENSORS(p.keeps_gathered ? whole : x, weight));
    return rs_scope_end(x->rank, rs_save_state(y, &p, sizeof p));
}

/* ---- Row ---- */

static void row_backward(rs_node *node, rs_tensor *dy)
{
    product p = *(const product *)rs_saved_state(node);
    rs_tensor *weight = rs_saved(node, RSI_WEIGHT), *whole = dy, *dx = NULL;
    if (fuses_gather(&p) && rs_needs_grad(node, RSI_X)) {
        dx = rsi_fused_gather_product("NN", dy, weight, NULL, p.group, &whole);
    } else {
        whole = p.sequence ? rsi_gather_dim(dy, p.group, 0, NULL) : dy;
        rsi_choose_scale(&p.q, RS_FP8_GRAD, whole);
        dx = rs_needs_grad(node, RSI_X) ? rsi_quantized_input_grad(&p.q, whole, weight) : NULL;
    }
    rs_add_grad(node, RSI_X, dx);
    if (rs_needs_grad(node, RSI_WEIGHT))
        rs_add_grad(node, RSI_WEIGHT,
                    rsi_quantized_weight_grad(&p.q, whole, rs_saved(node, RSI_X)));
}

static rs_tensor *sum_of_terms(product *p, rs_tensor *x, rs_tensor *weight)
{
    if (p->fused) {
        rsi_choose_scale(&p->q, RS_FP8_INPUT, x);
        rsi_choose_scale(&p->q, RS_FP8_WEIGHT, weight);
        return rsi_fused_product_sum(rsi_operand(&p->q, RS_FP8_INPUT, RSI_FOR_OUTPUT, x),
                                     rsi_operand(&p->q, RS_FP8_WEIGHT, RSI_FOR_OUTPUT, weight),
                                     x->dtype, p->group, p->sequence);
    }
    rs_tensor *term = rsi_quantized_output(&p->q, x, weight, NULL);
    if (p->sequence)
        return rsi_reduce_scatter_dim(term, p->group, 0, NULL, RS_SUM);
    if (rs_group_size(p->group) > 1)
        rs_all_reduce(term, p->group, RS_SUM);
    return term;
}

rs_tensor *rsi_row_matmul(const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                          rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    product p = plan(group, flags, fp8);
    if (!check_sequence(op, &p, x))
        return NULL;
    if (p.sequence && x->shape.dims[0] % rs_group_size(group))
        return rsi_refuse(x->rank, "%s: %d ranks do not divide the sequence of x, which is %s", op,
                          rs_group_size(group), rsi_shape_text(x->shape).text);
    rs_scope_begin(x->rank);
    rs_tensor *y = rsi_infer_placement(sum_of_terms(&p, x, weight), x, x->shape.ndim - 1);
    y = rs_track(p.sequence ? rs_as_shard(y, group, 0) : y, op, RS_TENSORS(x, weight),
                 row_backward);
    y = rs_save_state(rs_save_for_backward(y, RS_TENSORS(x, weight)), &p, sizeof p);
    /* On its part of the sequence, a member sees only part of the bias's gradient. Megatron sums
     * that later, with the LayerNorms'. */
    if (bias)
        y = rs_add(y, p.sequence ? rs_copy_across(bias, group) : bias);
    return rs_scope_end(x->rank, p.sequence ? rs_as_shard(y, group, 0) : y);
}

/* ---- The products on their own ---- */

rs_tensor *rs_all_gather_matmul(rs_tensor *x, rs_tensor *weight, rs_tensor *bias, rs_group *group,
                                unsigned flags, rs_fp8 *fp8)
{
    const char *op = "allgather_matmul";
    if (!rsi_prepare_operands(op, &x, &weight, &bias, group))
        return NULL;
    return rsi_column_matmul(op, x, weight, bias, group, flags | RS_SEQUENCE_PARALLEL, fp8);
}

rs_tensor *rs_matmul_reduce_scatter(rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                                    rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    const char *op = "matmul_reduce_scatter";
    if (!rsi_prepare_operands(op, &x, &weight, &bias, group))
        return NULL;
    return rsi_row_matmul(op, x, weight, bias, group, flags | RS_SEQUENCE_PARALLEL, fp8);
}

rs_tensor *rs_matmul_all_reduce(rs_tensor *x, rs_tensor *weight, rs_tensor *bias, rs_group *group,
                                unsigned flags, rs_fp8 *fp8)
{
    const char *op = "matmul_all_reduce";
    if (!rsi_prepare_operands(op, &x, &weight, &bias, group))
        return NULL;
    return rsi_row_matmul(op, x, weight, bias, group, flags & ~(unsigned)RS_SEQUENCE_PARALLEL, fp8);
}
