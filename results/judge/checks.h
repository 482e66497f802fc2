/* The account of what was compared, and what was not and why: for each name, over all steps. */
#ifndef RSI_CHECKS_H
#define RSI_CHECKS_H

#include "histories.h"
#include "record.h"

/* From the least that can be said of a tensor to the most. */
typedef enum {
    RSI_UNCOUNTED, /* it is no check at all, and leaves no trace */
    RSI_NO_REFERENCE,
    RSI_NO_RULE,
    RSI_ONE_SIDED,      /* only one of the variants has it */
    RSI_UNPLACED,       /* an automatic record whose parts do not make the reference's shape */
    RSI_OTHER_GRADIENT, /* an update whose gradient is not meant to be the reference's */
    RSI_OTHER_DTYPE,    /* an update of weights that the two keep in different types */
    RSI_UNDECIDED,      /* the runs have parted, or the reference has overflowed */
    RSI_NOT_HELD,       /* an update too small for the weights' dtype */
    RSI_BELOW_BOUND,    /* the bound is as large as the tensor itself */
    RSI_COMPARED,
    RSI_COVERAGES,
} rsi_coverage;

/* Of one tensor at one step. Begin with zeros. */
typedef struct {
    rsi_coverage coverage;
    bool bounded, failed;
    double share; /* of its bound, the largest of any pair's */
    double error; /* of that pair, in norm and relative to the reference */
} rsi_check;

/* Each keeps the most that any pair has said. A share above 1 fails. */
void rsi_check_cover(rsi_check *check, rsi_coverage coverage);
void rsi_check_bound(rsi_check *check, bool says_something, double share, double error);

typedef struct {
    int64_t times, first_step, last_step;
} rsi_step_count;

/* The history of one name. */
typedef struct {
    rsi_record_kind kind;
    rsi_step_count by_coverage[RSI_COVERAGES];
    rsi_check worst; /* the first that failed, or else the one with the largest share */
    int64_t worst_step;
    rsi_check pending; /* of the present step, in which a gradient may be judged twice */
} rsi_name_checks;

/* Begin with zeros. */
typedef struct {
    rsi_histories names;
} rsi_checks;

/* False when out of memory. */
bool rsi_checks_add(rsi_checks *checks, const char *name, rsi_record_kind kind, rsi_check check);
void rsi_checks_end_step(rsi_checks *checks, int64_t step);

/* For a judgement of all steps together. */
void rsi_checks_fail(rsi_checks *checks, const char *name, int64_t step, double share);

void rsi_checks_clear(rsi_checks *checks);

typedef struct {
    int64_t compared, skipped;
} rsi_tally;

rsi_tally rsi_checks_tally(const rsi_checks *checks, rsi_record_kind kind);

/* As they are stored; NULL for RSI_COMPARED. */
const char *rsi_coverage_name(rsi_coverage coverage);
const char *rsi_kind_name(rsi_record_kind kind);

#endif
