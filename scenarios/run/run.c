/* The variants take turns of a few steps each. After each round their records are judged and
 * dropped, so memory does not grow with the steps. A turn ends at every checked step, and otherwise
 * as often as keeps the progress moving; where it ends changes no result. */
#include "run.h"

#include <inttypes.h>
#include <math.h>

#include "arithmetic.h"
#include "judge.h"
#include "machine.h"
#include "worlds.h"

static const double ROUND_SECONDS = 0.1, FLUSH_SECONDS = 0.5;

typedef struct {
    const rsi_run_config *config;
    rsi_db *db;
    rsi_problem *problem;
    rsi_worlds worlds;
    rsi_judge *judge;
    rsi_outcome outcome;
    rsi_writer *writer;
    double started, flushed;
    bool interrupted, reached_end;
} run_state;

static void store_comparison(void *arg, const rsi_comparison *comparison)
{
    rsi_series_add(rsi_writer_series(((run_state *)arg)->writer), comparison);
}

static void store_mean_bound(void *arg, const char *name, int pair, double bound)
{
    rsi_series_set_mean_bound(rsi_writer_series(((run_state *)arg)->writer), name, pair, bound);
}

static const char *group_of_size(void *arg, int variant, int size)
{
    return rsi_world_group_of_size(((run_state *)arg)->worlds.of[variant].world, size);
}

static bool share(void *arg, int64_t count, int64_t scratch_bytes,
                  void (*task)(void *, int64_t, void *), void *task_arg)
{
    return rsi_worlds_share(&((run_state *)arg)->worlds, count, scratch_bytes, task, task_arg);
}

static bool start(run_state *run)
{
    rsi_judge_hooks hooks = {store_comparison, store_mean_bound, group_of_size, share, run};
    run->writer = rsi_writer_new(run->db, &run->config->header, &run->config->plan);
    run->judge = rsi_judge_new(&run->config->plan, hooks, &run->outcome);
    if (!run->writer || !run->judge)
        return rsi_out_of_memory(run->problem);
    return rsi_worlds_start(&run->worlds, run->config, run->problem);
}

static bool is_interrupted(const rsi_monitor *monitor)
{
    return monitor->interrupted && monitor->interrupted(monitor->arg);
}

static void show_progress(const run_state *run)
{
    const rsi_monitor *monitor = &run->config->monitor;
    if (monitor->progress)
        monitor->progress(monitor->arg, run->outcome.steps, run->config->steps);
}

static void flush(run_state *run)
{
    run->flushed = rsi_seconds();
    rsi_writer_flush(run->writer, &run->outcome, run->flushed - run->started);
}

/* A slow first step must still leave a trace if it is killed, but a refusal must leave none. */
static bool should_appear_early(const run_state *run)
{
    return !rsi_writer_run(run->writer) && !run->config->after_first_step &&
           rsi_seconds() - run->started > 2 * FLUSH_SECONDS;
}

static bool while_waiting(void *arg)
{
    run_state *run = arg;
    bool goes_on = !is_interrupted(&run->config->monitor) && !run->problem->status;
    if (goes_on && should_appear_early(run))
        flush(run);
    show_progress(run);
    return goes_on;
}

/* Runs and judges the steps up to `stop`. False if the run is over. */
static bool play_round(run_state *run, int64_t stop)
{
    rsi_worlds *worlds = &run->worlds;
    int64_t judged = rsi_judge_last_step(run->judge);
    int64_t reached = rsi_worlds_take_turns(worlds, judged, stop, while_waiting, run);
    bool stopped = worlds->failed >= 0 || worlds->interrupted;
    if (judged < 0 && !stopped && run->config->after_first_step)
        run->config->after_first_step(run->config->arg, run->problem);

    if (!run->problem->status &&
        !rsi_judge_logs(run->judge, worlds->logs, worlds->log_count, reached))
        rsi_out_of_memory(run->problem);
    if (!run->problem->status && run->config->after_round)
        run->config->after_round(run->config->arg, rsi_judge_last_step(run->judge), run->problem);
    run->reached_end = worlds->all_done && rsi_judge_last_step(run->judge) == reached;
    run->interrupted =
        worlds->interrupted || (is_interrupted(&run->config->monitor) && !run->reached_end);
    return !stopped && !run->reached_end && !run->interrupted && !run->problem->status &&
           !rsi_judge_is_settled(run->judge);
}

static void play(run_state *run)
{
    /* A follower searches its leader's logs at each step, so those must stay short. */
    enum { LONGEST_TURN = 1024, LONGEST_FOLLOWED_TURN = 16, MOST_RANK_STEPS = 1 << 17 };
    const rsi_run_plan *plan = &run->config->plan;
    int64_t every = run->config->settings.check_every, ranks = plan->variants[plan->subject].ranks;
    int64_t length = 1, longest = rsi_min(LONGEST_TURN, MOST_RANK_STEPS / ranks);
    /* Ending a turn costs a thread switch for each rank, so large worlds take longer ones. */
    double round_seconds = fmax(ROUND_SECONDS, 2e-4 * (double)ranks);
    for (bool first = true;; first = false) {
        double began = rsi_seconds();
        int64_t done = rsi_max(run->outcome.steps, run->config->restored_steps);
        int64_t next_check = every ? (done / every + 1) * every : INT64_MAX;
        if (!play_round(run, rsi_min(done + length, next_check)))
            return;
        rsi_step_records_clear(rsi_judge_last_records(run->judge));

        double now = rsi_seconds();
        longest = run->worlds.following ? rsi_min(longest, LONGEST_FOLLOWED_TURN) : longest;
        length =
            now - began < round_seconds ? rsi_min(2 * length, longest) : rsi_max(length / 2, 1);
        if (first || now - run->flushed > FLUSH_SECONDS ||
            rsi_series_is_full(rsi_writer_series(run->writer)))
            flush(run);
        show_progress(run);
    }
}

