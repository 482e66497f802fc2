#include "llama_parts.h"

#include <stdio.h>

#include "gpt_training.h"

llama_name name_within(llama_name prefix, const char *part)
{
    llama_name name;
    snprintf(name.text, sizeof name.text, "%s.%s", prefix.text, part);
    return name;
}

rs_module *llama_module(llama *l, llama_name name, rs_forward_fn *forward)
{
    return rs_module_new(l->r, name.text, forward, &(llama_state){l, name}, sizeof(llama_state));
}

rs_tensor *llama_placed(const llama *l, rs_tensor *x, rs_tensor *positions)
{
    x = rs_as_slice(x, 1, l->first_sample, rs_int(l->r, "batch"));
    return rs_as_indices(x, 0, positions, rs_int(l->r, "seq"));
}

rs_tensor *add_weight(const llama *l, rs_module *module, const char *name, int64_t out, int64_t in,
                      weight_cut cut)
{
    rs_shape shape = RS_SHAPE(out, in);
    bool is_cut = l->tp && cut != WHOLE;
    if (is_cut)
        shape.dims[cut] /= rs_group_size(l->tp);
    rs_tensor *weight = rs_empty(l->r, rs_default_dtype(l->r), shape);
    weight = rs_add_param(module, name, is_cut ? rs_as_shard(weight, l->tp, cut) : weight);
    return rs_init_normal(weight, NULL, 0, INITIAL_STD);
}

rs_tensor *enter_tp(const llama *l, rs_tensor *x)
{
    if (l->tp)
        x = l->sequence_parallel ? rs_gather_sum_across(x, l->tp, 0) : rs_copy_across(x, l->tp);
    return llama_placed(l, x, l->positions);
}

rs_tensor *leave_tp(const llama *l, rs_tensor *term)
{
    rs_tensor *y = !l->tp                 ? term
                   : l->sequence_parallel ? rs_sum_scatter_across(term, l->tp, 0)
                                          : rs_sum_across(term, l->tp);
    return llama_placed(l, y, l->outer_positions);
}

enum { GATE, UP, DOWN };

void add_mlp_weights(const llama *l, rs_module *module, const char *gate, const char *up,
                     const char *down)
{
    int64_t hidden = rs_int(l->r, "hidden"), ffn = rs_int(l->r, "ffn");
    add_weight(l, module, gate, ffn, hidden, COLUMN);
    add_weight(l, module, up, ffn, hidden, COLUMN);
    add_weight(l, module, down, hidden, ffn, ROW);
}

rs_tensor *swiglu(rs_module *module, rs_tensor *x)
{
    rs_tensor *gate = rs_silu(rs_linear(x, rs_param_at(module, GATE), NULL));
    rs_tensor *up = rs_linear(x, rs_param_at(module, UP), NULL);
    return rs_linear(rs_mul(gate, up), rs_param_at(module, DOWN), NULL);
}
