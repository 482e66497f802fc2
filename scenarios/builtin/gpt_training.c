#include "gpt_training.h"

#include <stdio.h>

#include "bounds.h"
#include "option_checks.h"
#include "recording.h"

void declare_gpt_training(rs_scenario *s)
{
    rs_param_int(s, "tp", 1, "tensor-parallel size; dp is what remains of the ranks");
    rs_param_int(s, "pp", 1, "pipeline stages");
    rs_param_int(s, "layers", 4, "transformer layers");
    rs_param_int(s, "hidden", 64, "hidden size");
    rs_param_int(s, "heads", 8, "attention heads");
    rs_param_int(s, "vocab", 256, "vocabulary size");
    rs_param_int(s, "seq", 32, "sequence length");
    rs_param_real(s, "lr", 1e-3, "AdamW's learning rate");
    rs_param_real(s, "weight-decay", 0, "weight decay, but not of 1-D parameters");
    rs_param_real(s, "clip", 0, "if above 0, the most that the gradients' norm may be");
    rs_param_switch(s, "distributed-optimizer", false, "shard the optimizer's state over dp");
    rs_param_switch(s, "overlap-grad-reduce", false, "reduce buckets while backward runs");
    rs_param_switch(s, "overlap-param-gather", false, "gather parameters while forward runs");
    rs_param_switch(s, "reuse-fp32-param", false,
                    "keep a master as its bf16 value and 16 more bits");
    rs_param_switch(s, "deterministic", false,
                    "under reuse, round ties to even as the plain optimizer does");
    rs_param_switch(s, "preset-moments", false, "start Adam's moments uniform in [0, 1)");
    rs_param_int(s, "bucket-size", 0,
                 "elements in a bucket under --overlap-grad-reduce; 0 for Megatron's");
    rs_limits(s, "tp=1..16384 pp=1..16384 layers=1..4096 hidden=1..1e6 heads=1..1e6 vocab=1..1e9 "
                 "seq=1..1e6");
    rs_fuzz_ranges(s, "tp=1..4 pp=1..4 layers=1..6 hidden=4..24 heads=1..4 vocab=2..24 seq=1..8 "
                      "lr=0.001|0.01 weight-decay=0|0.1 "
                      "clip=0|0.1 bucket-size=0|1..2000");
}

int64_t dp_size(rs_rank *r)
{
    return rs_int(r, "ranks") / (rs_int(r, "tp") * rs_int(r, "pp"));
}

void check_gpt_training(rs_scenario *s, rs_rank *r)
{
    require_multiple(r, "ranks", "--tp times --pp", rs_int(r, "tp") * rs_int(r, "pp"));
    require_multiple(r, "heads", "--tp", rs_int(r, "tp"));
    require_multiple(r, "vocab", "--tp", rs_int(r, "tp"));
    require_multiple(r, "hidden", "--heads", rs_int(r, "heads"));
    if (rs_switch(r, "overlap-param-gather") && !rs_switch(r, "distributed-optimizer"))
        rs_fail(r, "--overlap-param-gather needs --distributed-optimizer");
    if (rs_switch(r, "deterministic") && !rs_switch(r, "reuse-fp32-param"))
        rs_fail(r, "--deterministic needs --reuse-fp32-param");
    if (rs_switch(r, "reuse-fp32-param") && rs_default_dtype(r) != RS_BF16)
        rs_fail(r, "--reuse-fp32-param needs --dtype bf16");
    if (rs_switch(r, "reuse-fp32-param"))
        rs_low_precision(s, "--reuse-fp32-param", RS_BF16);
}

