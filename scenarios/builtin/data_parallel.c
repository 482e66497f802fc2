/* A chain of 2-D convolutions trained under DDP or FSDP, against one rank on the joined batch. */
#include <math.h>
#include <stdio.h>

#include "bounds.h"
#include "option_checks.h"
#include "recording.h"

typedef struct {
    int64_t parts; /* of the batch, each with a forward of its own */
} model_state;

/* Under --unused-every the model has one more parameter, which at times only rank 0's rows use. */
static rs_tensor *add_extra_bias(rs_module *self, rs_tensor *y, int64_t part)
{
    rs_rank *r = rs_rank_of(y);
    int64_t period = y ? rs_int(r, "unused-every") : 0;
    if (period == 0 || (rs_step(r) % period == 0 && rs_rank_index(r) + part > 0))
        return y;
    return rs_add(y, rs_cast(rs_param_named(self, "extra.bias"), rs_dtype_of(y)));
}

static rs_dict *forward(rs_module *self, rs_dict *data, rs_model_mode mode)
{
    rs_tensor *x = rs_dict_get(data, "input"), *target = rs_dict_get(data, "target"), *total = NULL;
    int64_t parts = ((model_state *)rs_module_state(self))->parts, rows = rs_dim(x, 0) / parts;
    for (int64_t part = 0; part < parts; part++) {
        rs_tensor *y = rs_slice(x, 0, part * rows, rows);
        for (int i = 0; i < rs_child_count(self); i++)
            y = rs_forward(rs_child_at(self, i), y);
        y = add_extra_bias(self, y, part);
        rs_tensor *loss = rs_mse_loss(y, rs_slice(target, 0, part * rows, rows));
        total = total ? rs_add(total, loss) : loss;
    }
    return rs_dict_put(rs_dict_new(rs_rank_of(x)), "loss",
                       rs_mul_scalar(total, 1.0 / (double)parts));
}

static int64_t kernel_size(rs_rank *r, int axis)
{
    rs_shape kernel = rs_sizes(r, "kernel");
    return kernel.dims[kernel.ndim == 1 ? 0 : axis];
}

static rs_module *build(rs_rank *r, int64_t parts)
{
    rs_module *model = rs_model_new(r, forward, NULL, &(model_state){parts}, sizeof(model_state));
    rs_shape channels = rs_sizes(r, "channels"),
             kernel = RS_SHAPE(kernel_size(r, 0), kernel_size(r, 1));
    for (int i = 0; i < channels.ndim; i++) {
        char name[16];
        snprintf(name, sizeof name, "conv%d", i + 1);
        int64_t in = i ? channels.dims[i - 1] : rs_sizes(r, "shape").dims[1];
        if (i > 0 && rs_switch(r, "relu"))
            rs_add_child(model, rs_nn_relu(r));
        rs_add_child(model, rs_fsdp_unit(rs_nn_conv(r, name, in, channels.dims[i], kernel,
                                                    RS_SHAPE(1), RS_SHAPE(0), RS_SHAPE(1))));
    }
    if (rs_int(r, "unused-every") > 0)
        rs_add_param(model, "extra.bias", rs_full(r, rs_default_dtype(r), RS_SHAPE(1), 0.5));
    return model;
}

static rs_shape target_shape(rs_rank *r)
{
    rs_shape shape = rs_sizes(r, "shape"), channels = rs_sizes(r, "channels");
    shape.dims[1] = channels.dims[channels.ndim - 1];
    for (int axis = 0; axis < 2; axis++)
        shape.dims[2 + axis] -= channels.ndim * (kernel_size(r, axis) - 1);
    return shape;
}

