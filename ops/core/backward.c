/* Running backward. Nodes go in the reverse of the order in which they were made, so all ranks
 * issue their collectives in one order. Only nodes that the root reaches take part, which lets a
 * pipeline keep several micro-batches' graphs alive at once. */
#include <stdlib.h>

#include "graph.h"
#include "map.h"

typedef struct {
    rs_node **nodes;
    int64_t count;
} schedule;

static int latest_first(const void *left, const void *right)
{
    const rs_node *a = *(rs_node *const *)left, *b = *(rs_node *const *)right;
    if (a->sequence != b->sequence)
        return a->sequence > b->sequence ? -1 : 1;
    return a->found_at < b->found_at ? -1 : 1;
}

/* It leaves out the nodes before the `first`-th, and unless that is 0, the leaves. */
static schedule plan(rs_node *root, int64_t pass, int64_t first)
{
    rs_node *last = root;
    root->visited_in = pass;
    root->consumers_left = 0;
    root->next = NULL;
    int64_t count = 0;
    for (rs_node *node = root; node; node = node->next) {
        node->found_at = count++;
        for (int i = 0; i < node->input_count; i++) {
            rs_node *input = node->inputs[i].node;
            if (!input || input->sequence < first)
                continue;
            if (input->visited_in != pass) {
                input->visited_in = pass;
                input->consumers_left = 0;
                input->next = NULL;
                last = last->next = input;
            }
            input->consumers_left++;
        }
    }
    rs_node **nodes = rsi_calloc(root->rank, (size_t)count, sizeof(rs_node *));
    if (!nodes)
        return (schedule){NULL, 0};
    for (rs_node *node = root; node; node = node->next)
        nodes[node->found_at] = node;
    qsort(nodes, (size_t)count, sizeof(rs_node *), latest_first);
    return (schedule){nodes, count};
}

/* Replaces a held tensor by a copy unless nothing else can see its data. */
static void make_private(rs_tensor **held)
{
    rs_tensor *x = *held;
    if (!x || (x->storage->references == 1 && x->storage->bytes == rsi_bytes_of(x)))
        return;
    rs_tensor *copy = rsi_converted(x, x->dtype, "backward");
    *held = rsi_hold(copy);
    rs_release(copy);
    rs_release(x);
}

static void receive(rs_node *node, rs_tensor *grad)
{
    if (!node->incoming) {
        node->incoming = rsi_hold(grad);
        return;
    }
    make_private(&node->incoming);
    rsi_map_into(node->incoming, RSI_MAP_ADD, node->incoming, grad, 1, 1, "backward");
}

static const rsi_edge *edge_for(rs_node *node, int input, const rs_tensor *grad)
{
    if (!rsi_usable_by(grad, "add_grad") || !rs_needs_grad(node, input))
        return NULL;
    const rsi_edge *edge = &node->inputs[input];
    if (!node->running)
        return rsi_refuse(node->rank, "add_grad: %s is not running its backward", node->name);
    if (!rsi_same_shape(edge->shape, grad->shape))
        return rsi_refuse(node->rank, "backward of %s: the gradient is %s but input %d is %s",
                          node->name, rsi_shape_text(grad->shape).text, input,
                          rsi_shape_text(edge->shape).text);
    return edge;
}

static rs_tensor *in_dtype(rs_tensor *grad, rs_dtype dtype)
{
    return !grad || grad->dtype == dtype ? grad : rsi_converted(grad, dtype, "backward");
}

void rs_add_grad(rs_node *node, int input, rs_tensor *grad)
{
    const rsi_edge *edge = edge_for(node, input, grad);
    if (edge)
        receive(edge->node, in_dtype(grad, edge->dtype));
}

void rs_add_grad_async(rs_node *node, int input, rs_tensor *grad, rs_work *work)
{
    const rsi_edge *edge = edge_for(node, input, grad);
    rsi_late_grad *late = edge ? rsi_calloc(node->rank, 1, sizeof *late) : NULL;
    if (!late) {
        rs_wait(work);
        return;
    }
    *late = (rsi_late_grad){rsi_hold(grad), edge->dtype, work};
    STAILQ_INSERT_TAIL(&edge->node->late, late, link);
}

static void receive_late(rs_node *node)
{
    for (rsi_late_grad *late = STAILQ_FIRST(&node->late), *next; late; late = next) {
        next = STAILQ_NEXT(late, link);
        rs_scope_begin(node->rank);
        if (!rs_wait(late->work))
            receive(node, in_dtype(late->grad, late->dtype));
        rs_scope_end(node->rank, NULL);
        rs_release(late->grad);
        free(late);
    }
    STAILQ_INIT(&node->late);
}

static void accumulate(rs_node *leaf)
{
    if (leaf->grad) {
        rsi_map_into(leaf->grad, RSI_MAP_ADD, leaf->grad, leaf->incoming, 1, 1, "backward");
        rs_release(leaf->incoming);
    } else {
        make_private(&leaf->incoming);
        leaf->grad = rsi_count_as(leaf->incoming, RS_MEMORY_GRADIENTS);
    }
    leaf->incoming = NULL;
    if (leaf->hook && rsi_guard_holds(leaf->guard, "backward") && !rs_rank_status(leaf->rank))
        leaf->hook(leaf->hook_arg);
}

