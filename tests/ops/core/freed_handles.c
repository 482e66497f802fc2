/* Every public function that takes a handle refuses a freed one. */
#include "handle.h"
#include "in_ranks.h"
#include "text.h"

SUITE(freed_handles);

typedef struct {
    rs_tensor *x;
    rs_module *module;
    rs_optim *optim;
    rs_optim_wrapper *wrapper;
    rs_dict *dict;
    rs_sharded *sharded;
    rs_fp8 *fp8;
} handles;

static handles one_of_each(rs_rank *r, rs_mesh *mesh)
{
    handles made = {.x = rs_requires_grad(normal(r, "x", RS_SHAPE(2, 2))),
                    .module = rs_nn_linear(r, "fc", 2, 2),
                    .dict = rs_dict_new(r),
                    .fp8 = rs_fp8_new(r, RS_FP8_E4M3, RS_FP8_CURRENT, NULL)};
    made.optim = rs_sgd(made.module, 0.1);
    made.wrapper = rs_optim_wrapper_new(made.optim, 1, 0);
    made.sharded = rs_distribute(made.x, mesh, "R,R,R");
    return made;
}

static void expect_freed(rs_rank *r, const char *call, const char *noun)
{
    rsi_phrase error = rsi_format("%s", rs_rank_error(r));
    bool named = strstr(error.text, rsi_format(": the %s ", noun).text);
    if (rs_rank_status(r) == RS_ERR_INVALID)
        rs_expect_error(r, "");
    rs_check(r, named && strstr(error.text, "was freed"), "%s gave \"%s\"", call, error.text);
}

#define FREED(call) ((void)(call), expect_freed(r, #call, noun))

static void no_backward(rs_node *node, rs_tensor *dy)
{
}

static rs_tensor *give_state(rs_module *self, rs_tensor *x)
{
    return *(rs_tensor **)rs_module_state(self);
}

static rs_tensor *give_arg(rs_module *chunk, rs_tensor *x, int64_t micro_batch, void *arg)
{
    return arg;
}

static rs_dict *give_data(rs_module *self, rs_dict *data, rs_model_mode mode)
{
    return data;
}

static void try_tensor_alone(rs_rank *r, rs_tensor *x)
{
    const char *noun = "tensor";
    rs_tensor *(*const unary[])(rs_tensor *) = {
        rs_keep, rs_requires_grad, rs_detach, rs_grad, rs_abs, rs_sqrt,       rs_exp,
        rs_log,  rs_tanh,          rs_relu,   rs_gelu, rs_sum, rs_clone,      rs_mean,
        rs_amax, rs_sigmoid,       rs_silu,   rs_sin,  rs_cos, rs_retain_grad};
    for (int i = 0; i < COUNT(unary); i++)
        FREED(unary[i](x));
    void (*const commands[])(rs_tensor *) = {rs_release, rs_backward, rs_clear_grad,
                                             rs_grid_mark_partial};
    for (int i = 0; i < COUNT(commands); i++)
        FREED(commands[i](x));
    rs_tensor *(*const by_dim[])(rs_tensor *, int) = {rs_sum_dim, rs_mean_dim,  rs_amax_dim,
                                                      rs_softmax, rs_logsumexp, rs_argmax};
    for (int i = 0; i < COUNT(by_dim); i++)
        FREED(by_dim[i](x, 0));
    rs_tensor *(*const by_value[])(rs_tensor *, double) = {rs_add_scalar, rs_mul_scalar,
                                                           rs_mul_scalar_, rs_fill_, rs_pow};
    for (int i = 0; i < COUNT(by_value); i++)
        FREED(by_value[i](x, 1));

    FREED(rs_rank_of(x)), FREED(rs_dtype_of(x)), FREED(rs_shape_of(x)), FREED(rs_ndim(x));
    FREED(rs_dim(x, 0)), FREED(rs_numel(x)), FREED(rs_item(x)), FREED(rs_at(x, 0));
    FREED(rs_data(x)), FREED(rs_mutable_data(x)), FREED(rs_has_grad(x)), FREED(rs_name_of(x));
    FREED(rs_global_dim(x, 0)), FREED(rs_global_first(x, 0)), FREED(rs_as_slice(x, 0, 0, 2));
    FREED(rs_init_normal(x, "x", 0, 1)), FREED(rs_init_uniform(x, "x", 0, 1));
    FREED(rs_init_constant(x, "x", 0)), FREED(rs_init_integers(x, "x", 2));
    FREED(rs_cast(x, RS_F16)), FREED(rs_clamp_(x, 0, 1)), FREED(rs_slice(x, 0, 0, 1));
    FREED(rs_reshape(x, RS_SHAPE(4))), FREED(rs_expand(x, RS_SHAPE(2, 2)));
    FREED(rs_transpose(x, 0, 1)), FREED(rs_dropout(x, 0.5, "mask"));
    FREED(rs_causal_attention(x, 1, 0, NULL)), FREED(rs_on_grad(x, NULL, NULL));
    FREED(rs_sort(x, 0, false, NULL)), FREED(rs_topk(x, 1, 0, NULL)), FREED(rs_one_hot(x, 2));
    FREED(rs_to_text(x)), FREED(rs_flat_first(x, NULL)),
        FREED(rs_gradcheck(NULL, &x, 1, NULL, NULL));
    FREED(rs_save_state(x, "", 1)), FREED(rs_record(r, "x", x));
    FREED(rs_route(r, "x", x, 1)), FREED(rs_persist(r, "x", x));
    FREED(rs_add_grad(NULL, 0, x)), FREED(rs_add_grad_async(NULL, 0, x, NULL));
    rs_scope_begin(r);
    FREED(rs_scope_end(r, x));
}

