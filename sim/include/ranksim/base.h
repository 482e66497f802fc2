/* What every ranksim header needs: the export marker, statuses and the version. */
#ifndef RANKSIM_BASE_H
#define RANKSIM_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define RS_API extern "C" __attribute__((visibility("default")))
#else
#define RS_API __attribute__((visibility("default")))
#endif

typedef enum rs_status {
    RS_OK = 0,
    RS_ERR_INVALID = 1,     /* a bad argument or bad input */
    RS_ERR_SYSTEM = 2,      /* the machine failed us: memory, threads, I/O */
    RS_ERR_HANG = 3,        /* every remaining rank waits for another */
    RS_ERR_MISMATCH = 4,    /* the members of one call disagree about it */
    RS_ERR_RACE = 5,        /* a buffer was used between an async call and its wait */
    RS_ERR_UNWAITED = 6,    /* a rank returned with async work outstanding */
    RS_ERR_CHECK = 7,       /* an assertion in rank code failed */
    RS_ERR_INTERRUPTED = 8, /* the world was stopped from outside */
    RS_ERR_PEER = 9,        /* another rank failed first */
} rs_status;

/* The library's version, as "major.minor.patch". */
RS_API const char *rs_version(void);

#endif
