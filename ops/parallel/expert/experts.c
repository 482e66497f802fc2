/* A mixture of experts (Shazeer et al. 2017), and its spread over a group (Lepikhin et al. 2020).
 *
 * On one member: copy each token once for each of its choices, sort those rows by expert, run each
 * expert on its stretch, and add the weighted results back into their tokens. For the tokens a, b
 * and c with two choices each:
 *
 *     choices       a: 0 3    b: 1 0    c: 3 0
 *     rows          a b c | b |   | a c
 *     expert          0     1   2    3
 *
 * With the experts on several members, only running them changes: see run_spread(). */
#include <ranksim/expert_parallel.h>

#include "exchange.h"
#include "module.h"

/* An expert with no rows runs too. Skipping it would leave its weights without a gradient, and if
 * all of a member's were idle, that member would miss the all-to-alls of backward. */
static rs_tensor *run_own(rs_module *experts, rs_tensor *rows, const int64_t *counts)
{
    int own = rs_child_count(experts);
    rs_tensor **results = rs_scope_alloc(experts->rank, own * (int64_t)sizeof(rs_tensor *));
    for (int64_t e = 0, first = 0; results && e < own; first += counts[e++]) {
        results[e] = rs_forward(rs_child_at(experts, (int)e), rs_slice(rows, 0, first, counts[e]));
        if (results[e] && (rs_ndim(results[e]) != 2 || rs_dim(results[e], 0) != counts[e]))
            rsi_refuse(experts->rank, "mix_experts: an expert gave %s for %" PRId64 " rows",
                       rsi_shape_text(results[e]->shape).text, counts[e]);
    }
    return rs_cat(results, own, 0);
}

/* The order that sorts `keys`. Equal ones keep theirs. */
static rs_tensor *order_of(rs_tensor *keys)
{
    rs_tensor *order;
    rs_sort(keys, 0, false, &order);
    return order;
}

/* How often each of the numbers below `bound` is among the i64 `keys`. */
static int64_t *count_each(const rs_tensor *keys, int64_t bound)
{
    const int64_t *key = rsi_read(keys, "mix_experts");
    int64_t *counts = rs_scope_alloc(rs_rank_of(keys), bound * (int64_t)sizeof *counts);
    for (int64_t i = 0; counts && key && i < keys->numel; i++)
        counts[key[i]]++;
    return counts;
}

/* From counts [members, own], each member's sum. */
static int64_t *per_member(const int64_t *counts, int64_t own, const rs_group *group)
{
    int64_t *sums = rsi_per_member(group);
    for (int64_t i = 0; sums && i < rs_group_size(group) * own; i++)
        sums[i / own] += counts[i];
    return sums;
}

/* Which of this member's experts each of the rows is for, from their counts [members, own]. */
static rs_tensor *experts_of_rows(const rs_tensor *rows, const int64_t *counts, int64_t own)
{
    rs_tensor *keys = rs_empty(rs_rank_of(rows), RS_I64, RS_SHAPE(rs_dim(rows, 0)));
    int64_t *key = rsi_write(keys, "mix_experts");
    for (int64_t i = 0, at = 0; key && at < keys->numel; i++)
        for (int64_t row = 0; row < counts[i]; row++)
            key[at++] = i % own;
    return keys;
}

/* Rows that are sorted by expert are sorted by member too, so one uneven all-to-all delivers them.
 * Its receivers must know the sizes, so the counts go first. The rows arrive in order of their
 * sender, and are sorted by expert again. For two members, whose rows are named for their experts:
 *
 *                     member 0: experts 0, 1      member 1: experts 2, 3
 *     sorted          0 0 0 1 | 3 3               0' 1' | 2' 3'
 *     all-to-all      0 0 0 1 | 0' 1'             3 3 | 2' 3'
 *     sorted again    0 0 0 0' | 1 1'             2' | 3 3 3'
 *
 * The results go back by the same steps in reverse. */
