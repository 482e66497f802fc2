#include "worker.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "blas.h"

/* The database's bytes follow. */
typedef struct {
    int64_t bytes, is_last;
} heading;

rsi_crew *rsi_crew_new(int cores, int most_workers)
{
    rsi_crew *crew =
        mmap(NULL, sizeof *crew, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (crew == MAP_FAILED)
        return NULL;
    crew->cores = cores;
    crew->most_workers = most_workers;
    rsi_set_up_blas(); /* a worker that did this itself would start OpenBLAS's threads again */
    return crew;
}

void rsi_crew_free(rsi_crew *crew)
{
    if (crew)
        munmap(crew, sizeof *crew);
}

/* ---- In the worker ---- */

typedef struct {
    rsi_crew *crew;
    int64_t position;
    pid_t batch;
    FILE *pipe;
    rsi_db db;
    double started, next_copy;
} work;

static void send_database(work *w, bool is_last)
{
    sqlite3_int64 bytes;
    void *database = sqlite3_serialize(w->db.handle, "main", &bytes, 0);
    if (!database || !fwrite(&(heading){bytes, is_last}, sizeof(heading), 1, w->pipe) ||
        !fwrite(database, (size_t)bytes, 1, w->pipe) || fflush(w->pipe) != 0)
        _exit(RSI_EXIT_SYSTEM);
    sqlite3_free(database);
}

static bool is_interrupted(void *arg)
{
    const work *w = arg;
    if (getppid() != w->batch)
        _exit(RSI_EXIT_INTERRUPTED);
    return w->crew->interrupted || rsi_interrupted();
}

/* Copies grow with the run, so they come ever more seldom. */
static void report_progress(void *arg, int64_t step, int64_t steps)
{
    work *w = arg;
    if (w->crew->awaited != w->position)
        return;
    w->crew->step = step;
    w->crew->steps = steps;
    double now = rsi_seconds();
    if (w->db.written && now >= w->next_copy) {
        send_database(w, false);
        w->next_copy = now + fmax(0.5, (now - w->started) / 4);
    }
}

static int share_of_cores(void *arg)
{
    const rsi_crew *crew = ((const work *)arg)->crew;
    return crew->cores / (int)rsi_max(crew->working, 1);
}

static _Noreturn void work_on(work *w, const rs_scenario *scenario, rsi_scenario_request request)
{
    rsi_problem problem = {0};
    sqlite3_randomness(0, NULL); /* or all workers would draw one UUID */
    request.monitor = (rsi_monitor){is_interrupted, report_progress, w, share_of_cores};
    request.memory_parts = w->crew->most_workers;
    w->started = rsi_seconds();
    w->next_copy = w->started + 0.5;
    if (!w->pipe || !rsi_db_open_scratch(&w->db, &problem) ||
        !rsi_run_scenario(scenario, &request, &w->db).run || problem.status || fflush(NULL) != 0)
        _exit(RSI_EXIT_SYSTEM);
    send_database(w, true);
    _exit(RSI_EXIT_PASSED);
}

/* ---- In the batch ---- */

void rsi_worker_start(rsi_worker *worker, rsi_crew *crew, int64_t position,
                      const rs_scenario *scenario, rsi_scenario_request request)
{
    *worker = (rsi_worker){.state = RSI_GAVE_UP, .crew = crew, .printed = {tmpfile(), tmpfile()}};
    int ends[2];
    if (!worker->printed[0] || !worker->printed[1] || pipe(ends) != 0)
        return;
    work w = {.crew = crew, .position = position, .batch = getpid()};
    fflush(NULL);
    crew->working++;
    worker->process = fork();
    if (worker->process == 0) {
        close(ends[0]);
        fcntl(ends[1], F_SETFD, FD_CLOEXEC);
        dup2(fileno(worker->printed[0]), STDOUT_FILENO);
        dup2(fileno(worker->printed[1]), STDERR_FILENO);
        w.pipe = fdopen(ends[1], "w");
        work_on(&w, scenario, request);
    }
    close(ends[1]);
    if (worker->process < 0) {
        crew->working--;
        close(ends[0]);
        return;
    }
    worker->pipe = ends[0];
    worker->state = RSI_WORKING;
}

static void reap(rsi_worker *worker, rsi_worker_state state)
{
    kill(worker->process, SIGKILL);
    close(worker->pipe);
    while (waitpid(worker->process, NULL, 0) < 0 && errno == EINTR) {
    }
    worker->crew->working--;
    worker->state = state;
}

static bool read_all(int pipe, void *into, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t more = read(pipe, (char *)into + done, bytes - done);
        if (more == 0 || (more < 0 && errno != EINTR))
            return false;
        done += (size_t)rsi_max(more, 0);
    }
    return true;
}

static void drop_database(rsi_worker *worker)
{
    free((void *)worker->database.bytes);
    worker->database = (rsi_blob){0};
}

void rsi_worker_receive(rsi_worker *worker)
{
    heading head;
    drop_database(worker);
    void *bytes = read_all(worker->pipe, &head, sizeof head) ? malloc((size_t)head.bytes) : NULL;
    if (!bytes || !read_all(worker->pipe, bytes, (size_t)head.bytes)) {
        free(bytes);
        reap(worker, RSI_GAVE_UP);
        return;
    }
    worker->database = (rsi_blob){bytes, (size_t)head.bytes};
    if (head.is_last)
        reap(worker, RSI_FINISHED);
}

int64_t rsi_worker_store(rsi_worker *worker, rsi_db *db)
{
    rsi_db copy;
    rsi_merged merged = {0};
    if (rsi_db_open_bytes(&copy, worker->database, db->problem) && rsi_db_begin(db))
        merged = rsi_db_merge(db, &copy, 0);
    bool stored = rsi_db_commit(db);
    rsi_db_close(&copy);
    drop_database(worker);
    return stored ? merged.last : 0;
}

void rsi_worker_echo(const rsi_worker *worker)
{
    char text[4096];
    for (int i = 0; i < 2; i++) {
        rewind(worker->printed[i]);
        for (size_t length; (length = fread(text, 1, sizeof text, worker->printed[i])) > 0;)
            fwrite(text, 1, length, i == 0 ? stdout : stderr);
    }
}

void rsi_worker_end(rsi_worker *worker)
{
    if (worker->state == RSI_WORKING)
        reap(worker, RSI_GAVE_UP);
    drop_database(worker);
    for (int i = 0; i < 2; i++)
        if (worker->printed[i])
            fclose(worker->printed[i]);
    *worker = (rsi_worker){0};
}
