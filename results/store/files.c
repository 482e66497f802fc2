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
    if (input->size > 0)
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
    rsi_append(resolved, PATH_MAX, "/%s", basename(name));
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
        if (stat(path, &named) == 0 && fstat(stream, &own) == 0 && named.st_dev == own.st_dev &&
            named.st_ino == own.st_ino)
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

/* SQLite keeps a database's latest changes in files beside it. */
static bool belongs_to_database(const char *target, const char *database)
{
    static const char *const suffixes[] = {"", "-wal", "-shm", "-journal"};
    char resolved[PATH_MAX];
    if (!resolve(database, resolved) || strncmp(target, resolved, strlen(resolved)) != 0)
        return false;
    for (int i = 0; i < RSI_COUNT(suffixes); i++)
        if (strcmp(target + strlen(resolved), suffixes[i]) == 0)
            return true;
    return false;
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
    if (belongs_to_database(target, database))
        return rsi_reject(problem, "cannot write %s: it is the database", path);
    return access(dirname(target), W_OK) == 0 || rsi_file_problem(problem, "write", path);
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
        snprintf(output->temporary, sizeof output->temporary, "%s.%d.part", output->target,
                 (int)getpid());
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
