/* Seen in Megatron-LM. In an interleaved pipeline a stage exchanges with its previous rank and then
 * with its next, so it sends gradients first but receives activations first. With two stages both
 * are one peer, and messages pair in order: a gradient is taken for an activation. */
#include "twins.h"

enum { CHUNKS = 2, MICRO_BATCHES = 4, MOST_PIECES = 8 * CHUNKS };
typedef enum { ACTIVATION, GRADIENT } stream;

/* Piece p of the model is a layer on rank p % stages. A message is filed under its sender. */
typedef struct {
    rs_rank *r;
    int self, stages, pieces;
    rs_module *layers[MOST_PIECES];
    rs_tensor *messages[2][MOST_PIECES][MICRO_BATCHES];
    rs_work *works[4 * CHUNKS];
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
    int pieces = CHUNKS * (int)rs_int(r, "ranks");
    rs_module *layers[MOST_PIECES];
    for (int p = 0; p < pieces; p++)
        layers[p] = new_layer(r, p + 1);
    rs_module *model = rs_sequential(r, layers, pieces);
    while (rs_next_step(r)) {
        for (int m = 0; m < MICRO_BATCHES; m++)
            backward_from_loss(r, rs_forward(model, micro_batch(r, "x", m)), m);
        for (int p = pieces - 1; p >= 0; p--)
            record_and_clear(layers[p]);
    }
}

/* The micro-batch whose forward or backward a piece runs at this tick, or -1. */
static int due(const pipeline *line, stream kind, int piece, int tick)
{
    int m = tick - (kind == ACTIVATION ? piece : 2 * (line->pieces - 1) - piece);
    return m >= 0 && m < MICRO_BATCHES ? m : -1;
}

static void compute(pipeline *line, int p, int tick)
{
    rs_tensor *(*activations)[MICRO_BATCHES] = line->messages[ACTIVATION];
    rs_tensor *(*gradients)[MICRO_BATCHES] = line->messages[GRADIENT];
    int m = due(line, ACTIVATION, p, tick);
    if (m >= 0)
        activations[p][m] = rs_forward(line->layers[p], p ? rs_requires_grad(activations[p - 1][m])
                                                          : micro_batch(line->r, "x", m));
    m = due(line, GRADIENT, p, tick);
    if (m < 0)
        return;
    if (p == line->pieces - 1)
        backward_from_loss(line->r, activations[p][m], m);
    else
        rs_backward_with(activations[p][m], gradients[p + 1][m]);
    gradients[p][m] = p ? rs_grad(activations[p - 1][m]) : NULL;
}

/* Posts this rank's sends, or its receives, of one stream. */
static void post(pipeline *line, stream kind, bool sending, int tick)
{
    rs_rank *r = line->r;
    for (int from = 0; from < line->pieces; from++) {
        int to = kind == ACTIVATION ? from + 1 : from - 1, m = due(line, kind, from, tick);
        if (m < 0 || to < 0 || to == line->pieces ||
            (sending ? from : to) % line->stages != line->self)
            continue;
        rs_tensor **message = &line->messages[kind][from][m];
        if (!sending)
            *message =
                rs_empty(r, rs_default_dtype(r), RS_SHAPE(rs_int(r, "rows"), rs_int(r, "width")));
        rs_label(r, kind == ACTIVATION ? "activation" : "gradient");
        line->works[line->posted++] =
            sending ? rs_send_async(*message, rs_world_group(r), to % line->stages)
                    : rs_recv_async(*message, rs_world_group(r), from % line->stages);
    }
}

static void exchange(pipeline *line, int tick)
{
    bool fixed = rs_switch(line->r, "fixed");
    rs_batch_begin(line->r);
    post(line, fixed ? ACTIVATION : GRADIENT, true, tick);
    post(line, ACTIVATION, false, tick);
    post(line, fixed ? GRADIENT : ACTIVATION, true, tick);
    post(line, GRADIENT, false, tick);
    rs_batch_end(line->r);
    while (line->posted > 0)
        rs_wait(line->works[--line->posted]);
}

static void parallel(rs_rank *r)
{
    int stages = (int)rs_int(r, "ranks");
    pipeline line = {r, rs_rank_index(r), stages, CHUNKS * stages};
    for (int p = line.self; p < line.pieces; p += stages)
        line.layers[p] = new_layer(r, p + 1);
    while (rs_next_step(r)) {
        for (int tick = 0; tick < 2 * (line.pieces - 1) + MICRO_BATCHES; tick++) {
            for (int p = line.self; p < line.pieces; p += stages)
                compute(&line, p, tick);
            exchange(&line, tick);
        }
        for (int p = line.self; p < line.pieces; p += stages)
            record_and_clear(line.layers[p]);
    }
}

RS_SCENARIO(bug_crossed_pipeline_messages, s, "With two stages, a gradient meets the wrong receive")
{
    declare_twins(s, single, parallel);
    rs_limits(s, "ranks=2..8");
}
