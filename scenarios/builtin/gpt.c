/* A GPT under tensor, pipeline and data parallelism, against one rank on the whole batch. */
#include "gpt_model.h"
#include "gpt_training.h"
#include "language_model.h"
#include "option_checks.h"
#include "recording.h"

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
        rs_tensor *tokens = draw_tokens(r, 0, g.batch);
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
    rs_tensor *tokens =
        !x || chunk == s->last_chunk ? draw_tokens(g->r, g->first_sample, s->micro_batch) : NULL;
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
    if (s.g.tied)
        tie_over_stages(s.g.word_embedding, pp);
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
        record_whole_params(r, optim, chunks, count);
    }
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    check_gpt_training(s, r);
    if (rs_switch(r, "sequence-parallel"))
        require_multiple(r, "seq", "--tp under --sequence-parallel", rs_int(r, "tp"));
    prepare_language_model(s, r, dp_size(r), "--ranks over --tp and --pp", NULL);
}

RS_SCENARIO(gpt, s, "A GPT under tensor, pipeline and data parallelism against one rank")
{
    declare_language_model(s);
    rs_checkpoints(s, "layers hidden heads vocab seq tie-embeddings");
    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_prepare(s, prepare);
}
