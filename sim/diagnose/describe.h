/* The wording of diagnoses: texts of several lines, in which like ranks fold into ranges. */
#ifndef RSI_DESCRIBE_H
#define RSI_DESCRIBE_H

#include <stdio.h>

#include "match.h"
#include "rank_state.h"

/* A text of several lines. rsi_report_end gives it, or stops the world for want of memory. */
typedef struct {
    FILE *out;
    char *text;
    size_t length;
} rsi_report;

bool rsi_report_begin(rsi_report *report);
char *rsi_report_end(rsi_report *report, rs_world *world);

/* A line for each kind of call in the match, with the ranks that made it. */
void rsi_list_calls(FILE *out, const rsi_match *match);

/* A line about a rank. Ranks whose lines read alike fold into one; `detailed` allows what could
 * keep many apart, such as a peer's number. False leaves the rank out. */
typedef struct {
    char text[RSI_ERROR_SIZE + 256];
    const rsi_match *incomplete; /* the line goes on to name this match's absent members */
} rsi_line;

typedef bool rsi_describer(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line);
void rsi_fold(FILE *out, const rs_world *world, const char *separator, rsi_describer *describe,
              const void *arg);

#endif
