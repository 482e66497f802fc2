/* A rank's chunks of a model, as the pipeline and the grid optimizer take them. */
#ifndef RSI_CHUNKS_H
#define RSI_CHUNKS_H

#include <ranksim/module.h>

/* The rank that the chunks and the group belong to, or NULL after an error that names `op`. */
rs_rank *rsi_owner_of_chunks(const char *op, rs_module *const *chunks, int count,
                             const rs_group *group);

#endif
