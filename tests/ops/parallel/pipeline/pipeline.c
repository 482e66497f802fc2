/* Pipeline schedules, and a plain MLP run through them. */
#include <stdio.h>

#include "in_ranks.h"
#include "schedule.h"
#include "text.h"

SUITE(pipeline);

enum { WIDTH = 3, ROWS = 2, MOST_STAGES = 9, MOST_CHUNKS = 4 };

typedef struct {
    rsi_pipeline_shape shape;
    int replicas;
    const char *orders[2]; /* by stage, if they are to be checked */
} plan;

/* One rank's view, and what its stage function saw. */
typedef struct {
    const plan *plan;
    rs_rank *r;
    int stage, replica, alive, most_alive;
    rs_module *chunks[MOST_CHUNKS];
    char order[512];
} witness;

typedef struct {
    witness *w;
    rsi_pass pass;
} witnessed_pass;

static void note(witness *w, rsi_pass pass)
{
    rsi_append(w->order, sizeof w->order, "%s%c%d", *w->order ? " " : "", "FB"[pass.backward],
               (int)pass.micro_batch);
    if (w->plan->shape.chunks > 1)
        rsi_append(w->order, sizeof w->order, ".%d", pass.chunk);
    w->alive += pass.backward ? -1 : 1;
    w->most_alive = w->alive > w->most_alive ? w->alive : w->most_alive;
}

static void note_backward(rs_node *node, rs_tensor *dy)
{
    const witnessed_pass *seen = rs_saved_state(node);
    note(seen->w, seen->pass);
    rs_add_grad(node, 0, dy);
}

static rs_module *chunk_new(rs_rank *r, int number)
{
    return rs_sequential(
        r, RS_MODULES(rs_nn_linear(r, rsi_format("chunk%d", number).text, WIDTH, WIDTH),
                      rs_nn_gelu(r)));
}

/* All replicas' micro-batches, one after another. */
static rs_tensor *whole_batch(const witness *w, const char *name)
{
    return normal(w->r, name,
                  RS_SHAPE(w->plan->replicas * w->plan->shape.micro_batches * ROWS, WIDTH));
}

static rs_tensor *run_chunk(rs_module *chunk, rs_tensor *x, int64_t micro_batch, void *arg)
{
    witness *w = arg;
    rsi_pipeline_shape shape = w->plan->shape;
    int64_t first = (w->replica * shape.micro_batches + micro_batch) * ROWS;
    int c = 0;
    while (w->chunks[c] != chunk)
        c++;
    note(w, (rsi_pass){false, c, micro_batch});
    rs_tensor *y = rs_forward(chunk, x ? x : rs_slice(whole_batch(w, "x"), 0, first, ROWS));
    y = rs_track(rs_clone(y), "witness", RS_TENSORS(y), note_backward);
    rs_save_state(y, &(witnessed_pass){w, {true, c, micro_batch}}, sizeof(witnessed_pass));
    bool last = c == shape.chunks - 1 && w->stage == shape.stages - 1;
    return last ? rs_mse_loss(y, rs_slice(whole_batch(w, "target"), 0, first, ROWS)) : y;
}

static void check_against_one_rank(const witness *w, rs_tensor *loss)
{
    rs_rank *r = w->r;
    rsi_pipeline_shape shape = w->plan->shape;
    rs_module *chunks[MOST_STAGES * MOST_CHUNKS];
    for (int i = 0; i < shape.stages * shape.chunks; i++)
        chunks[i] = chunk_new(r, i);
    rs_module *model = rs_sequential(r, chunks, shape.stages * shape.chunks);
    rs_tensor *expected =
        rs_mse_loss(rs_forward(model, whole_batch(w, "x")), whole_batch(w, "target"));
    rs_backward(expected);
    rs_all_reduce(loss, rs_world_group(r), RS_SUM);
    check_close(r, "loss", rs_mul_scalar(loss, 1.0 / w->plan->replicas), expected, 1e-14);
    for (int c = 0; c < shape.chunks; c++) {
        for (int i = 0; i < rs_param_count(w->chunks[c]); i++) {
            rs_tensor *param = rs_param_at(w->chunks[c], i);
            check_close(r, rs_name_of(param), rs_grad(param),
                        rs_grad(rs_param_named(model, rs_name_of(param))), 1e-12);
        }
    }
}

static void train_mlp(rs_rank *r, void *arg)
{
    const plan *p = arg;
    rs_set_default_dtype(r, RS_F64);
    rs_mesh *grid = rs_mesh_megatron(rs_world_group(r), 1, p->shape.stages);
    rs_group *pp = rs_mesh_group(grid, "pp"), *dp = rs_mesh_group(grid, "dp");
    witness w = {p, r, rs_group_index(pp), rs_group_index(dp)};
    for (int c = 0; c < p->shape.chunks; c++) {
        w.chunks[c] = chunk_new(r, c * p->shape.stages + w.stage);
        if (p->replicas > 1)
            rs_ddp(w.chunks[c], dp);
    }
    rs_tensor *loss = rs_pipeline_step(w.chunks, p->shape.chunks, pp, p->shape.micro_batches,
                                       RS_SHAPE(ROWS, WIDTH), run_chunk, &w);
    check_against_one_rank(&w, loss);
    if (p->orders[0])
        rs_check(r, strcmp(w.order, p->orders[w.stage]) == 0, "the order was %s", w.order);
    if (p->shape.chunks == 1)
        CHECK(w.most_alive == fmin(p->shape.stages - w.stage, (double)p->shape.micro_batches));
}

