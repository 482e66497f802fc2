/* Tensor parallelism (Shoeybi et al. 2019), with sequence parallelism (Korthikanti et al. 2022).
 *
 * A column layer gives each member some output features. It needs all of x, and each member's dx is
 * one term of a sum. A row layer gives each member some input features, so its y is one term of a
 * sum. A column layer and then a row layer thus need one all-reduce each way, and nothing in
 * between.
 *
 *                        forward              backward
 *     column             -                    all-reduce dx
 *     row                all-reduce y         -
 *     column, sequence   all-gather x         reduce-scatter dx
 *     row, sequence      reduce-scatter y     all-gather dy
 *
 * An all-reduce is a reduce-scatter and an all-gather. Sequence parallelism runs what lies between
 * two pairs of layers in the middle of them, on 1/n of the tokens, for no more traffic. */
#include <ranksim/tensor_parallel.h>

#include "overlap.h"
#include "quantize.h"

enum { X, WEIGHT, BIAS };

typedef struct {
    rs_group *group;
    bool shared, sequence, fused, keeps_gathered; /* `shared`: there is more than one member */
    rsi_quantizer q;
} product;

static bool plan(product *p, const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                 rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    if (!rsi_check_linear(op, x, weight, bias) || !rsi_check_group(op, x, group))
        return false;
    bool shared = rs_group_size(group) > 1;
    *p = (product){group,
                   shared,
                   shared && (flags & RS_SEQUENCE_PARALLEL),
                   shared && (flags & RS_FUSED),
                   flags & RS_KEEP_GATHERED,
                   {fp8}};
    return !p->sequence || x->shape.ndim >= 2 ||
           rsi_refuse(x->rank, "%s: x is %s but needs a sequence dimension", op,
                      rsi_shape_text(x->shape).text);
}

static rs_tensor *with_sequence(const rs_tensor *x, int64_t length)
{
    return x ? rs_empty(x->rank, x->dtype, rsi_with_dim(x->shape, 0, length)) : NULL;
}

/* Both transfers run beside a product that does not need them. */
static void column_backward(rs_node *node, rs_tensor *dy)
{
    product p = *(const product *)rs_saved_state(node);
    rs_tensor *x = rs_saved(node, X);
    rs_work *regather = NULL;
    if (p.sequence && !p.keeps_gathered && rs_needs_grad(node, WEIGHT)) {
        rs_tensor *shard = x;
        x = with_sequence(shard, dy->shape.dims[0]);
        regather = rs_all_gather_async(x, shard, p.group);
    }
    rsi_choose_scale(&p.q, RS_FP8_GRAD, dy);
    rs_tensor *terms =
        rs_needs_grad(node, X) ? rsi_linear_input_grad(&p.q, dy, rs_saved(node, WEIGHT)) : NULL;
    rs_wait(regather);

    if (terms && p.sequence) {
        rs_tensor *dx = with_sequence(terms, rsi_input_shape(node, X).dims[0]);
        rs_add_grad_async(node, X, dx, rs_reduce_scatter_async(dx, terms, p.group, RS_SUM));
    } else if (terms) {
        rs_add_grad_async(node, X, terms,
                          p.shared ? rs_all_reduce_async(terms, p.group, RS_SUM) : NULL);
    }
    if (rs_needs_grad(node, WEIGHT))
        rs_add_grad(node, WEIGHT, rsi_linear_weight_grad(&p.q, dy, x));
    if (rs_needs_grad(node, BIAS))
        rs_add_grad(node, BIAS, rsi_sum_rows(dy));
}

