/* Reverse-mode differentiation, and how to add an op of your own. */
#ifndef RANKSIM_AUTOGRAD_H
#define RANKSIM_AUTOGRAD_H

#include <ranksim/tensor.h>

typedef struct rs_node rs_node;

/* Makes the float tensor `x` a leaf that collects a gradient, and returns it. */
RS_API rs_tensor *rs_requires_grad(rs_tensor *x);

/* The same data without autograd history. */
RS_API rs_tensor *rs_detach(rs_tensor *x);

/* Turns recording of the graph on or off, and returns the former setting. */
RS_API bool rs_set_grad_enabled(rs_rank *rank, bool enabled);

/* Adds to the gradient of every leaf that `y` depends on, and frees that part of the graph. Nodes
 * run in the reverse of the order in which they were made. rs_backward needs a single element. */
RS_API void rs_backward(rs_tensor *y);
RS_API void rs_backward_with(rs_tensor *y, rs_tensor *dy);

/* A leaf's gradient, not a copy, with the leaf's placement. It is an error if there is none. */
RS_API rs_tensor *rs_grad(rs_tensor *leaf);
RS_API bool rs_has_grad(const rs_tensor *leaf);
RS_API void rs_clear_grad(rs_tensor *leaf);

/* Makes backward keep the gradient of `x`, which need be no leaf, for those three. Returns it. */
RS_API rs_tensor *rs_retain_grad(rs_tensor *x);

/* From now on the leaf's gradient is added into `buffer`, which may be of a wider dtype. */
RS_API void rs_set_grad(rs_tensor *leaf, rs_tensor *buffer);

/* Calls `hook` in every backward, as soon as the leaf has received all of its gradient. It takes
 * the place of an earlier hook. */
RS_API void rs_on_grad(rs_tensor *leaf, void (*hook)(void *arg), void *arg);

/* Calls `hook` once, when the present or else the next backward ends. */
RS_API void rs_after_backward(rs_rank *rank, void (*hook)(void *arg), void *arg);

/* ---- Ops of your own ---- */

/* Calls rs_add_grad for the inputs. `dy` is the node's own, and may be overwritten. */
typedef void rs_backward_fn(rs_node *node, rs_tensor *dy);

/* Declares that `y` was computed from `inputs`, whatever history it had, and returns it. An input
 * may be NULL for "absent". `name` must outlive the graph. */
RS_API rs_tensor *rs_track(rs_tensor *y, const char *name, rs_tensor *const *inputs, int count,
                           rs_backward_fn *backward);

/* Keep tensors (at most 6, which may be NULL) or a copy of a struct for the backward of the tracked
 * `y`, and return `y`. Writing to a saved tensor makes rs_saved fail. */
RS_API rs_tensor *rs_save_for_backward(rs_tensor *y, rs_tensor *const *tensors, int count);
RS_API rs_tensor *rs_save_state(rs_tensor *y, const void *state, int64_t bytes);
RS_API rs_tensor *rs_saved(rs_node *node, int index);
RS_API const void *rs_saved_state(const rs_node *node);

RS_API bool rs_needs_grad(const rs_node *node, int input);

/* `grad` has the input's shape and is converted to its dtype. Ignored unless the input needs it. */
RS_API void rs_add_grad(rs_node *node, int input, rs_tensor *grad);

/* As rs_add_grad, for a gradient that `work` is still reducing. Backward goes on meanwhile, and
 * waits when it can go no further without it. */
RS_API void rs_add_grad_async(rs_node *node, int input, rs_tensor *grad, rs_work *work);

/* Checks the backward of `f` against central differences in every element of the f64 `inputs`, and
 * fails the rank with RS_ERR_CHECK at one that differs. Integer inputs are passed as they are.
 *
 * If `f` communicates, all members of `group` call this; otherwise it is NULL. The check is then of
 * the sum of the members' results, with each member's inputs as variables of their own. */
typedef rs_tensor *rs_op_fn(rs_tensor **inputs, void *arg);
RS_API bool rs_gradcheck(rs_op_fn *f, rs_tensor *const *inputs, int count, void *arg,
                         rs_group *group);

#endif
