/* --save: the last step's tensors in global shape, and each scalar as a vector over the steps. */
#ifndef RSI_SAVE_H
#define RSI_SAVE_H

#include <jansson.h>

#include "database.h"
#include "plan.h"

/* Writes the subject's, of a run that has been stored. Problems are the database's. */
void rsi_save_records(const char *path, const rsi_run_plan *plan, rsi_step_records *records,
                      rsi_db *db, int64_t run);

/* Writes the subject's part of a checkpoint's records, unless its ranks disagree on any. It adds
 * the key "format" to `metadata`. */
void rsi_save_checkpoint(const char *path, const rsi_run_plan *plan, rsi_step_records *records,
                         json_t *metadata, rsi_problem *problem);

#endif
