/* Runs for the tests of the results, and a way to look into JSON. */
#ifndef TEST_FIXTURES_H
#define TEST_FIXTURES_H

#include "support.h"
#include "writer.h"

/* A real run that takes a few milliseconds. */
#define TINY "conv3d --shape 1x1x8x4x4 --channels 2 --steps 4"

/* A run whose values the test chooses, written to ranksim.db by the real writer. It has one
 * variant, with a loss, a tensor x and an error of x at every step. */
typedef struct {
    const char *variant, *mode; /* "parallel" and "run" unless given */
    int64_t steps;
    int ranks;
    int64_t odd_step; /* the one at which the loss is odd_loss, and the error 0.5 and not 1e-7 */
    double odd_loss;
    int64_t x_changes_at;
    bool without_loss;
    int more_tensors; /* with an error at the first 200 steps */
    const rsi_stored_event *events;
    int event_count;
} invented;

void invent(invented run);

/* A scalar, or a tensor with an error, of the plan's first variant at one step. */
typedef struct {
    const char *name;
    int64_t step;
    bool scalar, error_only;
    double value, rel_l2;
    uint64_t hash;
} invented_row;

void write_invented_row(rsi_writer *writer, const rsi_run_plan *plan, invented_row row);

/* The loss of an invented run, at its other steps. */
double usual_loss(int64_t step);

/* Asserts that `text` is strict JSON, and gives the member at a path such as $.a[0].b as text. */
const char *member(const char *text, const char *path);

/* The JSON within a report. */
const char *report_data(const char *path);

#endif
