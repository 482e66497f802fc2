#include "progress.h"

#include <inttypes.h>
#include <stdio.h>

#include "machine.h"

rsi_progress rsi_progress_begin(bool shown)
{
    return (rsi_progress){shown, rsi_seconds(), 0};
}

void rsi_progress_show(rsi_progress *progress, const char *unit, int64_t done, int64_t total)
{
    enum { WIDTH = 24 };
    double now = progress->shown ? rsi_seconds() : 0;
    if (!progress->shown || now - progress->drawn < 0.1)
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
    if (progress->shown && progress->drawn > 0)
        fputs("\r\033[K", stderr);
    progress->drawn = 0;
}
