/* The variants take turns, a leg of a few steps at a time. After each leg its records are judged
 * and dropped, so memory does not grow with the steps. A leg ends at every checked step, and
 * otherwise as often as keeps the progress bar moving; where it ends changes no result. */
#include "session.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "driver.h"

static const double LEG_SECONDS = 0.1, FLUSH_SECONDS = 0.5;

typedef struct {
    rs_world *world;
    rsi_lane *lanes;
    int ranks;
    bool done;
} runner;

typedef struct {
    rsi_job *job;
    rsi_db *db;
    rsi_pool *pool;
    rsi_writer *writer;
    rsi_ledger *ledger;
    runner runners[RSI_MAX_VARIANTS];
    int count;
    rsi_harvest harvest; /* of the step judged last */
    rsi_progress progress;
    double started, flushed;
    int64_t judged; /* steps; -1 until the set-up has been */
    int failed;     /* the variant whose world failed in the earliest step, or -1 */
    bool interrupted, reached_end, rehearsal;
} session;

static void rank_body(rs_rank *rank, void *arg)
{
    rsi_lane *lane = &((runner *)arg)->lanes[rs_rank_index(rank)];
    lane->rank = rank;
    lane->job->body(lane);
    lane->returned = !rs_rank_status(rank);
}

static void configure(rs_world *world, const session *s, int variant)
{
    const rsi_options *options = s->job->options;
    const rsi_option *jobs = rsi_option_find(options, "jobs"),
                     *shuffle = rsi_option_find(options, "shuffle");
    rsi_world_set_pool(world, s->pool);
    rs_world_set_reduction(world, (rs_order)rsi_integer_of(options, "order"),
                           (rs_rounding)rsi_integer_of(options, "round"));
    if (!jobs->unset)
        rs_world_set_jobs(world, (int)jobs->integer);
    if (s->job->terms.variants[variant].role == RSI_SHUFFLED)
        rs_world_set_shuffle(world, (uint64_t)shuffle->integer + (uint64_t)variant);
    else if (!shuffle->unset)
        rs_world_set_shuffle(world, (uint64_t)shuffle->integer);
    if (rsi_integer_of(options, "trace") && s->job->terms.variants[variant].role == RSI_PLAIN)
        rsi_world_set_trace(world, rsi_integer_of(options, "trace-limit"));
    if (s->job->stack_bytes)
        rsi_world_set_stack(world, s->job->stack_bytes);
}

static bool start_variant(session *s, int variant)
{
    const rsi_variant_info *info = &s->job->terms.variants[variant];
    runner *r = &s->runners[s->count++];
    r->world = rs_world_new(info->ranks);
    r->lanes = calloc((size_t)info->ranks, sizeof *r->lanes);
    if (!r->world || !r->lanes)
        return rsi_out_of_memory(s->db->problem);
    r->ranks = info->ranks;
    int64_t check_every = rsi_integer_of(s->job->options, "check-every");
    for (int i = 0; i < r->ranks; i++) {
        r->lanes[i] = (rsi_lane){s->job, .variant = variant, .check_every = check_every};
        STAILQ_INIT(&r->lanes[i].records);
    }
    if (info->role <= RSI_EXACT)
        rsi_write_variant(s->writer, info->name, info->ranks,
                          s->job->steps ? rs_dtype_name(info->dtype) : NULL);
    configure(r->world, s, variant);
    rs_status status = rsi_world_start(r->world, rank_body, r);
    return !status || rsi_complain(s->db->problem, status, "%s", rs_world_error(r->world));
}

static const char *group_of_size(void *arg, int variant, int size)
{
    return rsi_world_group_of_size(((session *)arg)->runners[variant].world, size);
}

