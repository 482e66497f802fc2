#include "worker.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform.h"

/* The database's bytes follow. */
typedef struct {
    int64_t bytes;
    rsi_worker_state state;
    rsi_problem problem;
} heading;

rsi_crew *rsi_crew_new(int cores, int most_workers)
{
    rsi_crew *crew =
        mmap(NULL, sizeof *crew, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (crew == MAP_FAILED)
        return NULL;
    crew->cores = cores;
    crew->most_workers = most_workers;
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
    rsi_problem problem;
    double started, next_copy;
} work;

static void send_news(work *w, rsi_worker_state state)
{
    sqlite3_int64 bytes = 0;
    bool has_run = state != RSI_GAVE_UP && w->db.written;
    void *database = has_run ? sqlite3_serialize(w->db.handle, "main", &bytes, 0) : NULL;
    heading head = {database ? bytes : 0, has_run && !database ? RSI_GAVE_UP : state, w->problem};
    fwrite(&head, sizeof head, 1, w->pipe);
    if (database)
        fwrite(database, (size_t)bytes, 1, w->pipe);
    fflush(w->pipe);
    sqlite3_free(database);
    if (head.state != RSI_WORKING)
        _exit(RSI_EXIT_PASSED);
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
        send_news(w, RSI_WORKING);
        w->next_copy = now + fmax(0.5, (now - w->started) / 4);
    }
}

static int share_of_cores(void *arg)
{
    const rsi_crew *crew = ((const work *)arg)->crew;
    return crew->cores / (int)rsi_max(crew->working, 1);
}

static void work_on(work *w, const rs_scenario *scenario, rsi_scenario_request request)
{
    rsi_end_with_parent();
    sqlite3_randomness(0, NULL); /* or all workers would draw one UUID */
    request.monitor = (rsi_monitor){is_interrupted, report_progress, w, share_of_cores};
    request.memory_parts = w->crew->most_workers;
    w->started = rsi_seconds();
    w->next_copy = w->started + 0.5;
    if (rsi_db_open_scratch(&w->db, &w->problem))
        rsi_run_scenario(scenario, &request, &w->db);
    fflush(NULL);
    send_news(w, w->problem.status == RS_ERR_SYSTEM ? RSI_GAVE_UP : RSI_FINISHED);
}

/* ---- In the batch ---- */

/* A thread is still counted for a moment after it has been joined. */
static bool is_the_only_thread(void)
{
    for (int tries = 0; tries < 20; tries++, usleep(100))
        if (rsi_thread_count() <= 1)
            return true;
    return false;
}

static void redirect_output(const rsi_worker *worker)
{
    if (isatty(STDOUT_FILENO))
        setvbuf(stdout, NULL, _IOLBF, 0);
    dup2(fileno(worker->captures[0].file), STDOUT_FILENO);
    dup2(fileno(worker->captures[1].file), STDERR_FILENO);
}

void rsi_worker_start(rsi_worker *worker, rsi_crew *crew, int64_t position,
                      const rs_scenario *scenario, rsi_scenario_request request)
{
    *worker = (rsi_worker){.state = RSI_GAVE_UP, .crew = crew, .process = -1};
    for (int i = 0; i < 2; i++)
        worker->captures[i] = (rsi_capture){.file = tmpfile(), .unprinted = sqlite3_str_new(NULL)};
    int ends[2];
    if (!worker->captures[0].file || !worker->captures[1].file || !is_the_only_thread() ||
        pipe(ends) != 0)
        return;
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    work w = {.crew = crew, .position = position, .batch = getpid(), .pipe = fdopen(ends[1], "w")};
    fflush(NULL);
    crew->working++;
    worker->process = w.pipe ? fork() : -1;
    if (worker->process == 0) {
        close(ends[0]);
        redirect_output(worker);
        work_on(&w, scenario, request);
    }
    (void)(w.pipe ? fclose(w.pipe) : close(ends[1]));
    if (worker->process < 0) {
        crew->working--;
        close(ends[0]);
        return;
    }
    worker->pipe = ends[0];
    worker->state = RSI_WORKING;
}

