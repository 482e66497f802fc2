#include "piped.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "arithmetic.h"

enum { FIRST_BYTES = 1 << 16, MOST_BYTES = 1 << 30, MILLISECONDS_FOR_A_WRITER = 3000 };

struct rsi_pipes {
    rsi_pipes *next;
    struct stat identity;
    char *bytes;
    int64_t room;
    rsi_input input;
};

static bool make_room(rsi_pipes *pipe, rsi_problem *problem)
{
    if (pipe->input.size < pipe->room)
        return true;
    int64_t room = rsi_min(rsi_max(2 * pipe->room, FIRST_BYTES), MOST_BYTES + 1);
    char *bytes = realloc(pipe->bytes, (size_t)room);
    if (!bytes)
        return rsi_out_of_memory(problem);
    pipe->input.bytes = pipe->bytes = bytes;
    pipe->room = room;
    return true;
}

static void read_to_the_end(rsi_pipes *pipe, int file, const char *path, rsi_problem *problem)
{
    /* A named pipe reads as empty until a writer opens it, so wait a while for one. */
    struct pollfd readable = {.fd = file, .events = POLLIN};
    poll(&readable, 1, MILLISECONDS_FOR_A_WRITER);
    int64_t *size = &pipe->input.size;
    while (!problem->status && make_room(pipe, problem)) {
        ssize_t count = read(file, pipe->bytes + *size, (size_t)(pipe->room - *size));
        if (count == 0)
            break;
        if (count > 0)
            *size += count;
        else if (errno == EAGAIN || errno == EINTR)
            poll(&readable, 1, -1);
        else
            rsi_file_problem(problem, "read", path);
        if (*size > MOST_BYTES)
            rsi_reject(problem, "cannot read %s: a pipe may give at most 1 GiB; use a file", path);
    }
    if (*size == 0)
        rsi_reject(problem, "cannot read %s: nothing was written to the pipe", path);
}

/* Standard input cannot be opened again if it is a socket, or another user's pipe. */
static int open_pipe(const char *path, const struct stat *status)
{
    struct stat own;
    if (fstat(STDIN_FILENO, &own) == 0 && rsi_same_file(&own, status))
        return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

const rsi_input *rsi_read_pipe(rsi_pipes **pipes, const char *path, rsi_problem *problem)
{
    struct stat status;
    if (problem->status || stat(path, &status) != 0 ||
        !(S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
        return NULL;
    for (const rsi_pipes *known = *pipes; known; known = known->next)
        if (rsi_same_file(&known->identity, &status))
            return &known->input;

    rsi_pipes *pipe = malloc(sizeof *pipe);
    if (!pipe) {
        rsi_out_of_memory(problem);
        return NULL;
    }
    *pipe = (rsi_pipes){.next = *pipes, .identity = status, .input = {.borrowed = true}};
    *pipes = pipe;
    int file = open_pipe(path, &status);
    if (file < 0) {
        rsi_file_problem(problem, "read", path);
        return NULL;
    }
    read_to_the_end(pipe, file, path, problem);
    close(file);
    return problem->status ? NULL : &pipe->input;
}

void rsi_free_pipes(rsi_pipes *pipes)
{
    for (rsi_pipes *next; pipes; pipes = next) {
        next = pipes->next;
        free(pipes->bytes);
        free(pipes);
    }
}
