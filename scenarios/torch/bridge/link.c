#include "link.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "json_text.h"
#include "layer.h"
#include "machine.h"
#include "platform.h"
#include "remote.h"

/* A process that makes no request may be computing, or waiting for another on a file or a lock.
 * These times decide only who runs when; no result depends on them, unless a script's ranks race
 * for the store across a long sleep. */
static const double LOOK_SECONDS = 0.02;  /* between looks at it */
static const double ASLEEP_TO_STALL = 1;  /* then the others stop reckoning with it */
static const double BUSY_TO_STEP_OUT = 5; /* it may be spinning */
static const double BUSY_TO_STALL = 30;
static const double FAILING_TO_STALL = 5; /* its time to meet an error of its own */

typedef struct {
    double began, looked, last_busy;
    bool was_asleep, away, stalled;
} silence;

static bool is_overdue(rsi_link *link, rs_rank *rank, double now)
{
    if (!link->failing_since && rsi_world_is_failing(rank))
        link->failing_since = now;
    return link->failing_since && now - link->failing_since > FAILING_TO_STALL;
}

static void look_at_process(rsi_link *link, rs_rank *rank, silence *so_far, double now)
{
    bool asleep = !rsi_process_is_running(link->pid);
    if (!asleep && !so_far->was_asleep) /* one that polls is awake now and then */
        so_far->last_busy = now;
    so_far->was_asleep = asleep;
    so_far->looked = now;

    double silent = now - so_far->began;
    if (!so_far->away && (asleep || link->failing_since || silent > BUSY_TO_STEP_OUT)) {
        rsi_rank_step_out(rank);
        so_far->away = true;
    }
    bool long_asleep = now - so_far->last_busy > ASLEEP_TO_STALL;
    if (so_far->away &&
        (so_far->stalled || long_asleep || silent > BUSY_TO_STALL || is_overdue(link, rank, now))) {
        rsi_rank_stall(rank, long_asleep);
        so_far->stalled = true;
    }
}

/* False if the process has gone. */
static bool read_more(rsi_link *link, rs_rank *rank)
{
    if (link->length == link->capacity) {
        size_t capacity = 2 * link->capacity + 1024;
        char *grown = realloc(link->received, capacity);
        if (!grown)
            return !rs_rank_fail(rank, RS_ERR_SYSTEM, "out of memory");
        link->received = grown;
        link->capacity = capacity;
    }
    ssize_t count =
        read(link->socket, link->received + link->length, link->capacity - link->length);
    link->length += count > 0 ? (size_t)count : 0;
    return count > 0 || (count < 0 && errno == EINTR);
}

static bool has_line(const rsi_link *link)
{
    return link->length > 0 && link->received[link->length - 1] == '\n';
}

json_t *rsi_link_receive(rsi_link *link, rs_rank *rank)
{
    double now = rsi_seconds();
    silence so_far = {.began = now, .looked = now, .last_busy = now};
    bool alive = true;
    for (link->length = 0; alive && !has_line(link) && !rs_rank_status(rank);) {
        /* The socket comes first, so that all output from before a request is seen with it. */
        struct pollfd ready[] = {{is_overdue(link, rank, now) ? -1 : link->socket, POLLIN},
                                 {rsi_stream_source(&link->output, 0), POLLIN},
                                 {rsi_stream_source(&link->output, 1), POLLIN}};
        poll(ready, 3, (int)(1000 * LOOK_SECONDS) * (so_far.stalled ? 5 : 1));
        if (ready[1].revents || ready[2].revents)
            rsi_streams_read(&link->output);
        now = rsi_seconds();
        if (ready[0].revents)
            alive = read_more(link, rank);
        else if (now - so_far.looked >= LOOK_SECONDS)
            look_at_process(link, rank, &so_far, now);
    }
    if (so_far.away)
        rsi_rank_step_in(rank);
    if (!has_line(link) || rs_rank_status(rank))
        return NULL;

    json_error_t error;
    json_t *request = json_loadb(link->received, link->length, JSON_ALLOW_NUL, &error);
    if (!request)
        rsi_fail(rank, RS_ERR_SYSTEM, "cannot read a request of the script's: %s", error.text);
    return request;
}

/* A process that has gone is noticed at the next receive. */
static void send_all(int socket, const char *bytes, size_t count)
{
    while (count > 0) {
        ssize_t sent = send(socket, bytes, count, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return;
        bytes += sent > 0 ? sent : 0;
        count -= sent > 0 ? (size_t)sent : 0;
    }
}

void rsi_link_reply(rsi_link *link, rs_rank *rank, const json_t *reply)
{
    if (!reply) {
        send_all(link->socket, "{}\n", 3);
        return;
    }
    char *text = rsi_json_dump(reply, JSON_COMPACT);
    if (!text) {
        rs_rank_fail(rank, RS_ERR_SYSTEM, "out of memory");
        return;
    }
    size_t length = strlen(text);
    text[length] = '\n';
    send_all(link->socket, text, length + 1);
    free(text);
}

void rsi_link_map(rsi_link *link, rs_rank *rank, int64_t offset, int64_t bytes)
{
    rsi_shared_window *windows =
        realloc(link->windows, (size_t)(link->window_count + 1) * sizeof *windows);
    link->windows = windows ? windows : link->windows;
    char *address =
        mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_SHARED, link->memory, (off_t)offset);
    if (windows && address != MAP_FAILED) {
        windows[link->window_count++] = (rsi_shared_window){offset, bytes, address};
        return;
    }
    if (address != MAP_FAILED)
        munmap(address, (size_t)bytes);
    rsi_fail(rank, RS_ERR_SYSTEM, "out of memory: the system refused to share %s",
             rsi_bytes_text((double)bytes).text);
}

void *rsi_link_address(const rsi_link *link, int64_t offset)
{
    for (const rsi_shared_window *w = link->windows; w < link->windows + link->window_count; w++)
        if (offset >= w->offset && offset < w->offset + w->bytes)
            return w->address + (offset - w->offset);
    return NULL;
}

void rsi_link_hang_up(const rsi_link *link)
{
    if (link->is_open)
        shutdown(link->socket, SHUT_RDWR);
}

void rsi_link_free(rsi_link *link)
{
    for (int i = 0; i < link->window_count; i++)
        munmap(link->windows[i].address, (size_t)link->windows[i].bytes);
    free(link->windows);
    free(link->received);
    rsi_streams_free(&link->output);
}
