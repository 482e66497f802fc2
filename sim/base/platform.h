/* What Linux and macOS, or their CPUs, do differently. Other code keeps to what all have. */
#ifndef RSI_PLATFORM_H
#define RSI_PLATFORM_H

#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/types.h>
#include <time.h>

#include "text.h"

/* Files hold numbers as they lie in memory. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ranksim needs a little-endian machine");

#ifdef __APPLE__
#define RSI_LIBRARY_SUFFIX ".dylib"
typedef struct { /* its sem_init always fails */
    pthread_mutex_t lock;
    pthread_cond_t posted;
    unsigned count;
} rsi_semaphore;
#else
#define RSI_LIBRARY_SUFFIX ".so"
typedef sem_t rsi_semaphore;
#endif

void rsi_semaphore_init(rsi_semaphore *semaphore, unsigned count);
void rsi_semaphore_destroy(rsi_semaphore *semaphore);
void rsi_semaphore_post(rsi_semaphore *semaphore);
void rsi_semaphore_wait(rsi_semaphore *semaphore); /* a signal does not end it */

/* ---- The machine ---- */

/* Names the running kernel, so containers on one machine get the same. Empty if it is unknown. */
rsi_phrase rsi_boot_id(void);

rsi_phrase rsi_cpu_name(void);

/* Those that this process may be scheduled on. */
int64_t rsi_allowed_cores(void);

/* ---- Processes ---- */

/* A path by which the running program can be opened. It may be a link, or lead nowhere. */
void rsi_program_path(char path[PATH_MAX]);

/* Whether it computes, as opposed to sleeping or having ended. */
bool rsi_process_is_running(pid_t pid);

/* The clock of another process's CPU time. False if there is none. */
bool rsi_process_clock(pid_t pid, clockid_t *clock);

/* ---- Memory ---- */

void rsi_advise_huge_pages(void *pages, size_t bytes, bool wanted);

/* Gives anonymous pages back to the system. They then read as zeros. */
void rsi_discard_pages(void *pages, size_t bytes);

/* Where malloc reserves address space for each of several arenas, it keeps to this many. */
void rsi_limit_malloc_arenas(int count);

/* Of this process; 0 if unknown. */
int rsi_thread_count(void);

/* Where the system offers it, has this process killed when its parent ends. */
void rsi_end_with_parent(void);

/* Where the C library offers it, has exit call the handler with its status. */
void rsi_watch_exit(void (*handler)(int status, void *unused));

/* A hint that this many threads of the process may wait at once. */
void rsi_expect_waiting_threads(int count);

/* memcpy, for a destination that would have left the cache before it is read. */
void rsi_copy_past_cache(void *to, const void *from, size_t bytes);

#endif