static bool start(session *s)
{
    const rsi_option *limit = rsi_option_find(s->job->options, "max-memory");
    s->job->terms.group_of_size = group_of_size;
    s->job->terms.arg = s;
    s->pool = rsi_pool_new(limit->unset ? 0 : (int64_t)(limit->real * (1 << 30)));
    s->writer = rsi_writer_new(s->db, &s->job->header);
    s->ledger = rsi_ledger_new(&s->job->terms, s->writer);
    if (!s->pool || !s->writer || !s->ledger)
        return rsi_out_of_memory(s->db->problem);
    for (int variant = 0; variant < s->job->terms.variant_count; variant++)
        if (!start_variant(s, variant))
            return false;
    return true;
}

static void flush(session *s)
{
    s->flushed = rsi_seconds();
    rsi_writer_flush(s->writer, rsi_max(s->judged, 0), s->flushed - s->started);
}

/* A slow first step must still leave a trace if it is killed, but a refusal must leave none, and
 * the names in a loaded file can be refused only after that step. */
static bool should_appear_early(const session *s)
{
    return !s->rehearsal && !rsi_writer_run(s->writer) && !rsi_text_of(s->job->options, "load") &&
           rsi_seconds() - s->started > 2 * FLUSH_SECONDS;
}

static void await(session *s, runner *r)
{
    rsi_world_phase phase;
    while ((phase = rsi_world_await(r->world, LEG_SECONDS)) == RSI_WORLD_RUNNING) {
        if (rsi_interrupted() || s->db->problem->status)
            rs_world_interrupt(r->world);
        else if (should_appear_early(s))
            flush(s);
        rsi_progress_show(&s->progress, "step", rsi_max(s->judged, 0), s->job->steps);
    }
    r->done = phase == RSI_WORLD_DONE;
}

/* The last step that every rank has finished, or for a world that has ended well, begun. */
static int64_t steps_reached(const runner *r, bool for_all)
{
    int64_t reached = for_all ? INT64_MAX : -1;
    for (int i = 0; i < r->ranks; i++) {
        const rsi_lane *lane = &r->lanes[i];
        if (!for_all)
            reached = rsi_max(reached, lane->step);
        else if (!lane->returned)
            reached = rsi_min(reached, lane->step - 1);
    }
    return reached;
}

/* Runs every variant to the end of step `stop`, and returns how far they all got. */
static int64_t run_leg(session *s, int64_t stop)
{
    int64_t last_begun = -1;
    bool all_done = true;
    for (int variant = 0; variant < s->count && stop > s->judged; variant++) {
        runner *r = &s->runners[variant];
        rsi_world_resume(r->world, stop);
        await(s, r);
        rs_status status = rs_world_status(r->world);
        s->interrupted |= status == RS_ERR_INTERRUPTED;
        if (status) {
            s->failed = status == RS_ERR_INTERRUPTED ? s->failed : variant;
            stop = rsi_min(stop, steps_reached(r, true));
            if (status != RS_ERR_INTERRUPTED && status != RS_ERR_SYSTEM)
                stop = rsi_min(stop, rsi_world_failed_step(r->world) - 1);
        }
        all_done &= r->done && !status;
        last_begun = rsi_max(last_begun, steps_reached(r, false));
    }
    s->reached_end = all_done;
    return all_done ? last_begun : stop;
}

static void judge(session *s, int64_t through)
{
    while (s->judged < through && !s->db->problem->status && !rsi_ledger_settled(s->ledger)) {
        int64_t step = ++s->judged;
        bool fine = true;
        rsi_harvest_drop(&s->harvest);
        for (runner *r = s->runners; r < s->runners + s->count; r++)
            for (int i = 0; i < r->ranks; i++)
                fine &= rsi_harvest_lane(&s->harvest, &r->lanes[i], step);
        if (!fine || !rsi_ledger_step(s->ledger, step, s->harvest.pieces, s->harvest.count))
            rsi_out_of_memory(s->db->problem);
    }
    s->reached_end &= s->judged == through;
}

