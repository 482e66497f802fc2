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

/* A step's names, in the order of execution of the first variant that has each; then the gradients
 * at the updates, and then the updates. */
typedef struct {
    int64_t count;
    int variant_count;
    const rsi_record **records;
    struct rsi_name_group *groups;
    rsi_span *spans;     /* one for each record */
    rsi_window *windows; /* one for each variant, which all the tensors share */
} rsi_names;

/* It reorders the records. False when out of memory. rsi_names_free must follow either way. */
bool rsi_list_names(rsi_names *names, rsi_step_records *records, int variant_count);
void rsi_names_free(rsi_names *names);

/* The tensor is valid as long as the list. */
void rsi_tensor_named(const rsi_names *names, int64_t index, rsi_named_tensor *tensor);

/* False to stop. */
typedef bool rsi_tensor_visitor(void *arg, rsi_named_tensor *tensor);

/* Visits each name in that order. False when out of memory, or if the visitor stopped it. */
bool rsi_visit_named_tensors(rsi_step_records *records, int variant_count,
                             rsi_tensor_visitor *visit, void *arg);

#endif
