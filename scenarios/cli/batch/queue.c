/* The cases that come next. Workers run them side by side, but they are stored in order, so run ids
 * and lines of output are the same on any number of cores. A case that a worker lacks the means
 * for, the batch runs itself, alone, as it does every case on one core. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "allowance.h"
#include "batch.h"
#include "run_options.h"

/* Of all workers' parallel variants; and the results that may wait for an earlier case. */
enum { MOST_RANKS = 2048, MOST_WAITING_BYTES = 256 << 20 };

/* Open files: for each worker, and for the batch itself. */
enum { WORKER_FILES = 3, OWN_FILES = 32 };

static const double GRACE_SECONDS = 0.5;

static rsi_case *case_at(rsi_batch *batch, int64_t position)
{
    return &batch->queue.cases[position % RSI_QUEUE_LENGTH];
}

/* NULL if the cases run one at a time. */
static rsi_crew *crew_for(const rsi_batch *batch, const rs_scenario *first)
{
    int64_t usable = rsi_min(rsi_usable_cores(), RS_MAX_JOBS);
    int jobs = rsi_read_run_options(&first->options).settings.jobs;
    int64_t cores = jobs ? jobs : usable, workers = rsi_min(rsi_min(cores, usable), batch->total);
    workers = rsi_min(workers, (sysconf(_SC_OPEN_MAX) - OWN_FILES) / WORKER_FILES);
    return workers > 1 && !batch->varies_jobs ? rsi_crew_new((int)cores, (int)workers) : NULL;
}

static bool needs_running(const rsi_case *c)
{
    return c->scenario && !c->run && !c->refusal.status && !c->problem.status;
}

static void make(rsi_batch *batch, int64_t position, rsi_case *c)
{
    rsi_cli *cli = batch->cli;
    batch->make_case(batch, position, c);
    if (!cli->problem.status && c->scenario)
        c->run = rsi_finished_run(batch, c->scenario);
    c->problem = cli->problem; /* until its turn */
    cli->problem = (rsi_problem){0};
    if (batch->checks_options && needs_running(c))
        rsi_check_options(c->scenario, rsi_host_monitor(NULL), &c->refusal);
}

static void clear(rsi_case *c)
{
    rsi_worker_end(&c->worker);
    free(c->name);
    free(c->scenario);
    free(c->words);
    *c = (rsi_case){0};
}

static void add_case(rsi_batch *batch)
{
    rsi_queue *queue = &batch->queue;
    rsi_cli *cli = batch->cli;
    int64_t position = queue->end++;
    rsi_case *c = case_at(batch, position);
    make(batch, position, c);
    /* Checking its options may have needed what the workers hold. */
    if (queue->crew && (c->problem.status == RS_ERR_SYSTEM || c->refusal.status == RS_ERR_SYSTEM)) {
        rsi_wait_for_workers(batch);
        clear(c);
        make(batch, position, c);
    }
    if (position == 0 && c->scenario)
        queue->crew = crew_for(batch, c->scenario);
    if (queue->crew && needs_running(c) &&
        rsi_read_run_options(&c->scenario->options).ranks * queue->crew->most_workers <= MOST_RANKS)
        rsi_worker_start(&c->worker, queue->crew, position, c->scenario,
                         rsi_request_for(&cli->host, c->scenario, batch->mode));
}

/* A case that must run alone waits for all workers, so no more are started. */
static bool has_room(rsi_batch *batch)
{
    const rsi_queue *queue = &batch->queue;
    if (!queue->crew || queue->crew->working == queue->crew->most_workers || rsi_interrupted() ||
        queue->end == rsi_min(batch->total, queue->first + RSI_QUEUE_LENGTH))
        return false;
    size_t waiting = 0;
    for (int64_t position = queue->first; position < queue->end; position++) {
        const rsi_case *c = case_at(batch, position);
        bool has_worker = c->worker.state == RSI_WORKING || c->worker.state == RSI_FINISHED;
        if (!c->scenario || c->problem.status || (needs_running(c) && !has_worker))
            return false;
        waiting += rsi_worker_holds(&c->worker);
    }
    return waiting < MOST_WAITING_BYTES;
}

