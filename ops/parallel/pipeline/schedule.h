/* The order in which a pipeline stage takes its forwards and backwards. */
#ifndef RSI_SCHEDULE_H
#define RSI_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int stages, chunks;
    int64_t micro_batches;
} rsi_pipeline_shape;

typedef struct {
    bool backward;
    int chunk;
    int64_t micro_batch;
} rsi_pass;

/* A stage has 2 * chunks * micro_batches passes. */
rsi_pass rsi_pass_at(rsi_pipeline_shape shape, int stage, int64_t index);

#endif
