/* Building the autograd graph: leaves, nodes, and what nodes save. */
#include "graph.h"

#include <stdlib.h>
#include <string.h>

static rs_node *new_node(rs_rank *rank, const char *name, int input_count)
{
    rs_node *node = rsi_calloc(rank, 1, sizeof *node + (size_t)input_count * sizeof(rsi_edge));
    if (!node)
        return NULL;
    node->rank = rank;
    node->name = name;
    node->references = 1;
    node->input_count = input_count;
    STAILQ_INIT(&node->late);
    return node;
}

void rsi_node_retain(rs_node *node)
{
    if (node)
        node->references++;
}

void rsi_forget_saved(rs_node *node)
{
    for (int i = 0; i < RSI_MAX_SAVED; i++) {
        rs_release(node->saved[i]);
        node->saved[i] = NULL;
    }
}

static void let_go(rs_node *node, rs_node **dying)
{
    if (node && --node->references == 0) {
        node->next = *dying;
        *dying = node;
    }
}

/* With a work list, because a chain of nodes can be deeper than the stack. */
void rsi_node_release(rs_node *node)
{
    rs_node *dying = NULL;
    let_go(node, &dying);
    while (dying) {
        node = dying;
        dying = node->next;
        for (int i = 0; i < node->input_count; i++)
            let_go(node->inputs[i].node, &dying);
        rsi_forget_saved(node);
        rs_release(node->grad);
        free(node->state);
        free(node);
    }
}

static rs_tensor *set_node(rs_tensor *x, rs_node *node)
{
    rsi_node_release(x->node);
    x->node = node;
    return rsi_usable(x) ? x : NULL;
}

rs_tensor *rs_requires_grad(rs_tensor *x)
{
    if (!rsi_usable_by(x, "requires_grad"))
        return NULL;
    if (!rs_dtype_is_float(x->dtype))
        return rsi_refuse(x->rank, "requires_grad: x is %s, not a float type",
                          rs_dtype_name(x->dtype));
    return x->node && !x->node->backward ? x : set_node(x, new_node(x->rank, "leaf", 0));
}

bool rs_set_grad_enabled(rs_rank *rank, bool enabled)
{
    rsi_context *context = rsi_context_of(rank);
    bool former = context && context->grad_enabled;
    if (context)
        context->grad_enabled = enabled;
    return former;
}

rs_tensor *rs_track(rs_tensor *y, const char *name, rs_tensor *const *inputs, int count,
                    rs_backward_fn *backward)
{
    if (!rsi_usable_by(y, name))
        return NULL;
    if (!name || !backward || count < 0 || (count > 0 && !inputs))
        return rsi_refuse(y->rank, "track: it needs a name, inputs and a backward function");
    rsi_context *context = y->storage->context;
    bool wanted = false;
    for (int i = 0; i < count; i++) {
        if (inputs[i] && !rsi_live_tensor(inputs[i], name))
            return NULL;
        wanted |= inputs[i] && inputs[i]->node;
        if (inputs[i] == y) /* an identity op must not rewrite its input's history */
            return rs_track(rs_detach(y), name, inputs, count, backward);
    }
    if (!wanted || !context->grad_enabled || !rs_dtype_is_float(y->dtype))
        return set_node(y, NULL);

    rs_node *node = new_node(y->rank, name, count);
    if (!node)
        return NULL;
    node->backward = backward;
    node->sequence = ++context->nodes_made;
    for (int i = 0; i < count; i++) {
        if (inputs[i]) {
            node->inputs[i] = (rsi_edge){inputs[i]->node, inputs[i]->shape, inputs[i]->dtype};
            rsi_node_retain(inputs[i]->node);
        }
    }
    return set_node(y, node);
}

rs_tensor *rs_save_for_backward(rs_tensor *y, rs_tensor *const *tensors, int count)
{
    if (!rsi_usable_by(y, "save_for_backward"))
        return NULL;
    for (int i = 0; i < count; i++)
        if (tensors[i] && !rsi_live_tensor(tensors[i], "save_for_backward"))
            return NULL;
    if (count > RSI_MAX_SAVED)
        return rsi_refuse(y->rank, "save: a node saves at most %d tensors", RSI_MAX_SAVED);
    if (!y->node)
        return y;
    rsi_forget_saved(y->node);
    for (int i = 0; i < count; i++) {
        y->node->saved[i] = rsi_hold(tensors[i]);
        y->node->saved_versions[i] = tensors[i] ? tensors[i]->storage->version : 0;
    }
    return rsi_usable(y) ? y : NULL;
}

