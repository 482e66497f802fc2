/* A named tensor: what all variants recorded under one name in one step. */
#ifndef RSI_NAMED_TENSOR_H
#define RSI_NAMED_TENSOR_H

#include "assembly.h"
#include "rank_log.h"

enum { RSI_MAX_VARIANTS = 32 };

typedef struct {
    const char *name;
    rsi_record_kind kind;
    rsi_origin origin; /* the most deliberate of its records' */
    int variant_count;
    rsi_assembly in[RSI_MAX_VARIANTS]; /* with a count of 0 where a variant did not record it */
} rsi_named_tensor;

/* False to stop. */
typedef bool rsi_tensor_visitor(void *arg, rsi_named_tensor *tensor);

/* Visits each name, in the order of execution of the first variant that has it; then the gradients
 * at the updates, and then the updates. It reorders the records. False when out of memory, or if
 * the visitor stopped it. */
bool rsi_visit_named_tensors(rsi_step_records *records, int variant_count,
                             rsi_tensor_visitor *visit, void *arg);

#endif
