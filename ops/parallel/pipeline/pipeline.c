/* Running a pipeline schedule; schedule.c draws it.
 *
 * The hard part is the messages: two neighbours that send in one order and receive in another
 * deadlock, and with two stages the next stage is also the previous one. So every rank plays the
 * whole schedule in ticks, in each of which a stage takes its next pass if that pass's input
 * exists. The messages of a tick are posted as one batch on both ends. All ranks thus agree on
 * their order, whatever the schedule. (Megatron pairs a send with a receive in each steady round.)
 *
 * The model is a chain of virtual stages, dealt out to the ranks in turn: chunk c of stage s is
 * virtual stage c * stages + s. */
#include <ranksim/pipeline.h>

#include "chunks.h"
#include "exchange.h"
#include "grad_sync.h"
#include "schedule.h"

enum { MOST_PASSES = 1 << 24 };

typedef struct {
    rs_tensor *tensor; /* kept beyond the scope of a pass */
    rs_work *work;
} message;

/* One micro-batch in one of this rank's chunks, from its input's arrival to its backward. */
typedef struct {
    message input, output, output_grad;
} micro_batch_state;

typedef struct {
    int64_t next;
    rsi_pass pass;
    bool runs; /* in this tick */
} cursor;

typedef struct {
    rs_rank *rank;
    rs_group *group;
    rs_module *const *chunks;
    rsi_pipeline_shape shape;
    rs_shape activation;
    rs_stage_fn *stage_fn;
    void *arg;
    int self, virtual_stages;
    cursor *cursors; /* by stage */
    int64_t *done;   /* micro-batches, by virtual stage and direction */
    micro_batch_state *states;
    message input_grad; /* the latest, on its way back */
    rs_tensor *loss;
} pipeline;

static int virtual_stage_of(const pipeline *p, int stage, rsi_pass pass)
{
    return pass.chunk * p->shape.stages + stage;
}

/* The virtual stage that gets a pass's result; outside the model at either end. */
static int receiver_of(const pipeline *p, int stage, rsi_pass pass)
{
    return virtual_stage_of(p, stage, pass) + (pass.backward ? -1 : 1);
}

static micro_batch_state *state_of(const pipeline *p, int chunk, int64_t micro_batch)
{
    return &p->states[chunk * p->shape.micro_batches + micro_batch];
}

static rs_tensor *arrived(message *posted)
{
    rs_wait(posted->work);
    posted->work = NULL;
    return posted->tensor;
}

static void discard(message *used)
{
    rs_release(arrived(used));
    used->tensor = NULL;
}

static void forward(pipeline *p, rsi_pass pass, micro_batch_state *state)
{
    rs_tensor *y = p->stage_fn(p->chunks[pass.chunk], rs_requires_grad(arrived(&state->input)),
                               pass.micro_batch, p->arg);
    y = rsi_live_tensor(y, "pipeline");
    bool last = virtual_stage_of(p, p->self, pass) == p->virtual_stages - 1;
    rs_dtype dtype = rs_default_dtype(p->rank);
    if (!y) {
        rsi_refuse(p->rank, "pipeline: chunk %d gave NULL", pass.chunk);
    } else if (last && y->numel != 1) {
        rsi_refuse(p->rank, "pipeline: the last chunk gave %s, but a loss has one element",
                   rsi_shape_text(y->shape).text);
    } else if (last) {
        y = rs_mul_scalar(y, 1.0 / (double)p->shape.micro_batches);
        rs_add_(p->loss, y, 1);
    } else if (y->dtype != dtype || !rsi_same_shape(y->shape, p->activation)) {
        rsi_refuse(p->rank, "pipeline: chunk %d gave %s %s, but the stages pass on %s %s",
                   pass.chunk, rs_dtype_name(y->dtype), rsi_shape_text(y->shape).text,
                   rs_dtype_name(dtype), rsi_shape_text(p->activation).text);
    }
    state->output.tensor = rs_keep(y);
}

static void backward(pipeline *p, rsi_pass pass, micro_batch_state *state)
{
    rs_tensor *y = arrived(&state->output);
    if (virtual_stage_of(p, p->self, pass) == p->virtual_stages - 1)
        rs_backward(y);
    else if (y && y->node) /* a first chunk may be frozen */
        rs_backward_with(y, arrived(&state->output_grad));
    discard(&p->input_grad);
    p->input_grad.tensor = rs_keep(rs_grad(state->input.tensor));
    discard(&state->input);
    discard(&state->output);
    discard(&state->output_grad);
}

static rsi_phrase pass_text(rsi_pass pass, const char *forward_word, const char *backward_word,
                            int chunk)
{
    rsi_phrase text =
        rsi_format("%s%" PRId64, pass.backward ? backward_word : forward_word, pass.micro_batch);
    if (chunk >= 0)
        rsi_append(text.text, sizeof text.text, ".%d", chunk);
    return text;
}

