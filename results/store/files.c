#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "arithmetic.h"

bool rsi_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool rsi_input_open(rsi_input *input, const char *path, rsi_problem *problem)
{
    *input = (rsi_input){"", 0};
    struct stat status;
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) != 0) {
        rsi_file_problem(problem, "read", path);
    } else if (!S_ISREG(status.st_mode)) {
        rsi_reject(problem, "cannot read %s: it is not a regular file", path);
    } else if (status.st_size > 0) {
        void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
        if (bytes == MAP_FAILED)
            rsi_file_problem(problem, "read", path);
        else
            *input = (rsi_input){bytes, status.st_size};
    }
    if (file >= 0)
        close(file);
    return !problem->status;
}

void rsi_input_close(rsi_input *input)
{
    if (input->size > 0 && !input->borrowed)
        munmap((void *)input->bytes, (size_t)input->size);
    *input = (rsi_input){NULL, 0};
}

/* The path through any links, for a file that need not exist in a folder that must. */
static bool resolve(const char *path, char resolved[PATH_MAX])
{
    char folder[PATH_MAX], name[PATH_MAX];
    if (realpath(path, resolved))
        return true;
    snprintf(folder, sizeof folder, "%s", path);
    snprintf(name, sizeof name, "%s", path);
    if (errno != ENOENT || path[strlen(path) - 1] == '/' || !realpath(dirname(folder), resolved))
        return false;
    rsi_append(resolved, PATH_MAX, "%s%s", resolved[1] ? "/" : "", basename(name));
    return true;
}

static bool is_stream(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

/* The descriptor of standard output or error if the path leads to it, as /dev/stdout does, or -1.
 * Replacing that file would lose what else is printed there. */
static int own_stream(const char *path)
{
    struct stat named, own;
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        if (stat(path, &named) == 0 && fstat(stream, &own) == 0 && rsi_same_file(&named, &own))
            return stream;
    return -1;
}

static FILE *share_stream(int stream)
{
    fflush(stdout);
    int copy = fcntl(stream, F_DUPFD_CLOEXEC, 0);
    FILE *out = copy < 0 ? NULL : fdopen(copy, "w");
    if (copy >= 0 && !out)
        close(copy);
    return out;
}

/* SQLite keeps a database's latest changes in files beside it, and deletes what it finds there. */
static const char *const SUFFIXES[] = {"", "-journal", "-wal", "-shm"};

static bool is_database(const char *path)
{
    static const char magic[] = "SQLite format 3";
    char start[sizeof magic];
    int file = is_stream(path) ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool matches = read(file, start, sizeof start) == (ssize_t)sizeof start &&
                   memcmp(start, magic, sizeof magic) == 0;
    close(file);
    return matches;
}

/* Whether `path` ends in `suffix`, and what comes before it. */
static bool strip(const char *path, const char *suffix, char stem[PATH_MAX])
{
    int length = (int)strlen(path) - (int)strlen(suffix);
    snprintf(stem, PATH_MAX, "%.*s", length, path);
    return length > 0 && strcmp(path + length, suffix) == 0;
}

static bool spares_databases(const char *path, const char *target, const char *database,
                             rsi_problem *problem)
{
    char own[PATH_MAX], stem[PATH_MAX];
    bool has_own = resolve(database, own);
    for (int i = 0; i < RSI_COUNT(SUFFIXES); i++) {
        if (!strip(target, SUFFIXES[i], stem))
            continue;
        if (has_own && strcmp(stem, own) == 0)
            return rsi_reject(problem, "cannot write %s: it is the database", path);
        if (is_database(stem))
            return rsi_reject(problem, "cannot write %s: it is %s database, which would be lost",
                              path, i ? "part of a" : "a");
    }
    return true;
}

bool rsi_check_database_path(const char *path, rsi_problem *problem)
{
    /* SQLite's own limit is 512 bytes. Both leave room for "-journal". */
    enum { LONGEST_PATH = 512 - 8, LONGEST_NAME = NAME_MAX - 8 };
    char target[PATH_MAX], other[PATH_MAX + 8];
    if (!resolve(path, target))
        return rsi_file_problem(problem, "create", path);
    if (strlen(target) > LONGEST_PATH || strlen(strrchr(target, '/') + 1) > LONGEST_NAME)
        return rsi_reject(problem,
                          "a database's name may have at most %d bytes and its full path %d: %s",
                          LONGEST_NAME, LONGEST_PATH, target);

    /* Closing a file drops the process's locks on it, so the -shm of an open log is not read. */
    bool has_log = false;
    for (int i = 1; i < RSI_COUNT(SUFFIXES) && !has_log; i++) {
        snprintf(other, sizeof other, "%s%s", target, SUFFIXES[i]);
        if (is_database(other))
            return rsi_reject(problem, "opening %s would destroy the database %s; rename one", path,
                              other);
        has_log = strcmp(SUFFIXES[i], "-wal") == 0 && access(other, F_OK) == 0;
    }
    for (int i = 1; i < RSI_COUNT(SUFFIXES); i++)
        if (strip(target, SUFFIXES[i], other) && is_database(other))
            return rsi_reject(problem, "%s is a name that the database %s needs for itself", path,
                              other);
    return true;
}

bool rsi_output_check(const char *path, const char *database, rsi_problem *problem)
{
    char target[PATH_MAX];
    struct stat status;
    if (is_stream(path) || own_stream(path) >= 0)
        return true;
    if (!resolve(path, target))
        return rsi_file_problem(problem, "write", path);
    if (stat(target, &status) == 0 && S_ISDIR(status.st_mode))
        return rsi_reject(problem, "cannot write %s: it is a directory", path);
    if (!spares_databases(path, target, database, problem))
        return false;
    return access(dirname(target), W_OK) == 0 || rsi_file_problem(problem, "write", path);
}

static void name_temporary(rsi_output *output)
{
    enum { LONGEST_STEM = NAME_MAX - 16 };
    int64_t folder = strrchr(output->target, '/') + 1 - output->target;
    snprintf(output->temporary, sizeof output->temporary, "%.*s.%d.part",
             (int)(folder + LONGEST_STEM), output->target, (int)getpid());
}

bool rsi_output_open(rsi_output *output, const char *path, rsi_problem *problem)
{
    *output = (rsi_output){.path = path};
    if (problem->status)
        return false;
    int stream = own_stream(path);
    if (stream >= 0) {
        output->out = share_stream(stream);
    } else if (is_stream(path)) {
        output->out = fopen(path, "we");
    } else if (resolve(path, output->target)) {
        name_temporary(output);
        output->out = fopen(output->temporary, "wxe");
        struct stat former;
        if (output->out && stat(output->target, &former) == 0)
            fchmod(fileno(output->out), former.st_mode & ACCESSPERMS);
    }
    return output->out || rsi_file_problem(problem, "write", path);
}

bool rsi_output_close(rsi_output *output, rsi_problem *problem)
{
    if (!output->out)
        return false;
    bool intact = !ferror(output->out);
    if (fclose(output->out) != 0 || !intact)
        rsi_file_problem(problem, "write", output->path);
    if (*output->temporary && !problem->status && rename(output->temporary, output->target) != 0)
        rsi_file_problem(problem, "write", output->path);
    if (*output->temporary && problem->status)
        unlink(output->temporary);
    return !problem->status;
}
