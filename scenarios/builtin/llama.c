/* Llama or Mixtral trained on five axes, against one rank on the whole batch.
 *
 * The ranks are a grid of pp, dp, cp and tp, with tp varying fastest. Those along dp and cp have
 * the same weights and different tokens. The experts see the same ranks in another way: as groups
 * of ep that share the experts out, and so are replicas of each other. For dp 3, cp 2 and ep 3:
 *
 *     dp           0     0     1     1     2     2
 *     cp           0     1     0     1     0     1
 *     ep           0     1     2     0     1     2
 *     replica      0     0     0     1     1     1
 */
#include <math.h>
#include <stdio.h>

#include "bounds.h"
#include "gpt_training.h"
#include "language_model.h"
#include "llama_model.h"
#include "option_checks.h"
#include "recording.h"

static void single(rs_rank *r)
{
    llama l = {.r = r};
    l.positions = l.outer_positions = rs_arange(r, 0, rs_int(r, "seq"));
    plain_optimizer plain = plain_optimizer_new(r, llama_chunk(&l, 0, 1));
    while (rs_next_step(r)) {
        plain_zero_grad(&plain);
        rs_tensor *tokens = draw_tokens(r, 0, rs_int(r, "batch"));
        rs_tensor *logits = rs_forward(plain.model, shifted(tokens, 0));
        rs_tensor *loss = rs_mean(rs_cross_entropy(logits, shifted(tokens, 1)));
        rs_record(r, "loss", loss);
        rs_backward(l.balance_loss ? rs_add(loss, l.balance_loss) : loss);
        rs_release(l.balance_loss);
        l.balance_loss = NULL;
        plain_step(r, &plain);
        rs_record_params(r, plain.model);
    }
}

/* What remains of --ranks. */
static int64_t dp_ranks(rs_rank *r)
{
    return dp_size(r) / rs_int(r, "cp");
}

static rs_tensor *own_part(rs_tensor *positions, const rs_group *group)
{
    int64_t length = rs_numel(positions) / rs_group_size(group);
    return rs_slice(positions, 0, length * rs_group_index(group), length);
}

static llama share_of_model(rs_rank *r, rs_mesh *grid)
{
    int pp = (int)rs_int(r, "pp"), ep = (int)rs_int(r, "ep"), tp = (int)rs_int(r, "tp");
    rs_mesh *expert_grid =
        rs_mesh_new(rs_world_group(r), "pp,replica,ep,tp", (int[]){pp, -1, ep, tp});
    llama l = {
        .r = r,
        .tp = rs_mesh_group(grid, "tp"),
        .cp = rs_mesh_group(grid, "cp"),
        .ep = rs_mesh_group(expert_grid, "ep"),
        .expert_replicas = rs_mesh_group(expert_grid, "replica"),
        .sequence_parallel = rs_switch(r, "sequence-parallel"),
        .micro_batches = rs_int(r, "batch") / dp_ranks(r) / rs_int(r, "micro-batch"),
    };
    l.positions = rs_chose(r, "cp-style", "ring")
                      ? rs_zigzag_positions(l.cp, rs_int(r, "seq"))
                      : own_part(rs_arange(r, 0, rs_int(r, "seq")), l.cp);
    l.outer_positions = l.sequence_parallel ? own_part(l.positions, l.tp) : l.positions;
    return l;
}

typedef struct {
    llama l;
    rs_group *dp;
    rs_module *last_chunk; /* of the model, if this rank has it */
} stage;

/* The sequence is shifted before it is cut, since a label may be another rank's input. */
static rs_tensor *own_tokens(const llama *l, int64_t shift)
{
    rs_tensor *tokens = draw_tokens(l->r, l->first_sample, rs_int(l->r, "micro-batch"));
    return rs_index_select(shifted(tokens, shift), 0, l->positions);
}

static rs_tensor *run_chunk(rs_module *chunk, rs_tensor *x, int64_t micro_batch, void *arg)
{
    stage *s = arg;
    llama *l = &s->l;
    l->first_sample =
        (rs_group_index(s->dp) * l->micro_batches + micro_batch) * rs_int(l->r, "micro-batch");
    rs_tensor *y = rs_forward(chunk, x ? llama_placed(l, x, l->outer_positions) : own_tokens(l, 0));
    return chunk == s->last_chunk
               ? rs_mean(rs_vocab_parallel_cross_entropy(y, own_tokens(l, 1), l->tp))
               : y;
}

