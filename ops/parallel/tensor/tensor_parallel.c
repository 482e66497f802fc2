/* Tensor parallelism (Shoeybi et al. 2019): the members of a group share out a layer's weight.
 *
 * A column layer gives each member some output features. It needs all of x, and gives a shard of y.
 * A row layer gives each member some input features. It needs only a shard of x, and gives one term
 * of a sum. So the one's output is the other's input, and an MLP on two members is:
 *
 *                 column        row
 *            +--> A0 --> gelu --> B0 --+
 *     x --> f                           g --> y = gelu(x A0) B0 + gelu(x A1) B1
 *            +--> A1 --> gelu --> B1 --+
 *
 *                              forward         backward
 *     f    rs_copy_across      nothing         all-reduce dx
 *     g    rs_sum_across       all-reduce y    nothing
 *
 * The pair needs one all-reduce each way, and nothing in between. collective_matmul.c has the
 * sequence-parallel, fused and FP8 forms. */
#include <ranksim/tensor_parallel.h>

#include "collective_matmul.h"
#include "layer_params.h"
#include "mappings.h"
#include "module.h"
#include "quantize.h"

/* y = g(x W^T) + b. The bias comes after the sum, or it would count once for each member. */
static rs_tensor *row_linear(rs_tensor *x, rs_tensor *weight, rs_tensor *bias, rs_group *group)
{
    rs_tensor *term = rsi_linear("row_linear", x, weight, NULL, rsi_linear_backward);
    rs_tensor *y = rsi_sum_across_("row_linear", term, group);
    return bias ? rs_add(y, bias) : y;
}

/* A plain layer's backward, with f's in the middle: dx is summed while dW is computed. */
static void column_backward(rs_node *node, rs_tensor *dy)
{
    rs_group *group = *(rs_group *const *)rs_saved_state(node);
    rs_tensor *x = rs_saved(node, RSI_X);
    if (rs_needs_grad(node, RSI_X)) {
        rs_tensor *term = rsi_linear_input_grad(dy, rs_saved(node, RSI_WEIGHT));
        rsi_copy_across_backward(node, RSI_X, term, group);
    }
    if (rs_needs_grad(node, RSI_WEIGHT))
        rs_add_grad(node, RSI_WEIGHT, rsi_linear_weight_grad(dy, x));
    if (rs_needs_grad(node, RSI_BIAS))
        rs_add_grad(node, RSI_BIAS, rsi_sum_rows(dy));
}

/* y = f(x) W^T + b, or rs_linear(rs_copy_across(x, group), weight, bias). Written so, the
 * all-reduce would start only after dW, with nothing left to hide behind. */
static rs_tensor *column_linear(rs_tensor *x, rs_tensor *weight, rs_tensor *bias, rs_group *group)
{
    rs_tensor *y = rsi_linear("column_linear", x, weight, bias, column_backward);
    return rs_save_state(y, &group, sizeof(rs_group *));
}

/* ---- The modules ---- */

typedef struct {
    rs_group *group;
    unsigned flags;
    rs_fp8 *fp8;
    rs_tensor *weight, *added_bias;
} layer;

static bool is_plain(const layer *self)
{
    return !(self->flags & (RS_SEQUENCE_PARALLEL | RS_FUSED)) && !self->fp8;
}

static rs_tensor *column_forward(rs_module *module, rs_tensor *x)
{
    const layer *self = module->state;
    rs_tensor *weight = self->weight, *bias = self->added_bias;
    if (!rsi_prepare_operands("column_linear", &x, &weight, &bias, self->group))
        return NULL;
    rs_tensor *y = is_plain(self) ? column_linear(x, weight, bias, self->group)
                                  : rsi_column_matmul("column_linear", x, weight, bias, self->group,
                                                      self->flags, self->fp8);
    return self->flags & RS_GATHER_OUTPUT ? rs_gather_across(y, self->group, -1)
                                          : rs_as_shard(y, self->group, -1);
}