/* This rank's share of the step's [ranks, N, C, H, W], as one batch. */
static rs_tensor *draw(rs_rank *r, const char *name, rs_shape each)
{
    rs_group *world = rs_world_group(r);
    const int64_t *d = each.dims, share = rs_int(r, "ranks") / rs_group_size(world);
    rs_tensor *x = rs_as_shard(
        rs_empty(r, rs_default_dtype(r), RS_SHAPE(share, d[0], d[1], d[2], d[3])), world, 0);
    return rs_as_shard(
        rs_reshape(rs_init_normal(x, name, 0, 1), RS_SHAPE(share * d[0], d[1], d[2], d[3])), world,
        0);
}

/* The dtype of the convolutions. verify's runs in f64 stay in f64. */
static rs_dtype compute_dtype(rs_rank *r)
{
    if (rs_chose(r, "amp", "off") || rs_default_dtype(r) == RS_F64)
        return rs_default_dtype(r);
    return rs_chose(r, "amp", "f16") ? RS_F16 : RS_BF16;
}

static bool scales_loss(rs_rank *r)
{
    return rs_chose(r, "amp", "f16") && rs_real(r, "loss-scale") > 0;
}

static void record_gradients(void *model)
{
    for (int i = rs_param_count(model) - 1; i >= 0; i--)
        record_grad(rs_param_at(model, i), rs_grad(rs_param_at(model, i)));
}

static rs_optim_wrapper *make_optimizer(rs_rank *r, rs_module *model, double scale_factor)
{
    static rs_optim *(*const kinds[])(rs_module *, double) = {rs_sgd, rs_adam, rs_adamw};
    rs_optim *optim = kinds[rs_choice(r, "optimizer")](model, rs_real(r, "lr"));
    rs_optim_set(optim, RS_WEIGHT_DECAY, rs_real(r, "weight-decay"));
    if (rs_chose(r, "optimizer", "sgd"))
        rs_optim_set(optim, RS_MOMENTUM, rs_real(r, "momentum"));

    rs_optim_wrapper *wrapper =
        rs_optim_wrapper_new(optim, rs_int(r, "accumulate"), rs_int(r, "steps"));
    rs_wrapper_clip_norm(wrapper, rs_real(r, "clip"));
    rs_wrapper_clip_value(wrapper, rs_real(r, "clip-value"));
    rs_wrapper_autocast(wrapper, compute_dtype(r));
    if (scales_loss(r))
        rs_wrapper_scale_loss(wrapper, rs_real(r, "loss-scale"), rs_int(r, "growth-interval"));
    rs_persist_wrapper(r, "optimizer", wrapper);
    if (scales_loss(r))
        rs_wrapper_scale_loss(wrapper, rs_wrapper_loss_scale(wrapper) * scale_factor,
                              rs_int(r, "growth-interval"));
    rs_wrapper_before_step(wrapper, record_gradients, model);
    return wrapper;
}

static void train(rs_rank *r, rs_module *model, int64_t parts)
{
    rs_optim_wrapper *wrapper = make_optimizer(r, model, (double)parts);
    rs_dict *optimizers = rs_dict_put_wrapper(rs_dict_new(r), "optimizer", wrapper);
    rs_module *ema = rs_real(r, "ema") > 0 ? rs_ema(model, rs_real(r, "ema"), 1) : NULL;
    if (ema)
        rs_persist_module(r, ema);

    while (rs_next_step(r)) {
        rs_dict *batch =
            rs_dict_put(rs_dict_new(r), "input", draw(r, "input", rs_sizes(r, "shape")));
        rs_dict *log = rs_train_step(
            model, rs_dict_put(batch, "target", draw(r, "target", target_shape(r))), optimizers);
        rs_record(r, "loss", rs_as_partial(rs_dict_get(log, "loss"), rs_world_group(r), RS_AVG));
        /* Whether an overflow ends as NaN or as infinity depends on the order of a sum. */
        bool skipped = rs_wrapper_outcome(wrapper) == RS_SKIPPED;
        if (skipped || isfinite(rs_wrapper_grad_norm(wrapper)))
            record_number(r, "grad_norm", skipped ? INFINITY : rs_wrapper_grad_norm(wrapper));
        if (scales_loss(r)) {
            record_number(r, "skipped", skipped);
            record_number(r, "loss_scale", rs_wrapper_loss_scale(wrapper) / (double)parts);
        }
        record_values(r, model);
        if (ema) {
            rs_ema_update(ema);
            rs_record_params(r, ema);
        }
    }
}

