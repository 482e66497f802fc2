#include "worlds.h"

#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"

static const double WAIT_SECONDS = 0.1;

static void rank_body(rs_rank *rank, void *arg)
{
    rsi_run_rank *self = &((rsi_variant_world *)arg)->ranks[rs_rank_index(rank)];
    self->rank = rank;
    self->config->body(self);
    self->returned = !rs_rank_status(rank);
}

static void configure(rs_world *world, const rsi_worlds *worlds, int variant)
{
    const rsi_run_settings *settings = &worlds->config->settings;
    rsi_role role = worlds->config->plan.variants[variant].role;
    rsi_world_set_pool(world, worlds->pool);
    rs_world_set_reduction(world, settings->order, settings->rounding);
    if (settings->jobs)
        rs_world_set_jobs(world, settings->jobs);
    if (role == RSI_SHUFFLED)
        rs_world_set_shuffle(world, (uint64_t)settings->shuffle_seed + (uint64_t)variant);
    else if (settings->shuffled)
        rs_world_set_shuffle(world, (uint64_t)settings->shuffle_seed);
    if (settings->trace_limit && role == RSI_PLAIN)
        rsi_world_set_trace(world, settings->trace_limit);
    if (worlds->config->stack_bytes)
        rsi_world_set_stack(world, worlds->config->stack_bytes);
}

static bool start_variant(rsi_worlds *worlds, int variant, rsi_problem *problem)
{
    int size = worlds->config->plan.variants[variant].ranks;
    rsi_variant_world *w = &worlds->of[worlds->count++];
    w->world = rs_world_new(size);
    w->ranks = calloc((size_t)size, sizeof *w->ranks);
    if (!w->world || !w->ranks)
        return rsi_out_of_memory(problem);
    w->size = size;
    for (int i = 0; i < size; i++) {
        rsi_rank_log *log = &worlds->logs[worlds->log_count++];
        rsi_log_begin(log, variant, i);
        w->ranks[i] = (rsi_run_rank){.config = worlds->config, .variant = variant, .log = log};
    }
    configure(w->world, worlds, variant);
    rs_status status = rsi_world_start(w->world, rank_body, w);
    return !status || rsi_complain(problem, status, "%s", rs_world_error(w->world));
}

bool rsi_worlds_start(rsi_worlds *worlds, const rsi_run_config *config, rsi_problem *problem)
{
    size_t all_ranks = 0;
    for (int variant = 0; variant < config->plan.variant_count; variant++)
        all_ranks += (size_t)config->plan.variants[variant].ranks;
    *worlds = (rsi_worlds){.config = config,
                           .pool = rsi_pool_new(config->settings.max_memory),
                           .logs = calloc(all_ranks + 1, sizeof *worlds->logs),
                           .failed = -1};
    if (!worlds->pool || !worlds->logs)
        return rsi_out_of_memory(problem);
    for (int variant = 0; variant < config->plan.variant_count; variant++)
        if (!start_variant(worlds, variant, problem))
            return false;
    return true;
}

/* The last step that every rank has finished. */
static int64_t last_finished(const rsi_variant_world *w)
{
    int64_t step = INT64_MAX;
    for (int i = 0; i < w->size; i++)
        if (!w->ranks[i].returned)
            step = rsi_min(step, w->ranks[i].step - 1);
    return step;
}

/* The last step that any rank has begun. */
static int64_t last_begun(const rsi_variant_world *w)
{
    int64_t step = -1;
    for (int i = 0; i < w->size; i++)
        step = rsi_max(step, w->ranks[i].step);
    return step;
}

static void take_turn(rsi_variant_world *w, int64_t stop, rsi_waiting_fn *waiting, void *arg)
{
    rsi_world_phase phase;
    rsi_world_resume(w->world, stop);
    while ((phase = rsi_world_await(w->world, WAIT_SECONDS)) == RSI_WORLD_RUNNING)
        if (!waiting(arg))
            rs_world_interrupt(w->world);
    w->done = phase == RSI_WORLD_DONE;
}

