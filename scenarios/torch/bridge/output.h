/* The ranks' standard output and error. What several print is merged a line at a time, by logical
 * time and then by rank, which is the same under every schedule and never puts an effect before its
 * cause. Of what is hidden, the end is kept in case the rank fails. */
#ifndef RSI_OUTPUT_H
#define RSI_OUTPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct rsi_merge rsi_merge;

/* NULL when out of memory. Every rank that is included holds the others' lines back until it has
 * got past them. */
rsi_merge *rsi_merge_new(int ranks);
void rsi_merge_include(rsi_merge *merge, int rank);

/* Prints what is left. Accepts NULL. */
void rsi_merge_end(rsi_merge *merge);

typedef struct {
    bool is_open;
    int from;    /* a pipe that does not block */
    int to, log; /* -1 for none */
    char prefix[96];
    char *line; /* that is not yet complete */
    size_t length;
} rsi_stream;

enum { RSI_HIDDEN_TAIL = 6000 };

/* Begin with zeros. */
typedef struct {
    rsi_merge *merge; /* NULL if it is not included */
    int rank;
    rsi_stream streams[2];
    char *hidden; /* the end of it, or NULL */
    bool hidden_is_cut;
} rsi_rank_output;

/* The descriptor to poll, or -1. */
int rsi_stream_source(const rsi_rank_output *output, int stream);

void rsi_streams_read(rsi_rank_output *output);

/* The rank's later lines come after this time. */
void rsi_streams_advance(rsi_rank_output *output, int64_t time);

/* Ends the lines that are incomplete. */
void rsi_streams_finish(rsi_rank_output *output);

/* The last whole lines that were hidden; "" if there are none. */
const char *rsi_hidden_output(const rsi_rank_output *output);

void rsi_streams_free(rsi_rank_output *output);

#endif