static void advance(session *s)
{
    enum { LONGEST_LEG = 1024, MOST_LANE_STEPS = 1 << 17 };
    int64_t every = rsi_integer_of(s->job->options, "check-every"), length = 1;
    int64_t ranks = rsi_integer_of(s->job->options, "ranks"),
            longest = rsi_min(LONGEST_LEG, MOST_LANE_STEPS / ranks);
    /* Ending a leg costs a thread switch for each rank, so large worlds take longer ones. */
    double leg_seconds = fmax(LEG_SECONDS, 2e-4 * (double)ranks);
    for (bool first = true;; first = false) {
        double began = rsi_seconds();
        int64_t done = rsi_max(s->judged, 0);
        int64_t stop = every ? rsi_min(done + length, (done / every + 1) * every) : done + length;
        int64_t reached = run_leg(s, stop);
        if (first && s->failed < 0 && !s->interrupted && s->job->after_first_step)
            s->job->after_first_step(s->job, s->db->problem);
        judge(s, reached);
        s->interrupted |= rsi_interrupted() && !s->reached_end;
        if (s->reached_end || s->failed >= 0 || s->interrupted || s->db->problem->status ||
            rsi_ledger_settled(s->ledger))
            return;
        rsi_harvest_drop(&s->harvest);

        double now = rsi_seconds();
        length = now - began < leg_seconds ? rsi_min(2 * length, longest) : rsi_max(length / 2, 1);
        if (first || now - s->flushed > FLUSH_SECONDS || rsi_writer_is_full(s->writer))
            flush(s);
        rsi_progress_show(&s->progress, "step", s->judged, s->job->steps);
    }
}

static void stop_worlds(session *s)
{
    for (runner *r = s->runners; r < s->runners + s->count; r++) {
        rs_world_interrupt(r->world);
        while (r->ranks && rsi_world_await(r->world, 1) == RSI_WORLD_RUNNING) {
        }
    }
}

/* The first line of a world's error, without its list of ranks if that is all of them. */
static void refuse_for(const runner *r, rsi_problem *problem)
{
    const char *error = rs_world_error(r->world);
    rsi_phrase everyone =
        r->ranks == 1 ? rsi_format("rank 0: ") : rsi_format("ranks 0-%d: ", r->ranks - 1);
    if (strncmp(error, everyone.text, strlen(everyone.text)) == 0)
        error += strlen(everyone.text);
    rsi_complain(problem, rs_world_status(r->world), "%.*s", (int)strcspn(error, "\n"), error);
}

static void report_worlds(session *s)
{
    static const char *const classes[] = {[RS_ERR_HANG] = "hang",
                                          [RS_ERR_MISMATCH] = "mismatch",
                                          [RS_ERR_RACE] = "race",
                                          [RS_ERR_UNWAITED] = "unwaited",
                                          [RS_ERR_CHECK] = "check"};
    for (int variant = 0; variant < s->count; variant++) {
        const rs_world *world = s->runners[variant].world;
        const rsi_variant_info *info = &s->job->terms.variants[variant];
        rs_status status = rs_world_status(world);
        if (variant == s->failed && !rsi_ledger_settled(s->ledger)) {
            bool is_finding = status >= RS_ERR_HANG && status <= RS_ERR_CHECK;
            rsi_write_finding(
                s->writer,
                &(rsi_finding){is_finding ? classes[status] : "error", rs_world_error(world),
                               info->name,
                               status == RS_ERR_SYSTEM ? -1 : rsi_world_failed_step(world)});
            if (!is_finding)
                refuse_for(&s->runners[variant], s->db->problem);
        }
        for (int i = 0; !status && info->role == RSI_PLAIN && rs_world_warning(world, i); i++)
            rsi_write_finding(s->writer, &(rsi_finding){rsi_world_warning_class(world, i),
                                                        rs_world_warning(world, i), info->name, -1,
                                                        .warning = true});
    }
}

static void store_measurements(void *arg)
{
    const session *s = arg;
    for (int variant = 0; variant < s->count; variant++) {
        const runner *r = &s->runners[variant];
        if (s->job->terms.variants[variant].role == RSI_PLAIN)
            rsi_store_measurements(s->writer, s->job->terms.variants[variant].name, r->world,
                                   r->lanes, r->ranks);
    }
}