Test(pipeline, stages_take_their_passes_in_megatrons_order)
{
    run_ranks(2, train_mlp,
              &(plan){{2, 1, 4}, 1, {"F0 F1 B0 F2 B1 F3 B2 B3", "F0 B0 F1 B1 F2 B2 F3 B3"}});
    run_ranks(
        2, train_mlp,
        &(plan){
            {2, 2, 4},
            1,
            {"F0.0 F1.0 F0.1 F1.1 F2.0 B0.1 F3.0 B1.1 F2.1 B0.0 F3.1 B1.0 B2.1 B3.1 B2.0 B3.0",
             "F0.0 F1.0 F0.1 B0.1 F1.1 B1.1 F2.0 B0.0 F3.0 B1.0 F2.1 B2.1 F3.1 B3.1 B2.0 B3.0"}});
}

Test(pipeline, an_mlp_gets_one_ranks_gradients_with_few_micro_batches_alive_also_under_ddp)
{
    for (int stages = 1; stages <= 4; stages++)
        for (int chunks = 1; chunks <= 3; chunks++)
            for (int count = 1; count <= 2 * stages + 1; count++)
                for (int replicas = 1; replicas <= 2; replicas++)
                    run_ranks(stages * replicas, train_mlp,
                              &(plan){{stages, chunks, count}, replicas});
}

/* Lets each stage go as far as its inputs allow. Returns how many passes were taken, each at most
 * once and each chunk's in the order of the micro-batches. */
static int64_t play(rsi_pipeline_shape shape)
{
    int64_t next[MOST_STAGES] = {0}, done[MOST_STAGES * MOST_CHUNKS][2] = {0}, taken = 0;
    int last = shape.stages * shape.chunks - 1;
    for (int64_t before = -1; before < taken;) {
        before = taken;
        for (int stage = 0; stage < shape.stages; stage++) {
            if (next[stage] == 2 * shape.micro_batches * shape.chunks)
                continue;
            rsi_pass pass = rsi_pass_at(shape, stage, next[stage]);
            int number = pass.chunk * shape.stages + stage;
            int64_t ready = !pass.backward  ? (number ? done[number - 1][0] : shape.micro_batches)
                            : number < last ? done[number + 1][1]
                                            : done[number][0];
            if (pass.micro_batch < ready && pass.micro_batch == done[number][pass.backward])
                done[number][pass.backward]++, next[stage]++, taken++;
        }
    }
    return taken;
}

Test(pipeline, no_shape_deadlocks)
{
    for (int stages = 1; stages <= MOST_STAGES; stages++)
        for (int chunks = 1; chunks <= MOST_CHUNKS; chunks++)
            for (int64_t count = 1; count <= 40; count++)
                cr_assert_eq(play((rsi_pipeline_shape){stages, chunks, count}),
                             2 * count * stages * chunks, "%d stages, %d chunks, %d micro-batches",
                             stages, chunks, (int)count);
}

static rs_tensor *sum_at_the_end(rs_module *chunk, rs_tensor *x, int64_t micro_batch, void *arg)
{
    rs_tensor *y = rs_forward(chunk, x ? x : rs_randn(arg, "x", RS_SHAPE(64, WIDTH)));
    return rs_rank_index(arg) == 2 ? rs_sum(y) : y;
}

RANK_TEST(pipeline, memory_does_not_grow_with_the_micro_batches_and_a_first_stage_may_be_frozen, 3)
{
    rs_module *chunk = rs_rank_index(r) ? chunk_new(r, 1) : rs_freeze(chunk_new(r, 0));
    int64_t peaks[2];
    for (int i = 0; i < 2; i++) {
        rs_release(rs_pipeline_step(&chunk, 1, rs_world_group(r), i ? 40 : 6, RS_SHAPE(64, WIDTH),
                                    sum_at_the_end, r));
        peaks[i] = rs_memory_peak(r, RS_MEMORY_ACTIVATIONS);
        CHECK(rs_memory_live(r, RS_MEMORY_ACTIVATIONS) == 0);
    }
    CHECK(peaks[1] == peaks[0]);
}

static rs_tensor *give(rs_module *chunk, rs_tensor *x, int64_t micro_batch, void *arg)
{
    return arg;
}

RANK_TEST(pipeline, bad_arguments_and_results_are_refused, 1)
{
    rs_group *pp = rs_world_group(r);
    rs_module *two[] = {chunk_new(r, 0), chunk_new(r, 1)};
    rs_shape shape = RS_SHAPE(2);
    REFUSED(rs_pipeline_step(two, 0, pp, 1, shape, give, NULL), "at least one chunk");
    REFUSED(rs_pipeline_step(two, 2, NULL, 1, shape, give, NULL), "this rank's group");
    REFUSED(rs_pipeline_step(RS_MODULES(two[0], NULL), pp, 1, shape, give, NULL),
            "chunk 1 is NULL");
    REFUSED(rs_pipeline_step(two, 2, pp, 0, shape, give, NULL), "from 1 to");
    REFUSED(rs_pipeline_step(two, 2, pp, 1, shape, NULL, NULL), "needs a function");
    REFUSED(rs_pipeline_step(two, 1, pp, 1, shape, give, NULL), "chunk 0 gave NULL");
    REFUSED(rs_pipeline_step(two, 1, pp, 1, shape, give, VECTOR(1, 2)), "a loss has one element");
    REFUSED(rs_pipeline_step(two, 2, pp, 1, shape, give, VECTOR(1, 2)),
            "gave f64 [2], but the stages pass on f32 [2]");
    REFUSED(rs_pipeline_step(two, 2, pp, 1, shape, give, rs_randn(r, "y", RS_SHAPE(3))),
            "gave f32 [3]");
}
