/* A scenario with its own optimizer, router and training state, which go wrong on request. */
#include <math.h>
#include <ranksim.h>

static bool has_fault(rs_rank *r, const char *fault)
{
    return rs_group_size(rs_world_group(r)) > 1 && rs_chose(r, "fault", fault);
}

/* Like Muon's, the update is normalised over the whole parameter, so shards communicate. */
static void normalised_momentum(rs_optim *optim, int index, rs_tensor *param, rs_tensor *grad,
                                void *group)
{
    rs_tensor *momentum = rs_optim_state(optim, index, 0);
    rs_add_(rs_mul_scalar_(momentum, 0.9), grad, 1);
    rs_tensor *squares = rs_dot(momentum, momentum);
    if (!has_fault(rs_rank_of(param), "local-norm"))
        rs_all_reduce(squares, group, RS_SUM);
    rs_add_(param, momentum, -rs_optim_get(optim, RS_LR) / sqrt(rs_item(squares)));
}

/* Under "tipped-tie" all scores tie on one rank, and on several ranks each is one rounding higher
 * than the one before. */
static rs_tensor *as_router_sees(rs_rank *r, rs_tensor *scores)
{
    if (!rs_chose(r, "fault", "tipped-tie"))
        return has_fault(r, "worst-choice") ? rs_mul_scalar(scores, -1) : scores;
    rs_dtype dtype = rs_dtype_of(scores);
    rs_tensor *tips = rs_mul_scalar(rs_cast(rs_arange(r, 0, 6), dtype),
                                    has_fault(r, "tipped-tie") * rs_dtype_epsilon(dtype));
    return rs_add(rs_add_scalar(rs_mul_scalar(scores, 0), 1), tips);
}

static void train(rs_rank *r, bool sharded)
{
    enum { ROWS = 12 };
    rs_group *world = rs_world_group(r);
    rs_module *model = rs_nn_linear(r, "fc", 5, 6);
    model = sharded ? rs_fsdp(model, world, RS_FULL_SHARD) : model;
    rs_optim *optim = rs_optim_new(model, 0.1, 1, normalised_momentum, world);
    rs_tensor *seen = rs_full(r, RS_I64, RS_SCALAR, 0), *own = rs_zigzag_positions(world, ROWS);
    rs_persist_optim(r, optim);
    rs_persist(r, "rows_seen", seen);

    while (rs_next_step(r)) {
        rs_tensor *x = rs_empty(r, rs_default_dtype(r), RS_SHAPE(rs_numel(own), 5));
        x = rs_init_normal(rs_as_indices(x, 0, own, ROWS), "x", 0, 1);
        rs_tensor *scores = rs_as_indices(rs_forward(model, x), 0, own, ROWS);
        rs_tensor *best = rs_route(r, "router", as_router_sees(r, scores), 2);
        rs_tensor *loss = rs_mean(rs_sin(rs_gather(scores, 1, best)));
        rs_record(r, "scores", scores);
        rs_record(r, "loss", rs_as_partial(loss, world, RS_AVG));
        rs_backward(loss);
        rs_optim_step(optim);
        rs_zero_grad(optim);
        rs_add_(
            seen,
            rs_full(r, RS_I64, RS_SCALAR, has_fault(r, "drifting-state") ? rs_rank_index(r) : ROWS),
            1);
    }
}

static void single(rs_rank *r)
{
    train(r, false);
}

static void parallel(rs_rank *r)
{
    train(r, true);
}

RS_SCENARIO(own_parts, s, "An optimizer, a router and state of one's own")
{
    rs_defaults(s, "ranks=3 steps=4");
    rs_param_choice(s, "fault", "none|local-norm|worst-choice|tipped-tie|drifting-state",
                    "what goes wrong");
    rs_checkpoints(s, "");
    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_compare_by(s, "parallel", "single", "*", RS_FROM_SAME_WEIGHTS, 1e-5, 0);
}