static rsi_outcome conclude(session *s)
{
    int64_t checks = 0;
    for (const runner *r = s->runners; r < s->runners + s->count; r++)
        for (int i = 0; i < r->ranks; i++)
            checks += r->lanes[i].checks;
    if (s->reached_end || rsi_ledger_settled(s->ledger))
        rsi_ledger_close(s->ledger, checks);
    report_worlds(s);

    const char *failure = rsi_writer_failed_class(s->writer),
               *warning = rsi_writer_warning_class(s->writer);
    rsi_outcome outcome = {.verdict = "pass",
                           .finding = failure ? failure : warning,
                           .digest = rsi_ledger_digest(s->ledger),
                           .seconds = rsi_seconds() - s->started};
    if (s->db->problem->status)
        outcome.verdict = "error";
    else if (s->interrupted)
        outcome.verdict = "interrupted", outcome.status = RSI_EXIT_INTERRUPTED;
    else if (failure || (warning && rsi_integer_of(s->job->options, "strict")))
        outcome.verdict = "fail", outcome.status = RSI_EXIT_FINDING;
    return outcome;
}

static void store(session *s, rsi_outcome *outcome)
{
    /* Bad input stores nothing, unless the run is in the database already. After a failed write the
     * run stays incomplete, since rows are missing. */
    rsi_problem *problem = s->db->problem, earlier = *problem;
    if (earlier.status && (!rsi_writer_run(s->writer) || s->failed < 0))
        return;
    *problem = (rsi_problem){0};
    rsi_run_ending ending = {outcome->verdict, outcome->finding,      s->job->note,
                             outcome->digest,  rsi_max(s->judged, 0), outcome->seconds};
    if (rsi_writer_finish(s->writer, &ending, store_measurements, s))
        outcome->run = rsi_writer_run(s->writer);
    if (earlier.status)
        *problem = earlier;
    else if (outcome->run && s->reached_end && s->job->at_end)
        s->job->at_end(s->job, s->db, outcome->run, s->harvest.pieces, s->harvest.count);
}

static void release(session *s)
{
    rsi_harvest_drop(&s->harvest);
    free(s->harvest.pieces);
    for (runner *r = s->runners; r < s->runners + s->count; r++) {
        for (int i = 0; i < r->ranks; i++)
            rsi_lane_drop(&r->lanes[i]);
        rs_world_free(r->world);
        free(r->lanes);
    }
    rsi_ledger_free(s->ledger);
    rsi_writer_free(s->writer);
    rsi_pool_free(s->pool);
}

void rsi_rehearse(rsi_job *job, rsi_problem *problem)
{
    rsi_db nowhere = {.problem = problem};
    session s = {job, &nowhere, .judged = -1, .failed = -1, .rehearsal = true};
    if (start(&s))
        run_leg(&s, 0);
    const runner *r = s.failed >= 0 ? &s.runners[s.failed] : NULL;
    if (r && rs_world_status(r->world) == RS_ERR_INVALID && rsi_world_failed_step(r->world) == 0)
        refuse_for(r, problem);
    stop_worlds(&s);
    release(&s);
}

rsi_outcome rsi_execute(rsi_job *job, rsi_host *host, rsi_db *db)
{
    rsi_outcome outcome = {.verdict = "error"};
    if (!rsi_host_prepare_to_run(host, db->problem))
        return outcome;
    job->header.version = rs_version();
    job->header.build = host->build;
    job->header.cpu = host->cpu;
    job->header.tag = rsi_text_of(job->options, "tag");

    session s = {job,
                 db,
                 .progress = rsi_progress_begin(job->quiet ? NULL : host),
                 .started = rsi_seconds(),
                 .judged = -1,
                 .failed = -1};
    bool started = start(&s);
    if (started)
        advance(&s);
    rsi_progress_clear(&s.progress);
    stop_worlds(&s);
    if (started) {
        outcome = conclude(&s);
        store(&s, &outcome);
    }
    release(&s);
    return outcome;
}
