#include "output.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

enum { LONGEST_LINE = 1 << 20, CHUNK = 1 << 16 };

typedef struct line {
    STAILQ_ENTRY(line) link;
    int64_t time;
    int to;
    size_t length;
    char text[];
} line;

typedef struct {
    int64_t time; /* INT64_MAX once it can print no more */
    STAILQ_HEAD(, line) lines;
} speaker;

struct rsi_merge {
    pthread_mutex_t lock;
    int ranks;
    int64_t held; /* lines */
    speaker of[];
};

/* Output that nobody reads any more is no reason to stop a run. */
static void write_all(int to, const char *bytes, size_t count)
{
    while (count > 0) {
        ssize_t written = write(to, bytes, count);
        if (written < 0 && errno != EINTR)
            return;
        bytes += written > 0 ? written : 0;
        count -= written > 0 ? (size_t)written : 0;
    }
}

rsi_merge *rsi_merge_new(int ranks)
{
    rsi_merge *merge = calloc(1, sizeof *merge + (size_t)ranks * sizeof(speaker));
    if (!merge)
        return NULL;
    pthread_mutex_init(&merge->lock, NULL);
    merge->ranks = ranks;
    for (int i = 0; i < ranks; i++) {
        merge->of[i].time = INT64_MAX;
        STAILQ_INIT(&merge->of[i].lines);
    }
    return merge;
}

void rsi_merge_include(rsi_merge *merge, int rank)
{
    if (rank >= 0 && rank < merge->ranks)
        merge->of[rank].time = 0;
}

static int64_t next_time(const speaker *rank)
{
    return STAILQ_EMPTY(&rank->lines) ? rank->time : STAILQ_FIRST(&rank->lines)->time;
}

/* Locked. The rank whose next line is the earliest, or NULL if that line is yet to come. */
static speaker *next_speaker(rsi_merge *merge)
{
    speaker *first = NULL;
    for (speaker *rank = merge->of; rank < merge->of + merge->ranks; rank++) {
        bool is_through = rank->time == INT64_MAX && STAILQ_EMPTY(&rank->lines);
        if (!is_through && (!first || next_time(rank) < next_time(first)))
            first = rank;
    }
    return first && !STAILQ_EMPTY(&first->lines) ? first : NULL;
}

/* Locked. */
static void print_due_lines(rsi_merge *merge)
{
    for (speaker *rank; merge->held > 0 && (rank = next_speaker(merge)); merge->held--) {
        line *due = STAILQ_FIRST(&rank->lines);
        STAILQ_REMOVE_HEAD(&rank->lines, link);
        write_all(due->to, due->text, due->length);
        free(due);
    }
}

void rsi_merge_end(rsi_merge *merge)
{
    if (!merge)
        return;
    for (int i = 0; i < merge->ranks; i++)
        merge->of[i].time = INT64_MAX;
    print_due_lines(merge);
    pthread_mutex_destroy(&merge->lock);
    free(merge);
}

void rsi_streams_advance(rsi_rank_output *output, int64_t time)
{
    if (!output->merge)
        return;
    pthread_mutex_lock(&output->merge->lock);
    output->merge->of[output->rank].time = time;
    print_due_lines(output->merge);
    pthread_mutex_unlock(&output->merge->lock);
}

/* Without memory to hold it back, a line goes out at once. */
static void end_line(rsi_rank_output *output, rsi_stream *stream, const char *rest, size_t count)
{
    size_t prefix = strlen(stream->prefix), length = prefix + stream->length + count;
    line *whole = malloc(sizeof *whole + length);
    if (whole) {
        *whole = (line){.to = stream->to, .length = length};
        memcpy(whole->text, stream->prefix, prefix);
        if (stream->length)
            memcpy(whole->text + prefix, stream->line, stream->length);
        memcpy(whole->text + length - count, rest, count);

        rsi_merge *merge = output->merge;
        pthread_mutex_lock(&merge->lock);
        whole->time = merge->of[output->rank].time;
        STAILQ_INSERT_TAIL(&merge->of[output->rank].lines, whole, link);
        merge->held++;
        print_due_lines(merge);
        pthread_mutex_unlock(&merge->lock);
    } else {
        write_all(stream->to, stream->line, stream->length);
        write_all(stream->to, rest, count);
    }
    stream->length = 0;
}

static void show(rsi_rank_output *output, rsi_stream *stream, const char *bytes, size_t count)
{
    for (const char *end; (end = memchr(bytes, '\n', count)); bytes = end + 1) {
        end_line(output, stream, bytes, (size_t)(end + 1 - bytes));
        count -= (size_t)(end + 1 - bytes);
    }
    if (count == 0)
        return;
    char *grown =
        stream->length < LONGEST_LINE ? realloc(stream->line, stream->length + count) : NULL;
    if (!grown) {
        end_line(output, stream, bytes, count);
        return;
    }
    stream->line = grown;
    memcpy(grown + stream->length, bytes, count);
    stream->length += count;
}

static void hide(rsi_rank_output *output, const char *bytes, size_t count)
{
    if (!output->hidden)
        output->hidden = calloc(RSI_HIDDEN_TAIL + 1, 1);
    if (!output->hidden)
        return;
    size_t had = strlen(output->hidden), taken = count < RSI_HIDDEN_TAIL ? count : RSI_HIDDEN_TAIL;
    size_t kept = had < RSI_HIDDEN_TAIL - taken ? had : RSI_HIDDEN_TAIL - taken;
    output->hidden_is_cut |= kept + taken < had + count;
    memmove(output->hidden, output->hidden + had - kept, kept);
    for (size_t i = 0; i < taken; i++)
        output->hidden[kept + i] =
            (char)(bytes[count - taken + i] ? bytes[count - taken + i] : '?');
    output->hidden[kept + taken] = '\0';
}

int rsi_stream_source(const rsi_rank_output *output, int stream)
{
    return output->streams[stream].is_open ? output->streams[stream].from : -1;
}

void rsi_streams_read(rsi_rank_output *output)
{
    char bytes[CHUNK]; /* all that a pipe holds */
    for (rsi_stream *stream = output->streams; stream < output->streams + 2; stream++) {
        ssize_t count = stream->is_open ? read(stream->from, bytes, sizeof bytes) : -1;
        stream->is_open &= count != 0;
        if (count <= 0)
            continue;
        if (stream->log >= 0)
            write_all(stream->log, bytes, (size_t)count);
        if (stream->to >= 0 && output->merge)
            show(output, stream, bytes, (size_t)count);
        else
            hide(output, bytes, (size_t)count);
    }
}

void rsi_streams_finish(rsi_rank_output *output)
{
    rsi_streams_read(output);
    for (rsi_stream *stream = output->streams; stream < output->streams + 2; stream++)
        if (stream->length)
            end_line(output, stream, "\n", 1);
}

const char *rsi_hidden_output(const rsi_rank_output *output)
{
    const char *text = output->hidden ? output->hidden : "";
    const char *first_break = output->hidden_is_cut ? strchr(text, '\n') : NULL;
    return first_break ? first_break + 1 : text;
}

void rsi_streams_free(rsi_rank_output *output)
{
    free(output->streams[0].line);
    free(output->streams[1].line);
    free(output->hidden);
}
