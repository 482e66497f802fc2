/* A GPT trained under tensor, pipeline and data parallelism, against one rank on the whole batch.
 */
#include <math.h>

#include "bounds.h"
#include "gpt_model.h"
#include "gpt_training.h"
#include "option_checks.h"
#include "recording.h"

enum { MAX_VIRTUAL_STAGES = 64 };

/* `count` samples of this step's batch, as [seq + 1, count]: random tokens, or stretches of the
 * text. */
static rs_tensor *draw_tokens(const gpt *g, int64_t count)
{
    int64_t length = rs_int(g->r, "seq") + 1, size;
    const uint8_t *text = rs_file(g->r, "text", &size);
    rs_tensor *tokens =
        rs_as_slice(rs_empty(g->r, RS_I64, RS_SHAPE(count, length)), 0, g->first_sample, g->batch);
    if (!text)
        return rs_transpose(rs_init_integers(tokens, "tokens", rs_int(g->r, "vocab")), 0, 1);

    rs_tensor *starts =
        rs_as_slice(rs_empty(g->r, RS_I64, RS_SHAPE(count)), 0, g->first_sample, g->batch);
    const int64_t *start = rs_data(rs_init_integers(starts, "text offsets", size - length + 1));
    int64_t *ids = rs_mutable_data(tokens);
    for (int64_t i = 0; start && ids && i < count * length; i++)
        ids[i] = text[start[i / length] + i % length];
    return rs_transpose(tokens, 0, 1);
}

/* The inputs, or with a shift of 1 the labels. */
static rs_tensor *shifted(rs_tensor *tokens, int64_t shift)
{
    return rs_slice(tokens, 0, shift, rs_dim(tokens, 0) - 1);
}

/* How far Adam may have moved a weight before this step, in units of its initial size. */
static double adam_distance(rs_rank *r, int64_t step)
{
    return rs_real(r, "lr") * (double)(step - 1) / INITIAL_STD;
}

/* Training amplifies rounding, until two correct runs have unrelated gradients, which are then not
 * worth storing. The judge still sees them at every update. */
static void record_training(rs_rank *r, rs_module *module)
{
    (adam_distance(r, rs_step(r)) <= 1 ? rs_record_params : record_values)(r, module);
}

static gpt gpt_from_options(rs_rank *r, rs_mesh *grid)
{
    return (gpt){
        .r = r,
        .grid = grid,
        .sequence_parallel = grid && rs_switch(r, "sequence-parallel"),
        .tied = rs_switch(r, "tie-embeddings"),
        .dropout = rs_real(r, "dropout"),
        .batch = rs_int(r, "batch"),
    };
}

static void single(rs_rank *r)
{
    gpt g = gpt_from_options(r, NULL);
    plain_optimizer plain = plain_optimizer_new(r, gpt_chunk(&g, 0, 1));
    while (rs_next_step(r)) {
        plain_zero_grad(&plain);
        rs_tensor *tokens = draw_tokens(&g, g.batch);
        rs_tensor *loss = rs_mean(
            rs_cross_entropy(rs_forward(plain.model, shifted(tokens, 0)), shifted(tokens, 1)));
        rs_record(r, "loss", loss);
        rs_backward(loss);
        plain_step(r, &plain);
        record_training(r, plain.model);
    }
}

typedef struct {
    gpt g;
    int64_t micro_batch, micro_batches;
    rs_module *last_chunk; /* of the model, if this rank has it */
} stage;

static rs_tensor *run_chunk(rs_module *chunk, rs_tensor *x, int64_t micro_batch, void *arg)
{
    stage *s = arg;
    gpt *g = &s->g;
    g->first_sample =
        (rs_group_index(rs_mesh_group(g->grid, "dp")) * s->micro_batches + micro_batch) *
        s->micro_batch;
    rs_tensor *tokens = !x || chunk == s->last_chunk ? draw_tokens(g, s->micro_batch) : NULL;
    rs_tensor *y = rs_forward(chunk, x ? x : shifted(tokens, 0));
    return chunk == s->last_chunk
               ? rs_mean(rs_vocab_parallel_cross_entropy(y, shifted(tokens, 1), gpt_tp_group(g)))
               : y;
}

static void parallel(rs_rank *r)
{
    rs_mesh *grid = rs_mesh_megatron(rs_world_group(r), (int)rs_int(r, "tp"), (int)rs_int(r, "pp"));
    rs_group *pp = rs_mesh_group(grid, "pp");
    int stages = rs_group_size(pp), count = (int)rs_int(r, "virtual-stages");
    int64_t micro_batch = rs_int(r, "micro-batch");
    stage s = {
        .g = gpt_from_options(r, grid),
        .micro_batch = micro_batch,
        .micro_batches = rs_int(r, "batch") / dp_size(r) / micro_batch,
    };

    rs_module *chunks[MAX_VIRTUAL_STAGES] = {0};
    for (int c = 0; c < count; c++)
        chunks[c] = gpt_chunk(&s.g, c * stages + rs_group_index(pp), (int64_t)count * stages);
    s.last_chunk = rs_group_index(pp) == stages - 1 ? chunks[count - 1] : NULL;
    if (s.g.tied && s.g.word_embedding && stages > 1)
        rs_grid_mark_tied(
            s.g.word_embedding,
            rs_group_new(r, "embedding",
                         (int[]){rs_group_member(pp, 0), rs_group_member(pp, stages - 1)}, 2));
    rs_optim *optim = grid_optimizer(r, chunks, count, grid);
    rs_shape activation_shape =
        RS_SHAPE(rs_int(r, "seq") / (s.g.sequence_parallel ? rs_int(r, "tp") : 1), micro_batch,
                 rs_int(r, "hidden"));

    while (rs_next_step(r)) {
        rs_zero_grad(optim);
        rs_tensor *loss =
            rs_pipeline_step(chunks, count, pp, s.micro_batches, activation_shape, run_chunk, &s);
        if (s.last_chunk)
            rs_record(r, "loss", rs_as_partial(loss, rs_mesh_group(grid, "dp"), RS_AVG));
        rs_optim_step(optim);
        record_number(r, "grad_norm", rs_grid_grad_norm(optim));
        record_training(r, rs_optim_params(optim));
        /* A gather that is left to the next forward must not be forced here, or it would go
         * untested. */
        if (rs_switch(r, "overlap-param-gather") && rs_step(r) < rs_int(r, "steps"))
            continue;
        rs_grid_sync(optim);
        for (int c = 0; c < count; c++)
            record_values(r, chunks[c]);
    }
}