int64_t rsi_worlds_take_turns(rsi_worlds *worlds, int64_t done, int64_t stop,
                              rsi_waiting_fn *waiting, void *arg)
{
    int64_t furthest = -1;
    worlds->all_done = true;
    for (int variant = 0; variant < worlds->count && stop > done; variant++) {
        rsi_variant_world *w = &worlds->of[variant];
        take_turn(w, stop, waiting, arg);
        rs_status status = rs_world_status(w->world);
        if (status == RS_ERR_INTERRUPTED)
            worlds->interrupted = true;
        else if (status)
            worlds->failed = variant;
        /* The variants after a failed one need go no further than it got. */
        if (status)
            stop = rsi_min(stop, last_finished(w));
        if (status && status != RS_ERR_INTERRUPTED && status != RS_ERR_SYSTEM)
            stop = rsi_min(stop, rsi_world_failed_step(w->world) - 1);
        worlds->all_done &= w->done && !status;
        furthest = rsi_max(furthest, last_begun(w));
    }
    return worlds->all_done ? furthest : stop;
}

void rsi_worlds_stop(rsi_worlds *worlds)
{
    for (rsi_variant_world *w = worlds->of; w < worlds->of + worlds->count; w++) {
        rs_world_interrupt(w->world);
        while (w->size && rsi_world_await(w->world, 1) == RSI_WORLD_RUNNING) {
        }
    }
}

void rsi_worlds_free(rsi_worlds *worlds)
{
    for (int i = 0; i < worlds->log_count; i++)
        rsi_log_clear(&worlds->logs[i]);
    for (rsi_variant_world *w = worlds->of; w < worlds->of + worlds->count; w++) {
        rs_world_free(w->world);
        free(w->ranks);
    }
    free(worlds->logs);
    rsi_pool_free(worlds->pool);
}

int64_t rsi_worlds_assertions(const rsi_worlds *worlds)
{
    int64_t assertions = 0;
    for (const rsi_variant_world *w = worlds->of; w < worlds->of + worlds->count; w++)
        for (int i = 0; i < w->size; i++)
            assertions += w->ranks[i].assertions;
    return assertions;
}

void rsi_worlds_complain(const rsi_worlds *worlds, rsi_problem *problem)
{
    const rsi_variant_world *w = &worlds->of[worlds->failed];
    const char *error = rs_world_error(w->world);
    rsi_phrase everyone =
        w->size == 1 ? rsi_format("rank 0: ") : rsi_format("ranks 0-%d: ", w->size - 1);
    if (strncmp(error, everyone.text, strlen(everyone.text)) == 0)
        error += strlen(everyone.text);
    rsi_complain(problem, rs_world_status(w->world), "%.*s", (int)strcspn(error, "\n"), error);
}

static void report_failure(const rsi_worlds *worlds, rsi_outcome *outcome, rsi_problem *problem)
{
    static const char *const classes[] = {[RS_ERR_HANG] = "hang",
                                          [RS_ERR_MISMATCH] = "mismatch",
                                          [RS_ERR_RACE] = "race",
                                          [RS_ERR_UNWAITED] = "unwaited",
                                          [RS_ERR_CHECK] = "check"};
    const rs_world *world = worlds->of[worlds->failed].world;
    rs_status status = rs_world_status(world);
    bool is_finding = status >= RS_ERR_HANG && status <= RS_ERR_CHECK;
    rsi_finding finding = {.class = is_finding ? classes[status] : "error",
                           .message = rs_world_error(world),
                           .variant = worlds->config->plan.variants[worlds->failed].name,
                           .step = status == RS_ERR_SYSTEM ? -1 : rsi_world_failed_step(world)};
    rsi_outcome_add(outcome, &finding);
    if (!is_finding)
        rsi_worlds_complain(worlds, problem);
}

void rsi_worlds_report(const rsi_worlds *worlds, bool failure_counts, rsi_outcome *outcome,
                       rsi_problem *problem)
{
    for (int v = 0; v < worlds->count; v++) {
        const rs_world *world = worlds->of[v].world;
        const rsi_variant *variant = &worlds->config->plan.variants[v];
        if (v == worlds->failed && failure_counts)
            report_failure(worlds, outcome, problem);
        if (rs_world_status(world) || variant->role != RSI_PLAIN)
            continue;
        for (int i = 0; rs_world_warning(world, i); i++)
            rsi_outcome_add(outcome, &(rsi_finding){.class = rsi_world_warning_class(world, i),
                                                    .message = rs_world_warning(world, i),
                                                    .variant = variant->name,
                                                    .step = -1,
                                                    .warning = true});
    }
}