static rs_tensor *column_product(const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                                 rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    product p;
    x = rsi_autocast(x), weight = rsi_autocast(weight), bias = rsi_autocast(bias);
    if (!plan(&p, op, x, weight, bias, group, flags, fp8))
        return NULL;
    rs_scope_begin(x->rank);
    rs_tensor *whole = x, *y;
    if (p.sequence && p.fused && !fp8) { /* a scale needs the whole tensor before any product */
        y = rsi_fused_gather_product("NT", x, weight, bias, group, &whole);
    } else {
        whole = p.sequence ? rsi_gather_dim(x, group, 0, NULL) : x;
        y = rsi_linear_output(&p.q, whole, weight, bias);
    }
    y = rs_track(rsi_place_linear_output(y, x, weight), op, RS_TENSORS(x, weight, bias),
                 column_backward);
    y = rs_save_for_backward(y, RS_TENSORS(p.keeps_gathered ? whole : x, weight));
    return rs_scope_end(x->rank, rs_save_state(y, &p, sizeof p));
}

static void row_backward(rs_node *node, rs_tensor *dy)
{
    product p = *(const product *)rs_saved_state(node);
    rs_tensor *weight = rs_saved(node, WEIGHT), *whole = dy, *dx = NULL;
    if (p.sequence && p.fused && !p.q.fp8 && rs_needs_grad(node, X)) {
        dx = rsi_fused_gather_product("NN", dy, weight, NULL, p.group, &whole);
    } else {
        whole = p.sequence ? rsi_gather_dim(dy, p.group, 0, NULL) : dy;
        rsi_choose_scale(&p.q, RS_FP8_GRAD, whole);
        dx = rs_needs_grad(node, X) ? rsi_linear_input_grad(&p.q, whole, weight) : NULL;
    }
    rs_add_grad(node, X, dx);
    if (rs_needs_grad(node, WEIGHT))
        rs_add_grad(node, WEIGHT, rsi_linear_weight_grad(&p.q, whole, rs_saved(node, X)));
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
    rs_tensor *term = rsi_linear_output(&p->q, x, weight, NULL);
    if (p->sequence)
        return rsi_reduce_scatter_dim(term, p->group, 0, NULL, RS_SUM);
    if (p->shared)
        rs_all_reduce(term, p->group, RS_SUM);
    return term;
}

static rs_tensor *row_product(const char *op, rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                              rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    product p;
    x = rsi_autocast(x), weight = rsi_autocast(weight), bias = rsi_autocast(bias);
    if (!plan(&p, op, x, weight, bias, group, flags, fp8))
        return NULL;
    if (p.sequence && x->shape.dims[0] % rs_group_size(group))
        return rsi_refuse(x->rank, "%s: %d ranks do not divide the sequence of x, which is %s", op,
                          rs_group_size(group), rsi_shape_text(x->shape).text);
    rs_scope_begin(x->rank);
    rs_tensor *y = rsi_infer_placement(sum_of_terms(&p, x, weight), x, x->shape.ndim - 1);
    y = rs_track(p.sequence ? rs_as_shard(y, group, 0) : y, op, RS_TENSORS(x, weight),
                 row_backward);
    y = rs_save_state(rs_save_for_backward(y, RS_TENSORS(x, weight)), &p, sizeof p);
    /* After the sum, or it would count once for each member. On its part of the sequence, a member
     * sees only part of the bias's gradient. */
    if (bias)
        y = rs_add(y, p.sequence ? rs_copy_across(bias, group) : bias);
    return rs_scope_end(x->rank, p.sequence ? rs_as_shard(y, group, 0) : y);
}

rs_tensor *rs_all_gather_matmul(rs_tensor *x, rs_tensor *weight, rs_tensor *bias, rs_group *group,
                                unsigned flags, rs_fp8 *fp8)
{
    return column_product("allgather_matmul", x, weight, bias, group, flags | RS_SEQUENCE_PARALLEL,
                          fp8);
}

rs_tensor *rs_matmul_reduce_scatter(rs_tensor *x, rs_tensor *weight, rs_tensor *bias,
                                    rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    return row_product("matmul_reduce_scatter", x, weight, bias, group,
                       flags | RS_SEQUENCE_PARALLEL, fp8);
}

rs_tensor *rs_matmul_all_reduce(rs_tensor *x, rs_tensor *weight, rs_tensor *bias, rs_group *group,
                                unsigned flags, rs_fp8 *fp8)
{
    return row_product("matmul_all_reduce", x, weight, bias, group,
                       flags & ~(unsigned)RS_SEQUENCE_PARALLEL, fp8);
}