static void check_tokens(rs_rank *r)
{
    long long vocab = rs_int(r, "vocab"), sample = rs_int(r, "seq") + 1;
    int64_t size;
    const uint8_t *text = rs_file(r, "text", &size);
    rs_tensor *loaded = rs_loaded(r, "tokens");
    if (text && loaded)
        rs_fail(r, "--text and a --load file with tokens exclude each other");
    if (text && size < sample)
        rs_fail(r, "--text has %lld bytes, but one sample needs %lld, which is --seq plus 1",
                (long long)size, sample);
    if (size > UINT32_MAX)
        rs_fail(r, "--text is over the limit of 4 GiB");
    for (int64_t i = 0; text && vocab <= UINT8_MAX && i < size && !rs_rank_status(r); i++)
        if (text[i] >= vocab)
            rs_fail(r, "--text has the byte %d at offset %lld, which is outside --vocab %lld",
                    text[i], (long long)i, vocab);
    for (int64_t i = 0; i < rs_numel(loaded) && !rs_rank_status(r); i++)
        if (rs_at(loaded, i) < 0 || rs_at(loaded, i) >= (double)vocab)
            rs_fail(r, "--load has the token %.0f, which is outside --vocab %lld", rs_at(loaded, i),
                    vocab);
}

static void compare_with_single(rs_scenario *s, rs_rank *r)
{
    rs_dtype dtype = rs_default_dtype(r);
    double batch = (double)rs_int(r, "batch"), tokens = batch * (double)rs_int(r, "seq");
    /* Each layer rounds about a dozen times each way, and four of those are sums over tp. */
    double roundings = (double)((rs_int(r, "layers") + 1) * (24 + 8 * rs_int(r, "tp")));
    double bound = rounding_bound(dtype, roundings, tokens + 4 * (double)rs_int(r, "hidden"));

    /* The mean of the tokens' gradients may cancel; each is about the size of a logit's weight. */
    double gradient = INITIAL_STD / sqrt(tokens);
    /* There is no loss scale, so in f16 the logits' gradients underflow, and alike for all tokens.
     */
    double underflow =
        dtype == RS_F16 ? 0x1p-24 * tokens * (1 + sqrt((double)rs_int(r, "vocab")) / 4) : 0;
    compare_each_step(s, "parallel", "*", bound, bound * gradient + underflow);
    /* The errors of single elements mostly cancel in a norm, and still more in the loss. */
    double summing = rounding_bound(rs_dtype_wide(dtype), 8, batch), norm = bound / 4 + summing;
    compare_each_step(s, "parallel", "grad_norm", norm, 4 * (norm * gradient + underflow));
    compare_each_step(s, "parallel", "loss", bound / 32 + summing, 0);
    compare_weights(s, r, "parallel");
    /* Runs that have parted still learn alike, up to a noise that grows with lr. */
    rs_compare_by(s, "parallel", "single", "loss", RS_MEAN_OVER_STEPS,
                  0.02 + 3 * rs_real(r, "lr") + summing, 0);
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    check_gpt_training(s, r);
    require_multiple(r, "layers", "--pp times --virtual-stages",
                     rs_int(r, "pp") * rs_int(r, "virtual-stages"));
    if (rs_switch(r, "sequence-parallel"))
        require_multiple(r, "seq", "--tp under --sequence-parallel", rs_int(r, "tp"));
    if (rs_rank_status(r))
        return;
    require_multiple(r, "batch", "dp (--ranks over --tp and --pp) times --micro-batch",
                     dp_size(r) * rs_int(r, "micro-batch"));
    check_tokens(r);
    compare_with_single(s, r);
}

RS_SCENARIO(gpt, s, "A GPT under tensor, pipeline and data parallelism against one rank")
{
    rs_defaults(s, "ranks=8 steps=5");
    declare_gpt_training(s);
    rs_param_int(s, "batch", 16, "samples in a step, over all dp ranks");
    rs_param_int(s, "micro-batch", 1, "samples in a forward");
    rs_param_switch(s, "sequence-parallel", false,
                    "cut the sequence over tp outside the linear pairs");
    rs_param_int(s, "virtual-stages", 1, "chunks on each stage; above 1, the interleaved schedule");
    rs_param_switch(s, "tie-embeddings", false, "use the word embedding as the output weight");
    rs_param_real(s, "dropout", 0, "dropout probability");
    rs_param_file(s, "text", "train on this file's bytes, not on random tokens");
    rs_limits(s, "batch=1..1e6 micro-batch=1..1e6 virtual-stages=1..64 dropout=0..0.99");
    rs_fuzz_ranges(s, "batch=1..16 micro-batch=1..2 virtual-stages=1..3 dropout=0|0.2");

    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_prepare(s, prepare);
}
