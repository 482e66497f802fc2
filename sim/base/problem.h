/* An error outside any rank. The first one sticks. The setters return false, to end a function. */
#ifndef RSI_PROBLEM_H
#define RSI_PROBLEM_H

#include "text.h"

typedef struct {
    rs_status status;
    bool lasting; /* it would spoil whatever is tried next, too */
    char text[1024];
} rsi_problem;

bool rsi_complain(rsi_problem *problem, rs_status status, const char *format, ...) RSI_PRINTF(3, 4);

/* Bad usage or input. */
#define rsi_reject(problem, ...) rsi_complain(problem, RS_ERR_INVALID, __VA_ARGS__)

static inline bool rsi_out_of_memory(rsi_problem *problem)
{
    problem->lasting |= !problem->status;
    rsi_complain(problem, RS_ERR_SYSTEM, "out of memory");
    return false;
}

/* "cannot <verb> <path>: <errno's text>". A wrong path is bad usage; the rest is the machine's. */
bool rsi_file_problem(rsi_problem *problem, const char *verb, const char *path);

#endif
