#include "host.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "files.h"

/* When the first Ctrl-C came, in seconds, or 0. A signal handler has no other way to say so. */
static atomic_long interrupted_at;

static void on_interrupt(int signal_number)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long first = interrupted_at;
    /* Asked again, later: some rank is in code that never calls us. */
    if (first && now.tv_sec > first)
        _exit(RSI_EXIT_INTERRUPTED);
    interrupted_at = first ? first : now.tv_sec + 1;
}

bool rsi_interrupted(void)
{
    return interrupted_at != 0;
}

static bool is_terminal(int descriptor)
{
    const char *term = getenv("TERM");
    return isatty(descriptor) && !(term && strcmp(term, "dumb") == 0);
}

void rsi_host_begin(rsi_host *host, const char *program)
{
    const char *no_color = getenv("NO_COLOR"), *slash = strrchr(program, '/');
    const char *name = slash ? slash + 1 : program;
    *host = (rsi_host){name,
                       program,
                       *program == '/' ? name : program,
                       {stdout, is_terminal(STDOUT_FILENO) && !(no_color && *no_color)},
                       is_terminal(STDERR_FILENO)};
    signal(SIGXFSZ, SIG_IGN); /* a file over its size limit is an error like a full disk */
}

/* There may be no /proc, but a passing failure must not make the build look like another. */
static uint64_t hash_file(const char *path, uint64_t seed, rsi_problem *problem)
{
    rsi_problem unreadable = {0};
    rsi_input file;
    if (!rsi_input_open(&file, path, &unreadable) && unreadable.status == RS_ERR_SYSTEM)
        rsi_complain(problem, RS_ERR_SYSTEM, "%s", unreadable.text);
    seed = XXH3_64bits_withSeed(file.bytes, (size_t)file.size, seed);
    rsi_input_close(&file);
    return seed;
}

static void read_cpu(char *name, size_t size)
{
    snprintf(name, size, "unknown CPU");
    FILE *info = fopen("/proc/cpuinfo", "re");
    char line[256], family[16] = "";
    while (info && fgets(line, sizeof line, info)) {
        line[strcspn(line, "\n")] = '\0';
        const char *value = strstr(line, ": ");
        if (value && strncmp(line, "cpu family", 10) == 0)
            snprintf(family, sizeof family, " (family %s)", value + 2);
        if (value && strncmp(line, "model name", 10) == 0) {
            snprintf(name, size, "%s%s", value + 2, family);
            break;
        }
    }
    if (info)
        fclose(info);
}

bool rsi_host_prepare_to_run(rsi_host *host, rsi_problem *problem)
{
    if (*host->build)
        return true;
    Dl_info library;
    uint64_t hash = hash_file("/proc/self/exe", 0, problem);
    if (dladdr(&interrupted_at, &library) && strstr(library.dli_fname, "libranksim"))
        hash = hash_file(library.dli_fname, hash, problem);
    if (problem->status)
        return false;
    snprintf(host->build, sizeof host->build, "%012" PRIx64, hash >> 16);
    read_cpu(host->cpu, sizeof host->cpu);

    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    return true;
}

int rsi_host_end(const rsi_host *host, rsi_problem *problem, int status)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        rsi_file_problem(problem, "write", "standard output");
    if (!problem->status)
        return status;
    fprintf(stderr, "%s: ", host->program);
    rsi_print_text(stderr, problem->text, NULL);
    fputc('\n', stderr);
    return problem->status == RS_ERR_INVALID ? RSI_EXIT_USAGE : RSI_EXIT_SYSTEM;
}

double rsi_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

rsi_progress rsi_progress_begin(const rsi_host *host)
{
    return (rsi_progress){host && host->interactive ? host : NULL, rsi_seconds(), 0};
}

void rsi_progress_show(rsi_progress *progress, const char *unit, int64_t done, int64_t total)
{
    enum { WIDTH = 24 };
    double now = progress->host ? rsi_seconds() : 0;
    if (!progress->host || now - progress->drawn < 0.1)
        return;
    progress->drawn = now;
    fputs("\r\033[K", stderr);
    if (total <= 0) {
        fprintf(stderr, "%s %" PRId64, unit, done);
        return;
    }
    int filled = (int)(WIDTH * done / total);
    fprintf(stderr, "[%.*s%.*s] %s %" PRId64 "/%" PRId64, filled, "########################",
            WIDTH - filled, "........................", unit, done, total);
    int64_t left =
        done ? (int64_t)((now - progress->started) / (double)done * (double)(total - done) + 1) : 0;
    if (done)
        fprintf(stderr, ", %" PRId64 ":%02" PRId64 " left", left / 60, left % 60);
}

void rsi_progress_clear(rsi_progress *progress)
{
    if (progress->host && progress->drawn > 0)
        fputs("\r\033[K", stderr);
    progress->drawn = 0;
}