/* ---- The layers ---- */

typedef struct {
    rs_group *group;
    unsigned flags;
    rs_fp8 *fp8;
    rs_tensor *weight, *added_bias;
} layer;

static rs_tensor *column_forward(rs_module *module, rs_tensor *x)
{
    const layer *self = module->state;
    rs_tensor *y = column_product("column_linear", x, self->weight, self->added_bias, self->group,
                                  self->flags, self->fp8);
    return self->flags & RS_GATHER_OUTPUT ? rs_gather_across(y, self->group, -1)
                                          : rs_as_shard(y, self->group, -1);
}

static rs_tensor *row_forward(rs_module *module, rs_tensor *x)
{
    const layer *self = module->state;
    if (self->flags & RS_SPLIT_INPUT)
        x = rs_split_across(x, self->group, -1);
    return row_product("row_linear", x, self->weight, self->added_bias, self->group, self->flags,
                       self->fp8);
}

/* `cut` is the weight's dimension that the members share out. */
static rs_module *new_layer(rs_rank *rank, const char *name, int64_t in, int64_t out, int cut,
                            layer self)
{
    const char *op = cut == 0 ? "column_linear" : "row_linear";
    unsigned regathers = self.flags & (RS_GATHER_OUTPUT | RS_SPLIT_INPUT);
    rs_shape shape = RS_SHAPE(out, in);
    int members = rs_group_size(self.group);
    if (!self.group || self.flags >= 2 * RS_SPLIT_INPUT ||
        regathers & (cut == 0 ? RS_SPLIT_INPUT : RS_GATHER_OUTPUT))
        return rsi_refuse(rank, "%s: the group is NULL, or a flag is not one of this layer's", op);
    if (regathers && self.flags & (RS_SEQUENCE_PARALLEL | RS_KEEP_GATHERED))
        return rsi_refuse(rank, "%s: %s excludes sequence parallelism and the TE form", op,
                          cut == 0 ? "gathering the output" : "splitting the input");
    if (shape.dims[cut] % members)
        return rsi_refuse(rank, "%s: %d ranks do not divide the %" PRId64 " %s features", op,
                          members, shape.dims[cut], cut == 0 ? "output" : "input");
    shape.dims[cut] /= members;

    rs_module *module =
        rs_module_new(rank, name, cut == 0 ? column_forward : row_forward, NULL, sizeof self);
    rs_tensor *weight = rs_as_shard(rs_empty(rank, rs_default_dtype(rank), shape), self.group, cut);
    self.weight = rsi_init_by_fan_in(rs_add_param(module, "weight", weight), in);
    if (!(self.flags & RS_NO_BIAS)) {
        rs_tensor *bias = rs_empty(rank, rs_default_dtype(rank), RS_SHAPE(shape.dims[0]));
        bias = rsi_init_by_fan_in(
            rs_add_param(module, "bias", cut == 0 ? rs_as_shard(bias, self.group, 0) : bias), in);
        self.added_bias = self.flags & RS_SKIP_BIAS_ADD ? NULL : bias;
    }
    if (rs_rank_status(rank))
        return NULL;
    *(layer *)module->state = self;
    return module;
}

rs_module *rs_nn_column_linear_with(rs_rank *rank, const char *name, int64_t in, int64_t out,
                                    rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    return new_layer(rank, name, in, out, 0, (layer){group, flags, fp8});
}

rs_module *rs_nn_row_linear_with(rs_rank *rank, const char *name, int64_t in, int64_t out,
                                 rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    return new_layer(rank, name, in, out, 1, (layer){group, flags, fp8});
}

rs_module *rs_nn_column_linear(rs_rank *rank, const char *name, int64_t in, int64_t out,
                               rs_group *group)
{
    return rs_nn_column_linear_with(rank, name, in, out, group, 0, NULL);
}

rs_module *rs_nn_row_linear(rs_rank *rank, const char *name, int64_t in, int64_t out,
                            rs_group *group)
{
    return rs_nn_row_linear_with(rank, name, in, out, group, 0, NULL);
}