static rs_tensor *row_forward(rs_module *module, rs_tensor *x)
{
    const layer *self = module->state;
    rs_tensor *weight = self->weight, *bias = self->added_bias;
    if (self->flags & RS_SPLIT_INPUT)
        x = rs_split_across(x, self->group, -1);
    if (!rsi_prepare_operands("row_linear", &x, &weight, &bias, self->group))
        return NULL;
    return is_plain(self)
               ? row_linear(x, weight, bias, self->group)
               : rsi_row_matmul("row_linear", x, weight, bias, self->group, self->flags, self->fp8);
}

/* The dimension of the [out, in] weight that the members share out. */
typedef enum { COLUMN = 0, ROW = 1 } cut_dim;

static bool check_layer(rs_rank *rank, const layer *self, rs_shape weight, cut_dim cut)
{
    const char *op = cut == COLUMN ? "column_linear" : "row_linear";
    unsigned regathers = self->flags & (RS_GATHER_OUTPUT | RS_SPLIT_INPUT);
    int members = rs_group_size(self->group);
    if (self->fp8 && !rsi_live_fp8(self->fp8, op))
        return false;
    if (!self->group || self->flags >= 2 * RS_SPLIT_INPUT ||
        regathers & (cut == COLUMN ? RS_SPLIT_INPUT : RS_GATHER_OUTPUT))
        return rsi_refuse(rank, "%s: the group is NULL, or a flag is not one of this layer's", op);
    if (regathers && self->flags & (RS_SEQUENCE_PARALLEL | RS_KEEP_GATHERED))
        return rsi_refuse(rank, "%s: %s excludes sequence parallelism and the TE form", op,
                          cut == COLUMN ? "gathering the output" : "splitting the input");
    if (weight.dims[cut] % members)
        return rsi_refuse(rank, "%s: %d ranks do not divide the %" PRId64 " %s features", op,
                          members, weight.dims[cut], cut == COLUMN ? "output" : "input");
    return true;
}

/* A shard is placed before it is drawn, so it starts as its slice of a plain layer's parameter. */
static rs_module *new_layer(rs_rank *rank, const char *name, int64_t in, int64_t out, cut_dim cut,
                            layer self)
{
    rs_shape shape = RS_SHAPE(out, in);
    if (!check_layer(rank, &self, shape, cut))
        return NULL;
    shape.dims[cut] /= rs_group_size(self.group);

    rs_module *module =
        rs_module_new(rank, name, cut == COLUMN ? column_forward : row_forward, NULL, sizeof self);
    rs_tensor *weight =
        rs_as_shard(rs_empty(rank, rs_default_dtype(rank), shape), self.group, (int)cut);
    self.weight = rsi_init_by_fan_in(rs_add_param(module, "weight", weight), in);
    if (!(self.flags & RS_NO_BIAS)) {
        rs_tensor *bias = rs_empty(rank, rs_default_dtype(rank), RS_SHAPE(shape.dims[0]));
        bias = rsi_init_by_fan_in(
            rs_add_param(module, "bias", cut == COLUMN ? rs_as_shard(bias, self.group, 0) : bias),
            in);
        self.added_bias = self.flags & RS_SKIP_BIAS_ADD ? NULL : bias;
    }
    rsi_needs(module, self.fp8);
    if (rs_rank_status(rank))
        return NULL;
    *(layer *)module->state = self;
    return module;
}

rs_module *rs_nn_column_linear_with(rs_rank *rank, const char *name, int64_t in, int64_t out,
                                    rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    return new_layer(rank, name, in, out, COLUMN, (layer){group, flags, fp8});
}

rs_module *rs_nn_row_linear_with(rs_rank *rank, const char *name, int64_t in, int64_t out,
                                 rs_group *group, unsigned flags, rs_fp8 *fp8)
{
    return new_layer(rank, name, in, out, ROW, (layer){group, flags, fp8});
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