/* Whether f16 overflows depends on how many rows share a gradient. So under loss scaling the
 * reference takes each rank's rows on their own, with a scale that gives them the same gradient as
 * there. It also does where the ranks' models differ. */
static void single(rs_rank *r)
{
    int64_t parts = scales_loss(r) || rs_int(r, "unused-every") > 0 ? rs_int(r, "ranks") : 1;
    train(r, build(r, parts), parts);
}

static rs_module *shard(rs_rank *r, rs_module *model)
{
    bool hybrid = rs_chose(r, "sharding", "hybrid");
    rs_mesh *mesh = rs_mesh_new(rs_world_group(r), "replicate,shard",
                                (int[]){hybrid ? (int)rs_int(r, "replicas") : 1, -1});
    return rs_fsdp_with(model, rs_mesh_group(mesh, "shard"),
                        rs_chose(r, "sharding", "grad-op") ? RS_SHARD_GRAD_OP : RS_FULL_SHARD,
                        hybrid ? rs_mesh_group(mesh, "replicate") : NULL, compute_dtype(r),
                        rs_default_dtype(r));
}

static void parallel(rs_rank *r)
{
    rs_module *model = build(r, 1);
    if (rs_chose(r, "wrapper", "fsdp"))
        model = shard(r, model);
    else
        model = (rs_chose(r, "wrapper", "ddp") ? rs_ddp_with : rs_separate_ddp)(
            model, rs_world_group(r), rs_int(r, "bucket-bytes"), rs_switch(r, "find-unused"));
    train(r, model, 1);
}

static void check_options(rs_rank *r)
{
    bool fsdp = rs_chose(r, "wrapper", "fsdp");
    if (rs_sizes(r, "shape").ndim != 4 || rs_sizes(r, "kernel").ndim > 2)
        rs_fail(r, "--shape needs four sizes, NxCxHxW, and --kernel one or two");
    rs_shape target = target_shape(r);
    if (target.dims[2] < 1 || target.dims[3] < 1)
        rs_fail(r,
                "--shape is too small: the layers of --channels and their --kernel leave %lld x "
                "%lld of it",
                (long long)target.dims[2], (long long)target.dims[3]);
    if (rs_real(r, "momentum") > 0 && !rs_chose(r, "optimizer", "sgd"))
        rs_fail(r, "--momentum is for --optimizer sgd");
    if (!rs_chose(r, "amp", "off") && rs_default_dtype(r) != RS_F32)
        rs_fail(r, "--amp keeps the parameters in f32, so it needs --dtype f32");
    if (!fsdp && !rs_chose(r, "sharding", "full"))
        rs_fail(r, "--sharding is for --wrapper fsdp");
    if (fsdp && (rs_switch(r, "find-unused") || rs_int(r, "bucket-bytes")))
        rs_fail(r, "--find-unused and --bucket-bytes are not for --wrapper fsdp");
    if (rs_int(r, "unused-every") > 0 && !fsdp &&
        !(rs_chose(r, "wrapper", "ddp") && rs_switch(r, "find-unused")))
        rs_fail(r, "--unused-every needs --wrapper ddp with --find-unused, or --wrapper fsdp");
    if (rs_chose(r, "sharding", "hybrid"))
        require_multiple(r, "ranks", "--replicas", rs_int(r, "replicas"));
    if (rs_real(r, "ema") >= 1)
        rs_fail(r, "--ema is the weight of the new value, so it must be below 1");
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    check_options(r);
    /* Loss scaling has no f64 form, so verify judges it against the noise of f16. */
    if (!rs_chose(r, "amp", "off"))
        rs_low_precision(s, scales_loss(r) ? "loss scaling" : NULL, compute_dtype(r));
    if (scales_loss(r))
        rs_allow_nonfinite(s, "grad_norm");
    rs_shape shape = rs_sizes(r, "shape"), target = target_shape(r);
    double ranks = (double)rs_int(r, "ranks"), rows = (double)shape.dims[0];
    /* Two for each rank, its term and its hop; two for each layer; one for each accumulation. */
    double roundings =
        2 * ranks + 2 * rs_sizes(r, "channels").ndim + (double)rs_int(r, "accumulate");
    double bound = rounding_bound(compute_dtype(r), roundings,
                                  ranks * rows * (double)shape.dims[2] * (double)shape.dims[3]);
    /* The size of one rank's gradient of a bias, which the ranks' average may cancel. */
    double gradient = 2 * typical_size(r, "target", 1) /
                      sqrt(rows * (double)target.dims[2] * (double)target.dims[3]);
    compare_training(s, bound, gradient);
}

