#include "signals.h"

#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

/* The second after the first Ctrl-C, or 0. A signal handler has no other way to say so. */
static atomic_long interrupted_at;

static void on_interrupt(int signal_number)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long first = interrupted_at;
    /* Asked again, later: some rank is in code that never calls us. */
    if (first && now.tv_sec > first)
        _exit(128 + SIGINT);
    interrupted_at = first ? first : now.tv_sec + 1;
}

bool rsi_interrupted(void)
{
    return interrupted_at != 0;
}

void rsi_catch_interrupts(rsi_signals *former)
{
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    interrupted_at = 0;
    sigaction(SIGINT, &action, &former->interrupt);
    sigaction(SIGTERM, &action, &former->terminate);
}

void rsi_release_interrupts(const rsi_signals *former)
{
    if (rsi_interrupted())
        return; /* the process is on its way out, and a second signal must not change its status */
    sigaction(SIGINT, &former->interrupt, NULL);
    sigaction(SIGTERM, &former->terminate, NULL);
}