static void try_tensor_in_group(rs_rank *r, rs_tensor *x, rs_mesh *mesh)
{
    const char *noun = "tensor";
    rs_group *g = rs_world_group(r);
    rs_tensor *(*const by_dim[])(rs_tensor *, rs_group *,
                                 int) = {rs_as_shard, rs_split_across, rs_gather_across,
                                         rs_sum_scatter_across, rs_gather_sum_across};
    for (int i = 0; i < COUNT(by_dim); i++)
        FREED(by_dim[i](x, g, 0));
    const int64_t rows[] = {2};
    FREED(rs_split_across_v(x, g, 0, rows)), FREED(rs_sum_scatter_across_v(x, g, 0, rows));
    FREED(rs_gather_across_v(x, g, 0, rows)), FREED(rs_gather_sum_across_v(x, g, 0, rows));
    FREED(rs_all_to_all_across(x, g, 0, 1)), FREED(rs_all_to_all_across_v(x, g, rows, rows));
    FREED(rs_grid_mark_replicas(x, g));
    FREED(rs_copy_across(x, g)), FREED(rs_sum_across(x, g)), FREED(rs_as_partial(x, g, RS_SUM));
    FREED(rs_all_reduce(x, g, RS_SUM)), FREED(rs_all_reduce_async(x, g, RS_SUM));
    FREED(rs_send(x, g, 0)), FREED(rs_send_async(x, g, 0)), FREED(rs_broadcast(x, g, 0));
    FREED(rs_recv(x, g, 0)), FREED(rs_recv_async(x, g, 0)), FREED(rs_grid_mark_tied(x, g));
    FREED(rs_from_local(x, mesh, "R,R,R", RS_SHAPE(2, 2))), FREED(rs_distribute(x, mesh, "R,R,R"));
}

