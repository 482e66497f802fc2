#include "worlds.h"

#include <inttypes.h>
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
}

static bool start_variant(rsi_worlds *worlds, int index, int64_t first_wanted)
{
    const rsi_run_plan *plan = &worlds->config->plan;
    const rsi_variant *variant = &plan->variants[index];
    rsi_variant_world *w = &worlds->of[index];
    w->world = rs_world_new(variant->ranks);
    w->ranks = calloc((size_t)variant->ranks, sizeof *w->ranks);
    if (!w->world || !w->ranks)
        return rsi_out_of_memory(worlds->problem);
    w->size = variant->ranks;
    for (int i = 0; i < w->size; i++)
        w->ranks[i] = (rsi_run_rank){.config = worlds->config,
                                     .variant = index,
                                     .log = &w->logs[i],
                                     .first_wanted = first_wanted};
    if (variant->leader)
        w->ranks[0].leader =
            (rsi_leader){worlds->of[variant->leader].logs, plan->variants[variant->leader].ranks};
    configure(w->world, worlds, index);
    rs_status status = rsi_world_start(w->world, rank_body, w);
    return !status || rsi_complain(worlds->problem, status, "%s", rs_world_error(w->world));
}

static int64_t memory_limit(const rsi_run_settings *settings)
{
    int64_t whole = settings->max_memory ? settings->max_memory : rsi_default_memory_limit();
    return whole / rsi_max(settings->memory_parts, 1);
}

bool rsi_worlds_start(rsi_worlds *worlds, const rsi_run_config *config, rsi_problem *problem)
{
    size_t all_ranks = 0;
    for (int variant = 0; variant < config->plan.variant_count; variant++)
        all_ranks += (size_t)config->plan.variants[variant].ranks;
    *worlds = (rsi_worlds){.config = config,
                           .problem = problem,
                           .pool = rsi_pool_new(memory_limit(&config->settings)),
                           .logs = calloc(all_ranks + 1, sizeof *worlds->logs),
                           .failed = -1};
    if (!worlds->pool || !worlds->logs)
        return rsi_out_of_memory(problem);
    for (int v = 0; v < config->plan.variant_count; v++) {
        const rsi_variant *variant = &config->plan.variants[v];
        worlds->of[worlds->count++].logs = &worlds->logs[worlds->log_count];
        for (int i = 0; i < variant->ranks; i++)
            rsi_log_begin(&worlds->logs[worlds->log_count++], v, i);
        if (variant->role != RSI_FOLLOWER && !start_variant(worlds, v, 0))
            return false;
    }
    return true;
}

static bool has_updated(const rsi_variant_world *w)
{
    for (int i = 0; i < w->size; i++)
        if (w->ranks[i].has_updated)
            return true;
    return false;
}

/* The reference shows its updates only to stand in for a follower that has not started. */
static void relieve_reference(rsi_worlds *worlds)
{
    const rsi_run_plan *plan = &worlds->config->plan;
    for (int v = 0; v < worlds->count; v++)
        if (!worlds->of[v].world)
            return;
    worlds->of[0].ranks[0].hides_updates = true;
    worlds->of[rsi_finest(plan, 0)].ranks[0].hides_updates = true;
}

