#include "problem.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool rsi_complain(rsi_problem *problem, rs_status status, const char *format, ...)
{
    if (problem->status)
        return false;
    problem->status = status;
    va_list args;
    va_start(args, format);
    vsnprintf(problem->text, sizeof problem->text, format, args);
    va_end(args);
    return false;
}

bool rsi_file_problem(rsi_problem *problem, const char *verb, const char *path)
{
    int error = errno;
    bool wrong_path = error == ENOENT || error == ENOTDIR || error == EISDIR ||
                      error == ENAMETOOLONG || error == ELOOP;
    return rsi_complain(problem, wrong_path ? RS_ERR_INVALID : RS_ERR_SYSTEM, "cannot %s %s: %s",
                        verb, path, strerror(error));
}