/* One of the operands is freed. */
static void try_pair(rs_rank *r, rs_tensor *a, rs_tensor *b)
{
    const char *noun = "tensor";
    rs_group *g = rs_world_group(r);
    rs_tensor *(*const binary[])(rs_tensor *, rs_tensor *) = {
        rs_add,    rs_sub,       rs_mul,           rs_div,     rs_copy_, rs_dot, rs_mse_loss,
        rs_matmul, rs_embedding, rs_cross_entropy, rs_maximum, rs_eq,    rs_lt,  rs_le};
    for (int i = 0; i < COUNT(binary); i++)
        FREED(binary[i](a, b));
    FREED(rs_add_(a, b, 1)), FREED(rs_cat(RS_TENSORS(a, b), 0)), FREED(rs_as_flat_piece(a, b, 0));
    FREED(rs_gather(a, 0, b)), FREED(rs_index_select(a, 0, b)), FREED(rs_as_indices(a, 0, b, 2));
    FREED(rs_rms_norm(a, b, 0)), FREED(rs_rotary(a, b, 1)), FREED(rs_mix_experts(NULL, a, b, b, g));
    FREED(rs_backward_with(a, b)), FREED(rs_set_grad(a, b));
    FREED(rs_track(a, "op", RS_TENSORS(b), no_backward));
    FREED(rs_save_for_backward(a, RS_TENSORS(b)));
    FREED(rs_all_gather(a, b, g)), FREED(rs_all_gather_async(a, b, g));
    FREED(rs_reduce_scatter(a, b, g, RS_SUM)), FREED(rs_reduce_scatter_async(a, b, g, RS_SUM));
    FREED(rs_vocab_parallel_embedding(a, b, g)), FREED(rs_vocab_parallel_cross_entropy(a, b, g));
}

static void try_triple(rs_rank *r, rs_tensor *x, rs_tensor *weight, rs_tensor *bias)
{
    const char *noun = "tensor";
    rs_group *g = rs_world_group(r);
    FREED(rs_linear(x, weight, bias)), FREED(rs_layer_norm(x, weight, bias));
    FREED(rs_conv(x, weight, bias, RS_SHAPE(1), RS_SHAPE(0), RS_SHAPE(1)));
    FREED(rs_where(x, weight, bias)), FREED(rs_attention(x, weight, bias, true, NULL));
    FREED(rs_ring_attention(x, weight, bias, g)), FREED(rs_ulysses_attention(x, weight, bias, g));
    FREED(rs_index_add(x, 0, weight, bias));
    FREED(rs_fp8_linear(x, weight, bias, NULL));
    FREED(rs_all_gather_matmul(x, weight, bias, g, 0, NULL));
    FREED(rs_matmul_reduce_scatter(x, weight, bias, g, 0, NULL));
    FREED(rs_matmul_all_reduce(x, weight, bias, g, 0, NULL));
}

static void try_tensor(rs_rank *r, rs_tensor *x, handles live, rs_mesh *mesh)
{
    const char *noun = "tensor";
    try_tensor_alone(r, x);
    try_tensor_in_group(r, x, mesh);
    try_pair(r, x, live.x);
    try_pair(r, live.x, x);
    rs_autocast_begin(r, RS_BF16);
    try_triple(r, x, live.x, live.x);
    try_triple(r, live.x, x, live.x);
    try_triple(r, live.x, live.x, x);
    rs_autocast_end(r);
    FREED(rs_forward(live.module, x)), FREED(rs_add_param(live.module, "w", x));
    FREED(rs_share_param(live.module, x)), FREED(rs_dict_put(live.dict, "x", x));
    FREED(rs_update_params(live.wrapper, x)), FREED(rs_recompute(live.module, x));
    FREED(rs_optim_set_master(live.optim, 0, x));
    FREED(rs_forward(rs_module_new(r, "", give_state, &x, sizeof(rs_tensor *)), live.x));
    FREED(rs_pipeline_step(&live.module, 1, rs_world_group(r), 1, RS_SCALAR, give_arg, x));
}

