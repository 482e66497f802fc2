/* Reading from the trace which collectives a rank has issued. */
#ifndef TEST_TRACED_CALLS_H
#define TEST_TRACED_CALLS_H

#include "in_ranks.h"

typedef enum { KINDS, WITH_GROUPS, WITH_BYTES } detail;

/* Runs a world, and asserts rank 0's calls in the order in which they ended. Each is its kind, then
 * "~" if it was async, then "@group" or ":bytes" if asked for. A mark is "|". */
void assert_calls(int ranks, rank_body *body, void *arg, detail shown, const char *expected);

/* In a rank: puts a mark among its calls. */
void mark(rs_rank *r);

#endif