static void parallel(rs_rank *r)
{
    int stages = (int)rs_int(r, "pp"), count = (int)rs_int(r, "virtual-stages");
    rs_mesh *grid = rs_mesh_new(rs_world_group(r), "pp,dp,cp,tp",
                                (int[]){stages, -1, (int)rs_int(r, "cp"), (int)rs_int(r, "tp")});
    rs_group *pp = rs_mesh_group(grid, "pp");
    stage s = {share_of_model(r, grid), rs_mesh_group(grid, "dp")};

    rs_module *chunks[MAX_VIRTUAL_STAGES] = {0};
    for (int c = 0; c < count; c++)
        chunks[c] = llama_chunk(&s.l, c * stages + rs_group_index(pp), (int64_t)count * stages);
    s.last_chunk = rs_group_index(pp) == stages - 1 ? chunks[count - 1] : NULL;
    if (rs_switch(r, "tie-embeddings"))
        tie_over_stages(s.l.embedding, pp);
    rs_optim *optim = grid_optimizer(r, chunks, count, grid);
    rs_shape activation =
        RS_SHAPE(rs_numel(s.l.outer_positions), rs_int(r, "micro-batch"), rs_int(r, "hidden"));

    while (rs_next_step(r)) {
        rs_zero_grad(optim);
        rs_tensor *loss =
            rs_pipeline_step(chunks, count, pp, s.l.micro_batches, activation, run_chunk, &s);
        if (s.last_chunk)
            rs_record(r, "loss", rs_as_partial(loss, rs_mesh_group(grid, "dp,cp"), RS_AVG));
        rs_optim_step(optim);
        record_number(r, "grad_norm", rs_grid_grad_norm(optim));
        rs_record_params(r, rs_optim_params(optim));
        record_whole_params(r, optim, chunks, count);
    }
}

static void check_heads_and_sequence(rs_rank *r)
{
    int64_t tp = rs_int(r, "tp"), cp = rs_int(r, "cp");
    bool ring = rs_chose(r, "cp-style", "ring");
    require_multiple(r, "hidden", "twice --heads, for the rotary pairs", 2 * rs_int(r, "heads"));
    require_multiple(r, "heads", "--kv-heads", llama_kv_heads(r));
    require_multiple(r, "kv-heads", "--tp", tp);
    if (ring && cp > 1)
        require_multiple(r, "seq", "twice --cp, for the zigzag shards of --cp-style ring", 2 * cp);
    if (!ring)
        require_multiple(r, "heads", "--tp times --cp under --cp-style ulysses", tp * cp);
    if (rs_switch(r, "sequence-parallel"))
        require_multiple(r, "seq", "--cp times --tp under --sequence-parallel", cp * tp);
    require_multiple(r, "seq", "--cp", cp);
}

static void check_experts(rs_rank *r)
{
    long long experts = rs_int(r, "experts"), ep = rs_int(r, "ep"), k = rs_int(r, "top-k");
    if (experts == 0 && (ep > 1 || rs_real(r, "balance-loss") > 0))
        rs_fail(r, "%s needs --experts", ep > 1 ? "--ep" : "--balance-loss");
    if (experts > 0 && k > experts)
        rs_fail(r, "--top-k %lld is more than --experts %lld", k, experts);
    require_multiple(r, "experts", "--ep", ep);
    if (dp_size(r) % ep)
        rs_fail(r, "--ep %lld does not divide cp times dp (--ranks over --tp and --pp), %lld", ep,
                (long long)dp_size(r));
}

/* By that step, if Adam's updates are a random walk. */
static double weight_size(rs_rank *r, int64_t step, int64_t layer, const char *part, double drawn)
{
    char name[96];
    snprintf(name, sizeof name, "model.layers.%lld.%s.weight", (long long)layer, part);
    return hypot(typical_size(r, name, drawn), rs_real(r, "lr") * sqrt((double)step));
}