static void differentiate(rs_node *node)
{
    if (node->spent)
        rsi_refuse(node->rank, "backward: %s has been through backward already", node->name);
    if (node->retains_grad && !node->grad)
        node->grad = rsi_hold(node->incoming);
    make_private(&node->incoming);
    rs_tensor *dy = rsi_guard_holds(node->guard, "backward")
                        ? rsi_view(node->incoming, 0, rs_shape_of(node->incoming))
                        : NULL;
    node->running = true;
    if (dy)
        node->backward(node, dy);
    if (dy && rs_rank_status(node->rank))
        rsi_place_error(node->rank, rsi_format("backward of %s: ", node->name).text);
    node->running = false;
    node->spent = true;
    rsi_forget_saved(node);
}

static void run(rs_node *node)
{
    receive_late(node);
    if (!node->incoming)
        return;
    rs_scope_begin(node->rank);
    if (node->backward)
        differentiate(node);
    else
        accumulate(node);
    rs_scope_end(node->rank, NULL);
    rs_release(node->incoming);
    node->incoming = NULL;
}

/* A leaf need not wait for its turn: its hook can start communication that overlaps the rest. */
static void run_finished_leaves(const rs_node *node)
{
    for (int i = node->input_count - 1; i >= 0; i--) {
        rs_node *input = node->inputs[i].node;
        if (input && --input->consumers_left == 0 && !input->backward && STAILQ_EMPTY(&input->late))
            run(input);
    }
}

static void run_after_hooks(rsi_context *context)
{
    rsi_hook *hook;
    while ((hook = STAILQ_FIRST(&context->after_backward))) {
        STAILQ_REMOVE_HEAD(&context->after_backward, link);
        rs_scope_begin(context->rank);
        if (!rs_rank_status(context->rank))
            hook->call(hook->arg);
        rs_scope_end(context->rank, NULL);
        free(hook);
    }
}

void rs_backward_with(rs_tensor *y, rs_tensor *dy)
{
    if (!rsi_all_usable("backward", RS_TENSORS(y, dy)))
        return;
    rsi_context *context = y->storage->context;
    if (!y->node)
        rsi_refuse(y->rank, "backward: nothing that y depends on requires a gradient");
    else if (!rsi_same_shape(y->shape, dy->shape))
        rsi_refuse(y->rank, "backward: y is %s but its gradient is %s",
                   rsi_shape_text(y->shape).text, rsi_shape_text(dy->shape).text);
    else if (context->in_backward)
        rsi_refuse(y->rank, "backward: another backward is running on this rank");
    if (!rsi_usable(y) || !y->node)
        return;

    schedule order = plan(y->node, ++context->backwards_run, 0);
    if (!order.nodes)
        return;
    bool grad_enabled = rs_set_grad_enabled(y->rank, false), autocast = context->autocast;
    context->autocast = false;
    context->in_backward = true;
    receive(y->node, in_dtype(dy, y->dtype));
    /* After an error the nodes do nothing, but still let go of what they were given. */
    for (int64_t i = 0; i < order.count; i++) {
        run(order.nodes[i]);
        run_finished_leaves(order.nodes[i]);
    }
    free(order.nodes);
    run_after_hooks(context);
    context->in_backward = false;
    context->autocast = autocast;
    rs_set_grad_enabled(y->rank, grad_enabled);
}

static void require_input(const rs_node *outer, const rs_node *node, int64_t made)
{
    bool known = !node || node->sequence > made;
    for (int i = 0; !known && i < outer->input_count; i++)
        known = outer->inputs[i].node == node;
    if (!known)
        rsi_refuse(outer->rank,
                   "backward of %s: the forward uses a tensor that needs a gradient, but is "
                   "neither its input nor its parameter",
                   outer->name);
}

/* The inputs of `outer` only receive here. They run in the outer backward, so a leaf's hook is
 * called once, however many inner ones reach it. */
void rsi_backward_within(rs_node *outer, int64_t made, rs_tensor *y, rs_tensor *dy)
{
    if (!rsi_all_usable(outer->name, RS_TENSORS(y, dy)) || !y->node)
        return;
    schedule order = {0};
    if (y->node->sequence > made)
        order = plan(y->node, ++y->storage->context->backwards_run, made + 1);
    require_input(outer, y->node, made);
    for (int64_t i = 0; i < order.count; i++)
        for (int input = 0; input < order.nodes[i]->input_count; input++)
            require_input(outer, order.nodes[i]->inputs[input].node, made);
    receive(y->node, in_dtype(dy, y->dtype));
    for (int64_t i = 0; i < order.count; i++)
        run(order.nodes[i]);
    free(order.nodes);
}

void rs_backward(rs_tensor *y)
{
    if (!rsi_usable_by(y, "backward"))
        return;
    if (y->numel != 1)
        rsi_refuse(y->rank, "backward: y is %s but needs one element, or use rs_backward_with",
                   rsi_shape_text(y->shape).text);
    rs_backward_with(y, rs_full(y->rank, y->dtype, y->shape, 1));
}

void rs_after_backward(rs_rank *rank, void (*hook)(void *arg), void *arg)
{
    rsi_context *context = rsi_healthy_context(rank);
    rsi_hook *queued = context && hook ? rsi_calloc(rank, 1, sizeof *queued) : NULL;
    if (queued) {
        *queued = (rsi_hook){hook, arg};
        STAILQ_INSERT_TAIL(&context->after_backward, queued, link);
    }
}