static void take_pass(pipeline *p, rsi_pass pass)
{
    rs_span_begin(p->rank, pass_text(pass, "F", "B", p->shape.chunks > 1 ? pass.chunk : -1).text);
    rsi_set_grad_sync(p->chunks[pass.chunk], pass.micro_batch == p->shape.micro_batches - 1);
    (pass.backward ? backward : forward)(p, pass, state_of(p, pass.chunk, pass.micro_batch));
    rsi_set_grad_sync(p->chunks[pass.chunk], false);
    rs_span_end(p->rank);
}

/* Posts this rank's end or ends of the message that a stage's pass has just produced. */
static void post_message(pipeline *p, int stage, rsi_pass pass)
{
    int to = receiver_of(p, stage, pass);
    if (to < 0 || to == p->virtual_stages || (stage != p->self && to % p->shape.stages != p->self))
        return;
    rsi_phrase label = pass_text(pass, "activation ", "gradient ", to);
    if (stage == p->self) {
        message *sent =
            pass.backward ? &p->input_grad : &state_of(p, pass.chunk, pass.micro_batch)->output;
        rs_label(p->rank, label.text);
        sent->work = rs_send_async(sent->tensor, p->group, to % p->shape.stages);
    }
    if (to % p->shape.stages == p->self) {
        micro_batch_state *state = state_of(p, to / p->shape.stages, pass.micro_batch);
        message *awaited = pass.backward ? &state->output_grad : &state->input;
        awaited->tensor = rs_keep(rs_empty(p->rank, rs_default_dtype(p->rank), p->activation));
        rs_label(p->rank, label.text);
        awaited->work = rs_recv_async(awaited->tensor, p->group, stage);
    }
}

/* Every virtual stage takes the micro-batches in order, so a count says which it has done. */
static bool has_input(const pipeline *p, int stage, rsi_pass pass)
{
    int source = virtual_stage_of(p, stage, pass) + (pass.backward ? 1 : -1);
    return source < 0 || source == p->virtual_stages ||
           p->done[2 * source + pass.backward] > pass.micro_batch;
}

/* False when no stage has anything left to do. */
static bool tick(pipeline *p)
{
    bool any = false;
    for (int stage = 0; stage < p->shape.stages; stage++) {
        cursor *c = &p->cursors[stage];
        c->runs = c->next < 2 * p->shape.micro_batches * p->shape.chunks;
        c->pass = c->runs ? rsi_pass_at(p->shape, stage, c->next) : c->pass;
        c->runs = c->runs && has_input(p, stage, c->pass);
        any |= c->runs;
    }
    rs_scope_begin(p->rank);
    if (p->cursors[p->self].runs)
        take_pass(p, p->cursors[p->self].pass);
    rs_batch_begin(p->rank);
    for (int stage = 0; stage < p->shape.stages; stage++) {
        cursor *c = &p->cursors[stage];
        if (c->runs) {
            post_message(p, stage, c->pass);
            p->done[2 * virtual_stage_of(p, stage, c->pass) + c->pass.backward]++;
            c->next++;
        }
    }
    rs_batch_end(p->rank);
    rs_scope_end(p->rank, NULL);
    return any;
}

rs_tensor *rs_pipeline_step(rs_module *const *chunks, int count, rs_group *stages,
                            int64_t micro_batches, rs_shape shape, rs_stage_fn *run, void *arg)
{
    rs_rank *rank = rsi_owner_of_chunks("pipeline", chunks, count, stages);
    if (!rank)
        return NULL;
    if (!run || micro_batches < 1 || micro_batches > MOST_PASSES / count / rs_group_size(stages))
        return rsi_refuse(
            rank, "pipeline: it needs a function, and from 1 to %d micro-batches times chunks",
            MOST_PASSES);
    rs_scope_begin(rank);
    pipeline p = {
        .rank = rank,
        .group = stages,
        .chunks = chunks,
        .shape = {.stages = rs_group_size(stages), .chunks = count, .micro_batches = micro_batches},
        .activation = shape,
        .stage_fn = run,
        .arg = arg,
        .self = rs_group_index(stages),
        .virtual_stages = rs_group_size(stages) * count,
    };
    p.cursors = rs_scope_alloc(rank, p.shape.stages * (int64_t)sizeof(cursor));
    p.done = rs_scope_alloc(rank, 2 * (int64_t)p.virtual_stages * (int64_t)sizeof(int64_t));
    p.states = rs_scope_alloc(rank, count * micro_batches * (int64_t)sizeof(micro_batch_state));
    p.loss = rs_full(rank, rs_dtype_wide(rs_default_dtype(rank)), RS_SCALAR, 0);
    for (int i = 0; i < count; i++)
        rsi_set_grad_sync(chunks[i], false);
    while (p.cursors && p.done && p.states && !rs_rank_status(rank) && tick(&p)) {
    }
    discard(&p.input_grad);
    for (int i = 0; i < count; i++)
        rsi_set_grad_sync(chunks[i], true);
    return rs_scope_end(rank, p.loss);
}