static void try_module(rs_rank *r, rs_module *m, handles live, rs_mesh *mesh)
{
    const char *noun = "module";
    rs_group *g = rs_world_group(r);
    FREED(rs_forward(m, live.x)), FREED(rs_keep_module(m)), FREED(rs_module_state(m));
    FREED(rs_param_count(m)), FREED(rs_param_at(m, 0)), FREED(rs_param_named(m, "fc.bias"));
    FREED(rs_child_count(m)), FREED(rs_child_at(m, 0)), FREED(rs_freeze(m));
    FREED(rs_set_training(m, true)), FREED(rs_is_training(m)), FREED(rs_record_params(r, m));
    FREED(rs_add_param(m, "w", live.x)), FREED(rs_share_param(m, rs_param_at(live.module, 0)));
    FREED(rs_add_child(m, live.module)), FREED(rs_add_child(live.module, m));
    FREED(rs_sequential(r, RS_MODULES(live.module, m)));
    FREED(rs_recompute(m, live.x)), FREED(rs_optim_new(m, 1, 0, NULL, NULL));
    FREED(rs_mix_experts(m, live.x, live.x, live.x, g)), FREED(rs_persist_module(r, m));
    FREED(rs_sgd(m, 1)), FREED(rs_adam(m, 1)), FREED(rs_adamw(m, 1));
    FREED(rs_grad_norm(m)), FREED(rs_clip_grad_norm(m, 1));
    FREED(rs_ema(m, 0.5, 1)), FREED(rs_ema_update(m));
    FREED(rs_wrapper_begin(live.wrapper, m)), FREED(rs_wrapper_end(live.wrapper, m));
    FREED(rs_model_set_step(m, RS_VAL_STEP, NULL)), FREED(rs_train_step(m, live.dict, live.dict));
    FREED(rs_val_step(m, live.dict)), FREED(rs_test_step(m, live.dict));
    FREED(rs_ddp(m, g)), FREED(rs_ddp_with(m, g, 0, true)), FREED(rs_separate_ddp(m, g, 0, true));
    FREED(rs_is_wrapped(m)), FREED(rs_set_grad_sync(m, true)), FREED(rs_fsdp_unit(m));
    FREED(rs_fsdp(m, g, RS_FULL_SHARD));
    FREED(rs_fsdp_with(m, g, RS_FULL_SHARD, NULL, RS_F32, RS_F32));
    FREED(rs_grid_adamw(RS_MODULES(live.module, m), mesh, 1, 0, 0));
    FREED(rs_pipeline_step(&m, 1, g, 1, RS_SCALAR, give_arg, live.x));
}

static void try_optim(rs_rank *r, rs_optim *optim)
{
    const char *noun = "optimizer";
    FREED(rs_optim_step(optim)), FREED(rs_zero_grad(optim)), FREED(rs_keep_optim(optim));
    FREED(rs_optim_set(optim, RS_LR, 1)), FREED(rs_optim_params(optim));
    FREED(rs_optim_state(optim, 0, 0)), FREED(rs_optim_wrapper_new(optim, 1, 0));
    FREED(rs_optim_get(optim, RS_LR)), FREED(rs_optim_steps(optim, 0)),
        FREED(rs_optim_master(optim, 0));
    FREED(rs_optim_set_steps(optim, 0, 1)), FREED(rs_optim_set_master(optim, 0, NULL));
    FREED(rs_persist_optim(r, optim));
    FREED(rs_grid_set_clip(optim, 1)), FREED(rs_grid_grad_norm(optim)), FREED(rs_grid_sync(optim));
}

static void try_wrapper(rs_rank *r, rs_optim_wrapper *w, handles live)
{
    const char *noun = "optimizer wrapper";
    FREED(rs_wrapper_clip_norm(w, 1)), FREED(rs_wrapper_clip_value(w, 1));
    FREED(rs_wrapper_autocast(w, RS_F16)), FREED(rs_wrapper_scale_loss(w, 2, 0));
    FREED(rs_wrapper_before_step(w, NULL, NULL)), FREED(rs_update_params(w, live.x));
    FREED(rs_wrapper_begin(w, live.module)), FREED(rs_wrapper_end(w, live.module));
    FREED(rs_wrapper_outcome(w)), FREED(rs_wrapper_grad_norm(w)), FREED(rs_wrapper_loss_scale(w));
    FREED(rs_dict_put_wrapper(live.dict, "w", w)), FREED(rs_persist_wrapper(r, "w", w));
}