/* A failed assertion or an exception does not make the parallel code wrong where the reference has
 * overflowed too. */
static void doubt_failed_check(run_state *run)
{
    const rsi_run_plan *plan = &run->config->plan;
    rsi_worlds *worlds = &run->worlds;
    if (!plan->verifying || worlds->failed < 0 ||
        rs_world_status(worlds->of[worlds->failed].world) != RS_ERR_CHECK ||
        !rsi_judge_next_step_overflows(run->judge, worlds->logs, worlds->log_count))
        return;
    int64_t step = rsi_judge_last_step(run->judge) + 1;
    rsi_phrase message =
        rsi_format("undecided from step %" PRId64 ": the reference itself overflows\n"
                   "Try fewer steps, a lower learning rate or a finer dtype.",
                   step);
    rsi_outcome_add(&run->outcome, &(rsi_finding){"undecided", message.text, plan->variants[0].name,
                                                  .step = step});
}

/* A scenario that leaves its loop early cannot know that this step is its last. */
static void note_unchecked_end(run_state *run)
{
    int64_t last = run->outcome.steps;
    if (rsi_is_checked(run->config, last) || !run->reached_end || run->config->plan.is_script)
        return;
    rsi_phrase message =
        rsi_format("the run ended early, at a step whose tensors --check-every "
                   "leaves out\nOnly its scalars were compared. Try --steps %" PRId64 ".",
                   last);
    rsi_outcome_add(&run->outcome, &(rsi_finding){"undecided", message.text, .step = last,
                                                  .severity = RSI_WARNING});
}

static void conclude(run_state *run)
{
    bool settled = rsi_judge_is_settled(run->judge);
    run->outcome.assertions = rsi_worlds_assertions(&run->worlds);
    if (run->reached_end || settled)
        rsi_judge_finish(run->judge);
    else
        doubt_failed_check(run);
    note_unchecked_end(run);
    /* A world that failed after the judge had settled shows only a consequence. */
    rsi_worlds_report(&run->worlds, !settled, &run->outcome, run->problem);
    if (run->config->add_findings)
        run->config->add_findings(run->config->arg, &run->outcome);

    rsi_outcome_decide(&run->outcome, run->config->settings.strict);
    if (run->problem->status)
        run->outcome.verdict = RSI_ERROR;
    else if (run->interrupted)
        run->outcome.verdict = RSI_INTERRUPTED;
}

/* Returns the run's id, or 0. Bad input stores nothing, unless the run is in the database already.
 * After a failed write the run stays incomplete, since rows are missing. */
static int64_t store(run_state *run)
{
    const rsi_run_config *config = run->config;
    rsi_problem earlier = *run->problem;
    bool worth_keeping = rsi_writer_run(run->writer) || rsi_worlds_have_broken_code(&run->worlds) ||
                         (earlier.status == RS_ERR_SYSTEM && config->stores_system_failures);
    if (earlier.status && (run->worlds.failed < 0 || !worth_keeping))
        return 0;
    *run->problem = (rsi_problem){0};
    rsi_run_ending ending = {.outcome = &run->outcome,
                             .seconds = rsi_seconds() - run->started,
                             .note = config->note,
                             .write_measurements = rsi_write_measurements,
                             .arg = &run->worlds};
    int64_t id = rsi_writer_finish(run->writer, &ending) ? rsi_writer_run(run->writer) : 0;
    if (earlier.status)
        *run->problem = earlier;
    else if (id && run->reached_end && config->at_end)
        config->at_end(config->arg, run->db, id, rsi_judge_last_records(run->judge));
    return id;
}

static rsi_run_result result_of(const rsi_outcome *outcome, int64_t id)
{
    const rsi_finding *finding = rsi_main_finding(outcome);
    rsi_run_result result = {.run = id,
                             .verdict = outcome->verdict,
                             .finding = finding ? finding->class : NULL,
                             .digest = outcome->digest};
    for (int kind = 0; kind < RSI_RECORD_KINDS; kind++)
        result.tallies[kind] = rsi_checks_tally(&outcome->checks, (rsi_record_kind)kind);
    return result;
}

rsi_run_result rsi_run(const rsi_run_config *config, rsi_db *db)
{
    rsi_run_result result = {.verdict = RSI_ERROR};
    run_state run = {.config = config, .db = db, .problem = db->problem, .started = rsi_seconds()};
    bool started = start(&run);
    if (started)
        play(&run);
    rsi_worlds_stop(&run.worlds);
    if (started) {
        conclude(&run);
        result = result_of(&run.outcome, store(&run));
    }
    rsi_judge_free(run.judge); /* before the worlds, whose memory its records share */
    rsi_worlds_free(&run.worlds);
    rsi_writer_free(run.writer);
    rsi_outcome_clear(&run.outcome);
    return result;
}

static bool while_rehearsing(void *monitor)
{
    return !is_interrupted(monitor);
}

void rsi_rehearse(const rsi_run_config *config, rsi_problem *problem)
{
    rsi_worlds worlds;
    rsi_monitor monitor = config->monitor;
    if (rsi_worlds_start(&worlds, config, problem))
        rsi_worlds_take_turns(&worlds, -1, 0, while_rehearsing, &monitor);
    const rs_world *failed = worlds.failed >= 0 ? worlds.of[worlds.failed].world : NULL;
    if (failed && rs_world_status(failed) == RS_ERR_INVALID && rsi_world_failed_step(failed) == 0)
        rsi_worlds_complain(&worlds, problem);
    rsi_worlds_stop(&worlds);
    rsi_worlds_free(&worlds);
}
