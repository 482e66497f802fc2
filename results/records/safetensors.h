/* The safetensors format: an 8-byte length, a JSON table of tensors, and their bytes. */
#ifndef RSI_SAFETENSORS_H
#define RSI_SAFETENSORS_H

#include <jansson.h>
#include <stdatomic.h>
#include <stdio.h>

#include "problem.h"
#include "region.h"

typedef struct rsi_safetensors rsi_safetensors;

typedef struct {
    int ndim;
    int64_t dims[RSI_MAX_DIMS];
} rsi_stored_shape;

typedef struct {
    const char *name;
    rs_dtype dtype;
    rsi_stored_shape shape;
    const char *data; /* not necessarily aligned */
    int64_t bytes;
    atomic_bool claimed;
    bool is_unsigned; /* in the file, which has U16, U32 or U64 */
    char *widened;    /* `data`, if it is a copy in a type of twice the width */
} rsi_stored;

/* Checks the whole layout, and gives U16 as I32, and U32 and U64 as I64. `path` is for messages; it
 * and `bytes` must outlive the result. */
rsi_safetensors *rsi_safetensors_parse(const char *path, const char *bytes, int64_t size,
                                       rsi_problem *problem);
void rsi_safetensors_free(rsi_safetensors *file);

const char *rsi_safetensors_path(const rsi_safetensors *file);

/* In order of name; NULL past the last. */
const rsi_stored *rsi_safetensors_at(const rsi_safetensors *file, int64_t index);

/* Finds a tensor and notes that something has a use for its name. Any thread may call it; a NULL
 * file has no tensors. */
const rsi_stored *rsi_safetensors_claim(rsi_safetensors *file, const char *name);

/* Writes the header for these tensors, whose bytes the caller then writes in the same order.
 * `metadata` may be NULL. */
bool rsi_safetensors_write_header(FILE *out, const rsi_stored *tensors, int64_t count,
                                  json_t *metadata, rsi_problem *problem);

#endif