static rs_tensor *run_spread(rs_module *experts, rs_tensor *rows, const int64_t *counts,
                             rs_group *group)
{
    int64_t own = rs_child_count(experts);
    int64_t *arriving =
        rs_scope_alloc(experts->rank, rs_group_size(group) * own * (int64_t)sizeof *arriving);
    rs_label(experts->rank, "rows for each expert");
    if (rs_bus_all_to_all(group, counts, arriving, own, RS_I64, NULL) || !arriving)
        return NULL;
    const int64_t *sent = per_member(counts, own, group),
                  *received = per_member(arriving, own, group);

    rs_label(experts->rank, "rows to their experts");
    rs_tensor *arrived = rs_all_to_all_across_v(rows, group, sent, received);
    rs_tensor *keys = experts_of_rows(arrived, arriving, own), *order = order_of(keys);
    const int64_t *own_counts = count_each(keys, own);
    if (!own_counts)
        return NULL;
    rs_tensor *results = run_own(experts, rs_index_select(arrived, 0, order), own_counts);

    rs_label(experts->rank, "results to their tokens");
    return rs_all_to_all_across_v(rs_index_select(results, 0, order_of(order)), group, received,
                                  sent);
}

/* x is [tokens, in], and `choices` and `weights` are [tokens, k]. */
static rs_tensor *mix(rs_module *experts, rs_tensor *x, rs_tensor *choices, rs_tensor *weights,
                      rs_group *group)
{
    rs_rank *rank = experts->rank;
    int64_t tokens = rs_dim(x, 0), all = rs_numel(choices);
    const int64_t *counts =
        count_each(choices, (int64_t)rs_child_count(experts) * rs_group_size(group));
    if (!counts)
        return NULL;
    rs_tensor *order = order_of(rs_reshape(choices, RS_SHAPE(all)));
    rs_tensor *token_of_choice =
        rs_expand(rs_reshape(rs_arange(rank, 0, tokens), RS_SHAPE(tokens, 1)), choices->shape);
    rs_tensor *token_of_row = rs_index_select(rs_reshape(token_of_choice, RS_SHAPE(all)), 0, order);

    rs_tensor *rows = rs_index_select(x, 0, token_of_row);
    rs_tensor *results = rs_group_size(group) > 1 ? run_spread(experts, rows, counts, group)
                                                  : run_own(experts, rows, counts);

    rs_dtype dtype = rs_dtype_of(results), wide = rs_dtype_wide(dtype);
    rs_tensor *row_weights = rs_index_select(rs_reshape(weights, RS_SHAPE(all, 1)), 0, order);
    rs_tensor *terms = rs_cast(results, wide);
    terms = rs_mul(terms, rs_cast(row_weights, wide));
    rs_tensor *zeros = rs_full(rank, wide, RS_SHAPE(tokens, rs_dim(results, 1)), 0);
    return rs_cast(rs_index_add(zeros, 0, token_of_row, terms), dtype);
}

static bool check_operands(rs_module *experts, rs_tensor *x, rs_tensor *choices, rs_tensor *weights,
                           const rs_group *group)
{
    const char *op = "mix_experts";
    experts = rsi_live_module(experts, op);
    if (!rsi_all_usable(op, RS_TENSORS(x, choices, weights)) ||
        (group && !rsi_check_group(op, x, group)))
        return false;
    if (rs_child_count(experts) == 0)
        return rsi_refuse(x->rank, "%s: the experts are a module's children, and there are none",
                          op);
    int last = x->shape.ndim - 1;
    if (last < 0 || !rsi_same_shape(choices->shape, weights->shape) ||
        !rsi_same_shape(rsi_with_dim(x->shape, last, 0), rsi_with_dim(choices->shape, last, 0)))
        return rsi_refuse(x->rank,
                          "%s: x is %s, so the choices, %s, and the weights, %s, need its shape "
                          "but for one last size",
                          op, rsi_shape_text(x->shape).text, rsi_shape_text(choices->shape).text,
                          rsi_shape_text(weights->shape).text);
    return true;
}

static rs_tensor *as_matrix(rs_tensor *x, int last)
{
    return x ? rs_reshape(x, RS_SHAPE(rsi_around(x->shape, last).outer, x->shape.dims[last]))
             : NULL;
}

rs_tensor *rs_mix_experts(rs_module *experts, rs_tensor *x, rs_tensor *choices, rs_tensor *weights,
                          rs_group *group)
{
    if (!check_operands(experts, x, choices, weights, group))
        return NULL;
    int last = x->shape.ndim - 1;
    rs_scope_begin(x->rank);
    choices = rsi_checked_indices("mix_experts", choices,
                                  (int64_t)rs_child_count(experts) * rs_group_size(group));
    rs_tensor *tokens = as_matrix(x, last);
    rs_tensor *y = mix(experts, tokens, as_matrix(choices, last), as_matrix(weights, last), group);
    y = rs_reshape(y, rsi_with_dim(x->shape, last, rs_dim(y, 1)));
    return rs_scope_end(x->rank, rsi_infer_placement(y, x, last));
}
