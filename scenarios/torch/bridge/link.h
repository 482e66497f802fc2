/* What ties a rank's thread to its process: a socket, shared memory, and the process's output. */
#ifndef RSI_LINK_H
#define RSI_LINK_H

#include <jansson.h>
#include <ranksim/world.h>
#include <sys/types.h>

#include "output.h"

typedef struct {
    int64_t offset, bytes;
    char *address;
} rsi_shared_window;

/* Begin with zeros. The descriptors stay the launcher's. */
typedef struct {
    bool is_open;
    int socket, memory;
    pid_t pid;
    rsi_rank_output output;

    char *received;
    size_t length, capacity;
    rsi_shared_window *windows;
    int window_count;
    double failing_since; /* when it first saw that its world would fail, or 0 */
} rsi_link;

/* The next request. NULL if the process has gone, or if the rank has failed. While the process
 * sleeps, or is silent for long, other ranks get its permit. */
json_t *rsi_link_receive(rsi_link *link, rs_rank *rank);

/* NULL is the empty reply. */
void rsi_link_reply(rsi_link *link, rs_rank *rank, const json_t *reply);

void rsi_link_map(rsi_link *link, rs_rank *rank, int64_t offset, int64_t bytes);

/* NULL if that offset is not mapped. */
void *rsi_link_address(const rsi_link *link, int64_t offset);

/* Tells the process that the run is over. */
void rsi_link_hang_up(const rsi_link *link);

/* Only once the world has stopped, since a peer may be using the memory. */
void rsi_link_free(rsi_link *link);

#endif