/* A softmax turns the absolute error of its scores into a relative one, so attention multiplies its
 * input's error by about the size of a score. That goes into the residual stream as one of layer +
 * 1 terms. Drawn weights give scores far below 1, but loaded or trained ones need not. */
static double amplification(rs_rank *r, int64_t step)
{
    double gain = 1, most = 1 / rs_dtype_epsilon(rs_default_dtype(r));
    for (int64_t layer = 0; layer < rs_int(r, "layers"); layer++) {
        double input = weight_size(r, step, layer, "input_layernorm", 1);
        double score = (double)rs_int(r, "hidden") * input * input *
                       weight_size(r, step, layer, "self_attn.q_proj", INITIAL_STD) *
                       weight_size(r, step, layer, "self_attn.k_proj", INITIAL_STD);
        gain = fmin(most, gain * sqrt(1 + score * score / (double)(layer + 1)));
    }
    return gain;
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    require_multiple(r, "ranks", "--tp times --cp times --pp",
                     rs_int(r, "tp") * rs_int(r, "cp") * rs_int(r, "pp"));
    check_experts(r);
    check_heads_and_sequence(r);
    check_gpt_training(s, r);
    require_multiple(r, "ffn", "--tp", rs_int(r, "tp"));
    prepare_language_model(s, r, dp_ranks(r), "--ranks over --tp, --cp and --pp", amplification);
}

RS_SCENARIO(llama, s,
            "Llama or Mixtral under tensor, pipeline, context, expert and data parallelism")
{
    declare_language_model(s);
    rs_param_int(s, "kv-heads", 0, "key and value heads; 0 for as many as --heads");
    rs_param_int(s, "ffn", 128, "width of the MLP, or of each expert");
    rs_param_int(s, "experts", 0, "experts in each layer, as in Mixtral; 0 for Llama's MLP");
    rs_param_int(s, "top-k", 2, "experts for each token");
    rs_param_real(s, "balance-loss", 0,
                  "weight of a loss on uneven routing, which `loss` leaves out");
    rs_param_real(s, "norm-eps", 1e-5, "RMSNorm's epsilon");
    rs_param_real(s, "rope-base", 10000, "base of the rotary positions");
    rs_param_int(s, "cp", 1, "context-parallel size");
    rs_param_choice(s, "cp-style", "ring|ulysses",
                    "pass keys round zigzag shards, or trade the sequence for heads");
    rs_param_int(s, "ep", 1, "expert-parallel size, which divides cp times dp");
    rs_param_switch(s, "recompute", false,
                    "keep only each layer's input, and run it again in backward");
    rs_limits(s, "kv-heads=0..1e6 ffn=1..1e7 experts=0..4096 top-k=1..4096 rope-base=1.. "
                 "cp=1..16384 ep=1..16384");
    rs_fuzz_ranges(
        s,
        "ranks=1..16|4|8|12|16|16|24|32 tp=1..3|2 pp=1..3|2 cp=1..3|2 ep=1..4|1|2 "
        "layers=1..4|1..2|1..2|6 batch=1..4|1..4|1..4|1..16 heads=1..8 kv-heads=0..4 hidden=2..32 "
        "ffn=1..12 seq=1..16 experts=0..8|0 top-k=1..3 balance-loss=0|0|0.1 "
        "reuse-fp32-param=off|off|off|off|on deterministic=off|off|off|off|off|on");
    rs_config_keys(
        s,
        "model_type=llama|mistral|mixtral "
        "num_hidden_layers=--layers hidden_size=--hidden num_attention_heads=--heads "
        "num_key_value_heads=--kv-heads intermediate_size=--ffn vocab_size=--vocab "
        "num_local_experts=--experts num_experts_per_tok=--top-k rms_norm_eps=--norm-eps "
        "tie_word_embeddings=--tie-embeddings rope_theta=--rope-base "
        "rope_parameters.rope_theta=--rope-base "
        "rope_parameters.rope_type=default rope_scaling=null hidden_act=silu sliding_window=null");
    rs_checkpoints(s,
                   "layers hidden heads ffn vocab experts top-k tie-embeddings norm-eps rope-base");

    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_prepare(s, prepare);
}