rs_tensor *rs_save_state(rs_tensor *y, const void *state, int64_t bytes)
{
    if (!rsi_usable_by(y, "save_state") || !y->node)
        return rsi_usable(y) ? y : NULL;
    if (!state || bytes < 0)
        return rsi_refuse(y->rank, "save_state: the state is NULL or its size negative");
    free(y->node->state);
    y->node->state = rsi_calloc(y->rank, 1, (size_t)bytes);
    if (!y->node->state)
        return NULL;
    memcpy(y->node->state, state, (size_t)bytes);
    return y;
}

rs_tensor *rs_saved(rs_node *node, int index)
{
    if (!node)
        return NULL;
    if (index < 0 || index >= RSI_MAX_SAVED || !node->saved[index])
        return rsi_refuse(node->rank, "backward of %s: tensor %d was not saved", node->name, index);
    if (node->saved[index]->storage->version != node->saved_versions[index])
        return rsi_refuse(
            node->rank, "backward of %s: a saved tensor was overwritten after forward", node->name);
    return rs_detach(node->saved[index]);
}

const void *rs_saved_state(const rs_node *node)
{
    return node ? node->state : NULL;
}

bool rs_needs_grad(const rs_node *node, int input)
{
    return node && input >= 0 && input < node->input_count && node->inputs[input].node;
}

int rsi_input_count(const rs_node *node)
{
    return node->input_count;
}

rs_tensor *rsi_as_input(rs_tensor *x, const rs_node *node, int input)
{
    if (!x)
        return NULL;
    rsi_node_retain(node->inputs[input].node);
    return set_node(x, node->inputs[input].node);
}

rs_shape rsi_input_shape(const rs_node *node, int input)
{
    return node->inputs[input].shape;
}

rs_dtype rsi_input_dtype(const rs_node *node, int input)
{
    return node->inputs[input].dtype;
}

/* The leaf's node, or NULL after an error. */
static rs_node *leaf_node(const rs_tensor *leaf, const char *op)
{
    if (!rsi_usable_by(leaf, op))
        return NULL;
    if (!leaf->node || leaf->node->backward)
        return rsi_refuse(leaf->rank, "%s: %s is not a leaf that requires a gradient", op,
                          leaf->name ? leaf->name : "the tensor");
    return leaf->node;
}

bool rs_has_grad(const rs_tensor *leaf)
{
    return rsi_live_tensor(leaf, "has_grad") && leaf->node && leaf->node->grad;
}

rs_tensor *rs_retain_grad(rs_tensor *x)
{
    if (!rsi_usable_by(x, "retain_grad"))
        return NULL;
    if (!x->node)
        return rsi_refuse(x->rank, "retain_grad: nothing that x depends on requires a gradient");
    x->node->retains_grad = true;
    return x;
}

rs_tensor *rs_grad(rs_tensor *leaf)
{
    bool retained = rsi_usable_by(leaf, "grad") && leaf->node && leaf->node->retains_grad;
    rs_node *node = retained ? leaf->node : leaf_node(leaf, "grad");
    if (!node)
        return NULL;
    if (!node->grad)
        return rsi_refuse(leaf->rank, "grad: %s has no gradient",
                          leaf->name ? leaf->name : "the leaf");
    rs_tensor *grad = rsi_view(node->grad, 0, leaf->shape);
    if (grad) {
        grad->placement = leaf->placement;
        grad->placement.region.term = 0;
        grad->placement.region.terms = 1;
    }
    return grad;
}

void rs_clear_grad(rs_tensor *leaf)
{
    if (rs_has_grad(rsi_live_tensor(leaf, "clear_grad"))) {
        rs_release(leaf->node->grad);
        leaf->node->grad = NULL;
    }
}

void rs_set_grad(rs_tensor *leaf, rs_tensor *buffer)
{
    if (!rsi_all_usable("set_grad", RS_TENSORS(leaf, buffer)) || !leaf_node(leaf, "set_grad"))
        return;
    if (buffer->numel != leaf->numel || !rs_dtype_is_float(buffer->dtype)) {
        rsi_refuse(leaf->rank, "set_grad: the buffer is %s %s but the leaf is %s",
                   rs_dtype_name(buffer->dtype), rsi_shape_text(buffer->shape).text,
                   rsi_shape_text(leaf->shape).text);
        return;
    }
    rs_tensor *held = rsi_count_as(rsi_hold(buffer), RS_MEMORY_GRADIENTS);
    rs_clear_grad(leaf);
    leaf->node->grad = held;
}

void rs_on_grad(rs_tensor *leaf, void (*hook)(void *arg), void *arg)
{
    rs_node *node = leaf_node(leaf, "on_grad");
    if (node) {
        node->hook = hook;
        node->hook_arg = arg;
        node->guard = (rsi_guard){0};
    }
}

void rsi_guard_node(rs_tensor *x, const void *owner)
{
    if (x && x->node)
        x->node->guard = rsi_guard_of(owner);
}

bool rsi_has_grad_hook(const rs_tensor *leaf)
{
    return leaf->node && leaf->node->hook;
}
