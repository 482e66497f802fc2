/* Seen in DeepSpeed. Gradients are copied into two buffers in turn, so that one fills while the
 * other is reduced. The third bucket goes into the first buffer without waiting for its reduction,
 * which on a cluster has usually, but not always, ended. */
#include "bug_options.h"
#include "small_model.h"

enum { BUFFERS = 2 };

typedef struct {
    rs_tensor *data, *grad; /* `grad` is what is in flight, if anything is */
    rs_work *work;
} buffer;

static void drain(buffer *b)
{
    if (!b->grad)
        return;
    rs_wait(b->work);
    rs_copy_(b->grad, b->data);
    b->grad = NULL;
}

static void parallel(rs_rank *r)
{
    rs_group *dp = rs_world_group(r);
    rs_module *model = new_model(r);
    rs_optim *optim = rs_sgd(model, rs_real(r, "lr"));
    buffer buffers[BUFFERS];
    for (int i = 0; i < BUFFERS; i++)
        buffers[i] = (buffer){rs_empty(r, rs_default_dtype(r), rs_shape_of(rs_param_at(model, 0)))};

    while (rs_next_step(r)) {
        rs_tensor *loss = own_loss(model, dp);
        rs_backward(loss);
        for (int i = LAYERS - 1; i >= 0; i--) {
            buffer *b = &buffers[i % BUFFERS];
            if (rs_switch(r, "fixed"))
                drain(b);
            b->grad = rs_grad(rs_param_at(model, i));
            rs_copy_(b->data, b->grad);
            rs_label(r, rs_name_of(rs_param_at(model, i)));
            b->work = rs_all_reduce_async(b->data, dp, RS_AVG);
        }
        for (int i = 0; i < BUFFERS; i++)
            drain(&buffers[i]);
        finish_step(optim, loss, dp);
    }
}

RS_SCENARIO(bug_bucket_reused_in_flight, s, "A bucket is refilled while its reduction is in flight")
{
    declare_training_bug(s, plain_sgd, parallel);
}
