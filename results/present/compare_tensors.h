/* How far apart two stored runs are in each tensor and scalar, by their projections. */
#ifndef RSI_COMPARE_TENSORS_H
#define RSI_COMPARE_TENSORS_H

#include "table.h"

typedef struct {
    rsi_db *db;
    const json_t *facts[2]; /* of the two runs, from rsi_run_json */
    double tolerance;

    /* Found, over all names */
    json_t *worst; /* an array, which the caller makes */
    int64_t tensors, scalars, failed, noise, unmeasured, left_out;
    bool lacks_projections[2];
    int64_t first_steps[2]; /* of a run that was restored from a checkpoint; otherwise 0 */
} rsi_tensor_gate;

void rsi_gate_begin(rsi_tensor_gate *gate);

/* A name in a pair of variants. */
typedef struct {
    const char *name, *variant;
    int64_t series[2]; /* 0 if that run has none */
    bool same_hash, same_shape, scalar;
} rsi_matched_name;

/* Measures it at every step, and counts it by its worst. */
void rsi_gate_name(rsi_tensor_gate *gate, const rsi_matched_name *name);

/* The member "distances" that docs/results.md describes. */
json_t *rsi_gate_json(const rsi_tensor_gate *gate);

#endif
