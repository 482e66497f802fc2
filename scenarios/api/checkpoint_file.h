/* A checkpoint as a file: safetensors, with these texts in its metadata.
 *
 *     checkpoint_version    "1"
 *     scenario, step        that made it, and the last that it ran
 *     option.<name>         each of the scenario's model options
 *
 * persist.c names the tensors. */
#ifndef RSI_CHECKPOINT_FILE_H
#define RSI_CHECKPOINT_FILE_H

#include "declare.h"
#include "safetensors.h"
#include "side_logs.h"

/* A run's two checkpoints. Begin with zeros. */
typedef struct {
    rsi_safetensors *restored; /* NULL without --restore */
    int64_t restored_step;
    const char *path;   /* NULL without --checkpoint */
    rsi_side_logs logs; /* the subject's state after its last step */
} rsi_checkpoints;

/* Refuses a file that is no checkpoint of this scenario's model, or leaves no step to run. */
bool rsi_open_checkpoint(rsi_checkpoints *checkpoints, const rs_scenario *s, const char *path,
                         const rsi_input *input, rsi_problem *problem);

/* Replaces the file only if all goes well. */
void rsi_write_checkpoint(rsi_checkpoints *checkpoints, const rs_scenario *s,
                          const rsi_run_plan *plan, rsi_problem *problem);

#endif