static void configure_adamw(rs_rank *r, rs_optim *optim, double weight_decay)
{
    rs_optim_set(optim, RS_WEIGHT_DECAY, weight_decay);
    for (int i = 0; rs_switch(r, "preset-moments") && i < rs_param_count(rs_optim_params(optim));
         i++) {
        for (int which = 0; which < 2; which++) {
            char name[128];
            snprintf(name, sizeof name, "%s.%s", rs_name_of(rs_param_at(rs_optim_params(optim), i)),
                     which ? "exp_avg_sq" : "exp_avg");
            rs_init_uniform(rs_optim_state(optim, i, which), name, 0, 1);
        }
    }
}

rs_optim *grid_optimizer(rs_rank *r, rs_module *const *chunks, int count, rs_mesh *grid)
{
    static const struct {
        const char *option;
        unsigned flag;
    } switches[] = {
        {"distributed-optimizer", RS_GRID_DISTRIBUTED},
        {"overlap-grad-reduce", RS_GRID_OVERLAP_GRAD_REDUCE},
        {"overlap-param-gather", RS_GRID_OVERLAP_PARAM_GATHER},
        {"reuse-fp32-param", RS_GRID_REUSE_FP32_PARAM},
        {"deterministic", RS_GRID_DETERMINISTIC},
    };
    unsigned flags = 0;
    for (size_t i = 0; i < sizeof switches / sizeof *switches; i++)
        flags |= rs_switch(r, switches[i].option) ? switches[i].flag : 0;
    rs_optim *optim =
        rs_grid_adamw(chunks, count, grid, rs_real(r, "lr"), flags, rs_int(r, "bucket-size"));
    rs_grid_set_clip(optim, rs_real(r, "clip"));
    configure_adamw(r, optim, rs_real(r, "weight-decay"));
    for (int c = 0; c < count; c++)
        rs_persist_module(r, chunks[c]);
    rs_persist_optim(r, optim);
    return optim;
}

plain_optimizer plain_optimizer_new(rs_rank *r, rs_module *model)
{
    plain_optimizer plain = {.model = model, .masters = rs_module_new(r, "", NULL, NULL, 0)};
    rs_module *groups[] = {rs_module_new(r, "", NULL, NULL, 0),
                           rs_module_new(r, "", NULL, NULL, 0)};
    rs_dtype wide = rs_dtype_wide(rs_default_dtype(r));
    for (int i = 0; i < rs_param_count(model); i++) {
        rs_tensor *param = rs_param_at(model, i), *grad = rs_full(r, wide, rs_shape_of(param), 0);
        rs_tensor *master =
            rs_add_param(plain.masters, rs_name_of(param), rs_cast(rs_detach(param), wide));
        rs_set_grad(param, grad);
        rs_set_grad(master, grad);
        rs_share_param(groups[rs_ndim(param) > 1], master);
    }
    rs_persist_module(r, model);
    for (int decays = 0; decays < 2; decays++) {
        plain.optims[decays] = rs_adamw(groups[decays], rs_real(r, "lr"));
        configure_adamw(r, plain.optims[decays], decays ? rs_real(r, "weight-decay") : 0);
        rs_persist_optim(r, plain.optims[decays]);
    }
    return plain;
}

void plain_zero_grad(const plain_optimizer *plain)
{
    for (int i = 0; i < rs_param_count(plain->model); i++)
        rs_fill_(rs_grad(rs_param_at(plain->model, i)), 0);
}

void plain_step(rs_rank *r, const plain_optimizer *plain)
{
    record_number(r, "grad_norm", rs_clip_grad_norm(plain->masters, rs_real(r, "clip")));
    rs_optim_step(plain->optims[1]);
    rs_optim_step(plain->optims[0]);
    for (int i = 0; i < rs_param_count(plain->model); i++)
        rs_copy_(rs_param_at(plain->model, i), rs_param_at(plain->masters, i));
}

void compare_weights(rs_scenario *s, rs_rank *r, const char *variant)
{
    double tie = rs_switch(r, "reuse-fp32-param") ? rs_dtype_epsilon(RS_BF16) : 0;
    compare_each_step(s, variant, "*.@(weight|bias)", tie, 0);
}
