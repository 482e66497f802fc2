#include "host.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "summary.h"

static bool is_terminal(int descriptor)
{
    const char *term = getenv("TERM");
    return isatty(descriptor) && !(term && strcmp(term, "dumb") == 0);
}

void rsi_host_begin(rsi_host *host, const char *program)
{
    const char *no_color = getenv("NO_COLOR"), *name = rsi_file_name(program);
    *host = (rsi_host){.program = name,
                       .typed_as = program,
                       .stored_as = *program == '/' ? name : program,
                       .screen = {stdout, is_terminal(STDOUT_FILENO) && !(no_color && *no_color)},
                       .interactive = is_terminal(STDERR_FILENO)};
    signal(SIGXFSZ, SIG_IGN); /* a file over its size limit is an error like a full disk */
}

bool rsi_host_prepare_to_run(rsi_host *host, rsi_problem *problem)
{
    if (!host->prepared && rsi_describe_machine(&host->machine, problem)) {
        rsi_catch_interrupts(&host->former_signals);
        host->prepared = true;
    }
    return host->prepared;
}

static void while_locked(rsi_db *db, bool first)
{
    if (rsi_interrupted()) {
        db->problem->lasting = true;
        rsi_complain(db->problem, RS_ERR_INTERRUPTED, "interrupted while waiting to write to %s",
                     db->path);
    } else if (first) {
        fputs(is_terminal(STDERR_FILENO) ? "\r\033[K" : "", stderr); /* over a progress bar */
        fputs("Another process has locked ", stderr);
        rsi_print_text(stderr, db->path, NULL);
        fputs("; waiting up to a minute for it.\n", stderr);
    }
}

bool rsi_host_open(rsi_db *db, const char *path, bool to_write, rsi_problem *problem)
{
    *db = (rsi_db){.path = path, .problem = problem, .while_locked = while_locked};
    return rsi_db_open(db, to_write);
}

void rsi_host_outlive_reader(rsi_host *host)
{
    signal(SIGPIPE, SIG_IGN);
    host->outlives_reader = true;
}

bool rsi_host_lost_output(const rsi_host *host)
{
    if (!ferror(stdout))
        return false;
    struct pollfd out = {.fd = STDOUT_FILENO};
    bool reader_left = poll(&out, 1, 0) > 0 && (out.revents & (POLLERR | POLLHUP));
    return !(reader_left && host->outlives_reader);
}

static bool interrupted(void *progress)
{
    return rsi_interrupted();
}

static void show_step(void *progress, int64_t done, int64_t total)
{
    rsi_progress_show(progress, "step", done, total);
}

rsi_monitor rsi_host_monitor(rsi_progress *progress)
{
    return (rsi_monitor){interrupted, progress ? show_step : NULL, progress};
}

void rsi_print_run(const rsi_host *host, rsi_db *db, int64_t run, bool as_json, bool whole)
{
    if (!run || db->problem->status)
        return;
    if (as_json)
        rsi_print_json(db, host->screen.out, rsi_summary_json(db, run));
    else
        rsi_print_summary(db, host->screen, run, whole);
}

int rsi_exit_status(rsi_verdict verdict)
{
    if (verdict == RSI_INTERRUPTED)
        return RSI_EXIT_INTERRUPTED;
    return verdict == RSI_FAIL ? RSI_EXIT_FINDING : RSI_EXIT_PASSED;
}

int rsi_host_end(const rsi_host *host, rsi_problem *problem, int status)
{
    if (host->prepared)
        rsi_release_interrupts(&host->former_signals);
    return rsi_host_conclude(host, problem, status);
}

int rsi_host_conclude(const rsi_host *host, rsi_problem *problem, int status)
{
    fflush(stdout);
    if (rsi_host_lost_output(host))
        rsi_file_problem(problem, "write", "standard output");
    if (!problem->status)
        return status;
    fprintf(stderr, "%s: ", host->program);
    rsi_print_text(stderr, problem->text, NULL);
    fputc('\n', stderr);
    if (problem->status == RS_ERR_INTERRUPTED)
        return RSI_EXIT_INTERRUPTED;
    return problem->status == RS_ERR_INVALID ? RSI_EXIT_USAGE : RSI_EXIT_SYSTEM;
}