/* A terminal's Ctrl-C reaches the workers itself. After a signal to the batch alone, cases that are
 * about to end may. */
static void pass_on_interrupt(rsi_queue *queue)
{
    if (!rsi_interrupted())
        return;
    if (queue->interrupted_at == 0)
        queue->interrupted_at = rsi_seconds();
    queue->crew->interrupted = rsi_seconds() - queue->interrupted_at > GRACE_SECONDS;
}

/* For a tenth of a second at most. */
static void listen_to_workers(rsi_batch *batch)
{
    rsi_queue *queue = &batch->queue;
    struct pollfd pipes[RSI_QUEUE_LENGTH];
    int64_t positions[RSI_QUEUE_LENGTH] = {0};
    int count = 0;
    for (int64_t position = queue->first; position < queue->end; position++) {
        const rsi_worker *worker = &case_at(batch, position)->worker;
        if (worker->state == RSI_WORKING) {
            positions[count] = position;
            pipes[count++] = (struct pollfd){.fd = worker->pipe, .events = POLLIN};
        }
    }
    pass_on_interrupt(queue);
    poll(pipes, (nfds_t)count, 100);
    for (int i = 0; i < count; i++)
        if (pipes[i].revents)
            rsi_worker_receive(&case_at(batch, positions[i])->worker);
}

rsi_case *rsi_next_case(rsi_batch *batch)
{
    rsi_queue *queue = &batch->queue;
    if (queue->end == queue->first)
        add_case(batch);
    rsi_case *c = case_at(batch, queue->first);
    batch->cli->problem = c->problem;
    return c;
}

void rsi_wait_for_workers(rsi_batch *batch)
{
    while (batch->queue.crew && batch->queue.crew->working > 0)
        listen_to_workers(batch);
}

/* Stores the run as it grows, so that it can be watched, and a crash leaves its beginning. */
static void follow_worker(rsi_batch *batch, rsi_case *c)
{
    rsi_crew *crew = batch->queue.crew;
    rsi_cli *cli = batch->cli;
    rsi_progress steps = rsi_progress_begin(batch->shows_steps && cli->host.interactive);
    crew->steps = 0;
    crew->awaited = batch->queue.first;
    for (;;) {
        while (has_room(batch))
            add_case(batch);
        if (c->worker.database.bytes)
            c->run = rsi_worker_store(&c->worker, &cli->db);
        if (c->worker.state != RSI_GAVE_UP)
            rsi_worker_echo(&c->worker);
        if (c->worker.state != RSI_WORKING || cli->problem.status)
            break;
        listen_to_workers(batch);
        if (crew->steps)
            rsi_progress_show(&steps, "step", crew->step, crew->steps);
    }
    rsi_progress_clear(&steps);
}

void rsi_run_case(rsi_batch *batch, rsi_case *c)
{
    rsi_cli *cli = batch->cli;
    if (c->worker.state != RSI_NO_WORKER)
        follow_worker(batch, c);
    if (cli->problem.status) {
        cli->problem.lasting = true; /* it is the database's */
    } else if (c->worker.state == RSI_FINISHED) {
        cli->problem = c->worker.problem;
    } else if (c->worker.state == RSI_CRASHED) {
        rsi_repeat_crash(&c->worker, c->name); /* a second try might pass, and hide it */
    } else {
        rsi_wait_for_workers(batch);
        if (c->run)
            rsi_db_erase_run(&cli->db, c->run);
        c->run =
            rsi_cli_run(&cli->host, c->scenario, batch->mode, batch->shows_steps, &cli->db).run;
    }
}

void rsi_drop_case(rsi_batch *batch)
{
    clear(case_at(batch, batch->queue.first++));
}

void rsi_clear_queue(rsi_batch *batch)
{
    while (batch->queue.first < batch->queue.end)
        rsi_drop_case(batch);
    rsi_crew_free(batch->queue.crew);
}