static void take_output(rsi_capture *capture, bool is_last)
{
    char text[4096];
    for (ssize_t length; capture->file && (length = pread(fileno(capture->file), text, sizeof text,
                                                          capture->taken)) > 0;
         capture->taken += length)
        sqlite3_str_append(capture->unprinted, text, (int)length);
    if (is_last && capture->file) {
        fclose(capture->file);
        capture->file = NULL;
    }
}

/* SIGKILL is how the system answers a lack of memory. */
static void reap(rsi_worker *worker, rsi_worker_state state)
{
    int *status = &worker->wait_status;
    *status = -1;
    close(worker->pipe);
    while (waitpid(worker->process, status, 0) < 0 && errno == EINTR) {
    }
    bool was_killed = *status != -1 && WIFSIGNALED(*status) && WTERMSIG(*status) == SIGKILL;
    worker->state = state == RSI_CRASHED && was_killed ? RSI_GAVE_UP : state;
    worker->crew->working--;
    for (int i = 0; i < 2; i++)
        take_output(&worker->captures[i], true);
}

static void dismiss(rsi_worker *worker)
{
    kill(worker->process, SIGKILL);
    reap(worker, RSI_GAVE_UP);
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
    if (!read_all(worker->pipe, &head, sizeof head)) {
        reap(worker, RSI_CRASHED);
        return;
    }
    drop_database(worker);
    void *bytes = head.bytes ? malloc((size_t)head.bytes) : NULL;
    worker->database = (rsi_blob){bytes, (size_t)head.bytes};
    worker->problem = head.problem;
    if (head.bytes && !bytes) {
        dismiss(worker);
    } else if (!read_all(worker->pipe, bytes, (size_t)head.bytes)) {
        drop_database(worker);
        reap(worker, RSI_CRASHED);
    } else if (head.state != RSI_WORKING) {
        reap(worker, head.state);
    }
}

size_t rsi_worker_holds(const rsi_worker *worker)
{
    return worker->database.size + (size_t)sqlite3_str_length(worker->captures[0].unprinted) +
           (size_t)sqlite3_str_length(worker->captures[1].unprinted);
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

void rsi_worker_echo(rsi_worker *worker)
{
    for (int i = 0; i < 2; i++) {
        sqlite3_str *text = worker->captures[i].unprinted;
        FILE *out = i == 0 ? stdout : stderr;
        take_output(&worker->captures[i], false);
        if (sqlite3_str_length(text) == 0)
            continue;
        fwrite(sqlite3_str_value(text), 1, (size_t)sqlite3_str_length(text), out);
        fflush(out);
        sqlite3_str_reset(text);
    }
}

void rsi_repeat_crash(const rsi_worker *worker, const char *case_name)
{
    int status = worker->wait_status;
    fflush(NULL);
    fputs("This case has crashed, or has called exit: ", stderr);
    rsi_print_text(stderr, case_name, NULL);
    fputc('\n', stderr);
    if (status != -1 && WIFSIGNALED(status)) {
        signal(WTERMSIG(status), SIG_DFL);
        raise(WTERMSIG(status));
    }
    if (status == -1 || !WIFEXITED(status))
        _exit(RSI_EXIT_SYSTEM);
    _exit(WEXITSTATUS(status) ? WEXITSTATUS(status) : RSI_EXIT_FINDING);
}

void rsi_worker_end(rsi_worker *worker)
{
    if (worker->state == RSI_WORKING)
        dismiss(worker);
    drop_database(worker);
    for (int i = 0; i < 2; i++) {
        take_output(&worker->captures[i], true);
        sqlite3_free(sqlite3_str_finish(worker->captures[i].unprinted));
    }
    *worker = (rsi_worker){0};
}