/* Whether the variant takes part in the round that follows step `done`. */
static bool is_needed(rsi_worlds *worlds, int variant, int64_t done)
{
    if (worlds->of[variant].world)
        return true;
    int leader = worlds->config->plan.variants[variant].leader;
    if (!has_updated(&worlds->of[leader]) || !start_variant(worlds, variant, done + 1))
        return false;
    worlds->following = true;
    relieve_reference(worlds);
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

static void heed_jobs(const rsi_worlds *worlds, rs_world *world)
{
    const rsi_monitor *monitor = &worlds->config->monitor;
    if (monitor->jobs)
        rsi_world_change_jobs(world, monitor->jobs(monitor->arg));
}

static void take_turn(const rsi_worlds *worlds, rsi_variant_world *w, int64_t stop,
                      rsi_waiting_fn *waiting, void *arg)
{
    rsi_world_phase phase;
    heed_jobs(worlds, w->world);
    rsi_world_resume(w->world, stop);
    while ((phase = rsi_world_await(w->world, WAIT_SECONDS)) == RSI_WORLD_RUNNING) {
        if (!waiting(arg))
            rs_world_interrupt(w->world);
        heed_jobs(worlds, w->world);
    }
    w->done = phase == RSI_WORLD_DONE;
}

int64_t rsi_worlds_take_turns(rsi_worlds *worlds, int64_t done, int64_t stop,
                              rsi_waiting_fn *waiting, void *arg)
{
    int64_t furthest = -1;
    worlds->all_done = true;
    for (int variant = 0; variant < worlds->count && stop > done; variant++) {
        rsi_variant_world *w = &worlds->of[variant];
        if (worlds->problem->status || !is_needed(worlds, variant, done))
            continue;
        take_turn(worlds, w, stop, waiting, arg);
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
    worlds->all_done &= !worlds->problem->status;
    return worlds->all_done ? furthest : stop;
}

bool rsi_worlds_share(rsi_worlds *worlds, int64_t count, int64_t scratch_bytes,
                      void (*task)(void *arg, int64_t index, void *scratch), void *arg)
{
    if (!worlds->lender) {
        worlds->lender = rs_world_new(1);
        if (worlds->config->settings.jobs)
            rs_world_set_jobs(worlds->lender, worlds->config->settings.jobs);
        worlds->lent = rs_world_attach(worlds->lender, 0);
    }
    if (!worlds->lent)
        return false;
    heed_jobs(worlds, worlds->lender);
    return !rs_parallel_for(worlds->lent, count, scratch_bytes, task, arg);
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
        if (w->size)
            free(w->ranks[0].leader.updates.at);
        free(w->ranks);
    }
    rs_rank_detach(worlds->lent);
    rs_world_free(worlds->lender);
    free(worlds->logs);
    rsi_pool_free(worlds->pool);
}

int64_t rsi_worlds_assertions(const rsi_worlds *worlds)
{
    int64_t assertions = 0;
    for (int v = 0; v <= worlds->config->plan.subject; v++)
        for (int i = 0; i < worlds->of[v].size; i++)
            assertions += worlds->of[v].ranks[i].assertions;
    return assertions;
}

bool rsi_worlds_have_broken_code(const rsi_worlds *worlds)
{
    for (int i = 0; worlds->failed >= 0 && i < worlds->of[worlds->failed].size; i++)
        if (worlds->of[worlds->failed].ranks[i].has_broken_code)
            return true;
    return false;
}

void rsi_worlds_complain(const rsi_worlds *worlds, rsi_problem *problem)
{
    const rsi_variant_world *w = &worlds->of[worlds->failed];
    const char *error = rs_world_error(w->world);
    rsi_phrase everyone =
        w->size == 1 ? rsi_format("rank 0: ") : rsi_format("ranks 0-%d: ", w->size - 1);
    if (strncmp(error, everyone.text, strlen(everyone.text)) == 0)
        error += strlen(everyone.text);
    rsi_phrase place = {""};
    if (rsi_worlds_have_broken_code(worlds))
        place =
            rsi_format("%s, step %" PRId64 ": ", worlds->config->plan.variants[worlds->failed].name,
                       rsi_world_failed_step(w->world));
    rsi_complain(problem, rs_world_status(w->world), "%s%.*s", place.text,
                 (int)strcspn(error, "\n"), error);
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
        if (variant->role != RSI_PLAIN || rs_world_status(world))
            continue;
        for (int i = 0; rs_world_warning(world, i); i++)
            rsi_outcome_add(outcome, &(rsi_finding){.class = rsi_world_warning_class(world, i),
                                                    .message = rs_world_warning(world, i),
                                                    .variant = variant->name,
                                                    .step = -1,
                                                    .severity = RSI_WARNING});
    }
}
