/* Seen in Megatron-LM. In an interleaved pipeline a stage exchanges with its previous rank and then
 * with its next, so it sends gradients first but receives activations first. With two stages both
 * are one peer, and messages pair in order: a gradient is taken for an activation. */
#include "bug_options.h"
#include "recording.h"
#include "small_model.h"

enum { CHUNKS_PER_STAGE = 2, MICRO_BATCHES = 4, MAX_CHUNKS = 8 * CHUNKS_PER_STAGE };
typedef enum { ACTIVATION, GRADIENT } message_kind;

/* Chunk c of the model is a layer on rank c % stages. A message is filed under its sender. */
typedef struct {
    rs_rank *r;
    int self, stages, chunks;
    rs_module *layers[MAX_CHUNKS];
    rs_tensor *messages[2][MAX_CHUNKS][MICRO_BATCHES];
    rs_work *works[4 * CHUNKS_PER_STAGE];
    int posted;
} pipeline;

static rs_tensor *micro_batch(rs_rank *r, const char *name, int m)
{
    int64_t rows = rs_int(r, "rows");
    rs_tensor *all = rs_randn(r, name, RS_SHAPE(MICRO_BATCHES * rows, rs_int(r, "width")));
    return rs_slice(all, 0, m * rows, rows);
}

static void backward_from_loss(rs_rank *r, rs_tensor *y, int m)
{
    rs_backward(rs_mul_scalar(rs_mse_loss(y, micro_batch(r, "target", m)), 1.0 / MICRO_BATCHES));
}

static void record_and_clear(rs_module *layer)
{
    rs_tensor *weight = rs_param_at(layer, 0);
    record_grad(weight, rs_grad(weight));
    rs_clear_grad(weight);
}

static void single(rs_rank *r)
{
    int chunks = CHUNKS_PER_STAGE * (int)rs_int(r, "ranks");
    rs_module *layers[MAX_CHUNKS];
    for (int c = 0; c < chunks; c++)
        layers[c] = new_layer(r, c + 1);
    rs_module *model = rs_sequential(r, layers, chunks);
    while (rs_next_step(r)) {
        for (int m = 0; m < MICRO_BATCHES; m++)
            backward_from_loss(r, rs_forward(model, micro_batch(r, "x", m)), m);
        for (int c = chunks - 1; c >= 0; c--)
            record_and_clear(layers[c]);
    }
}

/* The micro-batch whose forward or backward a chunk runs at this tick, or -1. */
static int due(const pipeline *pp, message_kind kind, int chunk, int tick)
{
    int m = tick - (kind == ACTIVATION ? chunk : 2 * (pp->chunks - 1) - chunk);
    return m >= 0 && m < MICRO_BATCHES ? m : -1;
}

static void compute(pipeline *pp, int c, int tick)
{
    rs_tensor *(*activations)[MICRO_BATCHES] = pp->messages[ACTIVATION];
    rs_tensor *(*gradients)[MICRO_BATCHES] = pp->messages[GRADIENT];
    int m = due(pp, ACTIVATION, c, tick);
    if (m >= 0)
        activations[c][m] = rs_forward(pp->layers[c], c ? rs_requires_grad(activations[c - 1][m])
                                                        : micro_batch(pp->r, "x", m));
    m = due(pp, GRADIENT, c, tick);
    if (m < 0)
        return;
    if (c == pp->chunks - 1)
        backward_from_loss(pp->r, activations[c][m], m);
    else
        rs_backward_with(activations[c][m], gradients[c + 1][m]);
    gradients[c][m] = c ? rs_grad(activations[c - 1][m]) : NULL;
}

/* Posts this rank's sends, or its receives, of one kind. */
static void post(pipeline *pp, message_kind kind, bool sending, int tick)
{
    rs_rank *r = pp->r;
    for (int from = 0; from < pp->chunks; from++) {
        int to = kind == ACTIVATION ? from + 1 : from - 1, m = due(pp, kind, from, tick);
        if (m < 0 || to < 0 || to == pp->chunks || (sending ? from : to) % pp->stages != pp->self)
            continue;
        rs_tensor **message = &pp->messages[kind][from][m];
        if (!sending)
            *message =
                rs_empty(r, rs_default_dtype(r), RS_SHAPE(rs_int(r, "rows"), rs_int(r, "width")));
        rs_label(r, kind == ACTIVATION ? "activation" : "gradient");
        pp->works[pp->posted++] =
            sending ? rs_send_async(*message, rs_world_group(r), to % pp->stages)
                    : rs_recv_async(*message, rs_world_group(r), from % pp->stages);
    }
}

static void exchange(pipeline *pp, int tick)
{
    bool fixed = rs_switch(pp->r, "fixed");
    rs_batch_begin(pp->r);
    post(pp, fixed ? ACTIVATION : GRADIENT, true, tick);
    post(pp, ACTIVATION, false, tick);
    post(pp, fixed ? GRADIENT : ACTIVATION, true, tick);
    post(pp, GRADIENT, false, tick);
    rs_batch_end(pp->r);
    while (pp->posted > 0)
        rs_wait(pp->works[--pp->posted]);
}

static void parallel(rs_rank *r)
{
    int stages = (int)rs_int(r, "ranks");
    pipeline pp = {
        .r = r, .self = rs_rank_index(r), .stages = stages, .chunks = CHUNKS_PER_STAGE * stages};
    for (int c = pp.self; c < pp.chunks; c += stages)
        pp.layers[c] = new_layer(r, c + 1);
    while (rs_next_step(r)) {
        for (int tick = 0; tick < 2 * (pp.chunks - 1) + MICRO_BATCHES; tick++) {
            for (int c = pp.self; c < pp.chunks; c += stages)
                compute(&pp, c, tick);
            exchange(&pp, tick);
        }
        for (int c = pp.self; c < pp.chunks; c += stages)
            record_and_clear(pp.layers[c]);
    }
}

RS_SCENARIO(bug_crossed_pipeline_messages, s, "With two stages, a gradient meets the wrong receive")
{
    declare_bug(s, single, parallel);
    rs_limits(s, "ranks=2..8");
}