RS_SCENARIO(data_parallel, s, "DDP and FSDP against one rank on the joined batch")
{
    rs_defaults(s, "steps=20");
    rs_param_choice(s, "wrapper", "ddp|separate|fsdp",
                    "DDP on the model, DDP on each layer, or FSDP");
    rs_param_shape(s, "shape", "4x3x16x16", "each rank's batch, NxCxHxW");
    rs_param_shape(s, "channels", "8x2", "output channels of each layer");
    rs_param_shape(s, "kernel", "3x3", "kernel size, HxW or one for both");
    rs_param_switch(s, "relu", false, "put a ReLU between the layers");
    rs_param_choice(s, "optimizer", "sgd|adam|adamw", "the optimizer");
    rs_param_real(s, "lr", 0.01, "learning rate");
    rs_param_real(s, "momentum", 0, "SGD's momentum");
    rs_param_real(s, "weight-decay", 0, "weight decay");
    rs_param_int(s, "accumulate", 1, "steps for each update");
    rs_param_real(s, "clip", 0, "if above 0, the most that the gradients' norm may be");
    rs_param_real(s, "clip-value", 0, "if above 0, the most that a gradient's element may be");
    rs_param_real(s, "ema", 0, "if above 0, keep an average with this weight on the new value");
    rs_param_choice(s, "amp", "off|f16/float16/fp16/half|bf16/bfloat16",
                    "compute, and under FSDP gather, in this type");
    rs_param_real(s, "loss-scale", 65536, "the first loss scale under --amp f16; 0 for none");
    rs_param_int(s, "growth-interval", 2000,
                 "good updates before the loss scale doubles; 0 pins it");
    rs_param_int(s, "bucket-bytes", 0, "DDP's bucket size; 0 for PyTorch's");
    rs_param_switch(s, "find-unused", false, "let DDP handle parameters without a gradient");
    rs_param_int(s, "unused-every", 0,
                 "if above 0, add a bias that only rank 0 uses every Nth step");
    rs_param_choice(s, "sharding", "full/full-shard|grad-op/shard-grad-op|hybrid/hybrid-shard",
                    "FSDP's strategy");
    rs_param_int(s, "replicas", 2, "copies of each shard under hybrid sharding");
    rs_limits(s, "shape=1..1e9 channels=1..1e9 kernel=1..1048576 accumulate=1.. replicas=1..16384 "
                 "loss-scale=0..1e30");
    rs_fuzz_ranges(s, "steps=1..6 shape=1..3x1..3x3..6x3..6 channels=1..3|1..4x1..2 "
                      "kernel=1..2x1..2 lr=0.01|0.1 momentum=0|0|0.9 "
                      "weight-decay=0|0.1 accumulate=1..3 clip=0|0.05 clip-value=0|0|0.05 "
                      "ema=0|0.1 bucket-bytes=0|0|1..100 "
                      "replicas=1..4 growth-interval=0..2 loss-scale=0|1024|65536");
    rs_checkpoints(s, "channels");

    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_prepare(s, prepare);
}