static void try_dict(rs_rank *r, rs_dict *dict, handles live)
{
    const char *noun = "dict";
    rs_module *model = rs_model_new(r, give_data, NULL, NULL, 0);
    rs_dict *optimizers = rs_dict_put_wrapper(rs_dict_new(r), "w", live.wrapper);
    FREED(rs_dict_put(dict, "x", live.x)), FREED(rs_dict_put_wrapper(dict, "w", live.wrapper));
    FREED(rs_dict_get(dict, "x")), FREED(rs_dict_get_wrapper(dict, "w"));
    FREED(rs_dict_name_at(dict, 0)), FREED(rs_parse_losses(dict));
    FREED(rs_train_step(model, dict, optimizers)), FREED(rs_train_step(model, live.dict, dict));
    FREED(rs_val_step(model, dict)), FREED(rs_test_step(model, dict));
}

static void try_sharded(rs_rank *r, rs_sharded *x)
{
    const char *noun = "sharded tensor";
    FREED(rs_to_local(x)), FREED(rs_full_tensor(x)), FREED(rs_layout_of(x));
    FREED(rs_global_shape(x)), FREED(rs_redistribute(x, "R,R,R"));
    FREED(rs_view(x, RS_SHAPE(4), RS_VIEW_DTENSOR));
}

static void try_fp8(rs_rank *r, rs_fp8 *fp8)
{
    const char *noun = "FP8 recipe";
    rs_group *g = rs_world_group(r);
    rs_tensor *x = rs_full(r, RS_F32, RS_SHAPE(2, 2), 1);
    FREED(rs_fp8_set_delay(fp8, 0, 1, 1)), FREED(rs_fp8_scale(fp8, RS_FP8_INPUT));
    FREED(rs_fp8_linear(x, x, NULL, fp8)), FREED(rs_all_gather_matmul(x, x, NULL, g, 0, fp8));
    FREED(rs_matmul_reduce_scatter(x, x, NULL, g, 0, fp8));
    FREED(rs_matmul_all_reduce(x, x, NULL, g, 0, fp8));
    FREED(rs_nn_column_linear_with(r, "fc", 2, 2, g, 0, fp8));
    FREED(rs_nn_row_linear_with(r, "fc", 2, 2, g, 0, fp8));
}

/* First while other objects have their memory, and in the end when it reads as zeros. */
RANK_TEST(freed_handles, every_function_refuses_them_however_old, 1)
{
    rs_mesh *mesh = rs_mesh_megatron(rs_world_group(r), 1, 1);
    rs_scope_begin(r);
    handles freed = one_of_each(r, mesh);
    rs_scope_end(r, NULL);
    for (int age = 0; age < 200; age++) {
        rs_scope_begin(r);
        handles live = one_of_each(r, mesh);
        try_tensor(r, freed.x, live, mesh);
        try_module(r, freed.module, live, mesh);
        try_optim(r, freed.optim);
        try_wrapper(r, freed.wrapper, live);
        try_dict(r, freed.dict, live);
        try_sharded(r, freed.sharded);
        try_fp8(r, freed.fp8);
        rs_scope_end(r, NULL);
    }
    CHECK(rsi_freed_handle_step(freed.x) < 0 && rsi_freed_handle_step(freed.module) < 0);
}

RANK_TEST(freed_handles, the_error_names_the_call_and_the_handle, 1)
{
    rs_dict *dict = rs_dict_new(r);
    rs_scope_begin(r);
    rs_module *fc = rs_nn_linear(r, "fc", 2, 2), *net = rs_sequential(r, &fc, 1);
    rs_optim *optim = rs_adam(net, 0.1);
    rs_tensor *bias = rs_param_at(fc, 1), *x = normal(r, "x", RS_SHAPE(2));
    REFUSED(rs_release(bias), "the parameter fc.bias is its module's to free");
    rs_dict_put(dict, "x", x);
    rs_release(x);
    REFUSED(rs_release(x), "release: the tensor was freed");
    rs_scope_end(r, NULL);
    REFUSED(rs_tanh(bias), "tanh: the tensor fc.bias was freed");
    REFUSED(rs_freeze(fc), "freeze: the module \"fc\" was freed");
    REFUSED(rs_freeze(net), "the module that holds fc.weight was freed");
    REFUSED(rs_optim_step(optim), "optim_step: the optimizer of fc.weight was freed");
    REFUSED(rs_dict_get(dict, "x"), "dict_get: the tensor was freed");
}
