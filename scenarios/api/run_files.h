/* The files that a scenario's run reads and writes. */
#ifndef RSI_RUN_FILES_H
#define RSI_RUN_FILES_H

#include "checkpoint_file.h"
#include "loading.h"

/* The files that the options name. All ranks share them, and only read. */
typedef struct {
    rsi_input files[RSI_MAX_OPTIONS]; /* by option, but for --load */
    rsi_loaded_files loaded;
} rsi_scenario_inputs;

/* Also sets the options that a loaded config gives, and reads what --restore names into
 * `checkpoints`. Begin with zeros; rsi_close_inputs must follow, whatever comes of it. */
bool rsi_open_inputs(rsi_scenario_inputs *inputs, rs_scenario *s, rsi_checkpoints *checkpoints,
                     rsi_problem *problem);
void rsi_close_inputs(rsi_scenario_inputs *inputs);

/* Of all files that the run reads; "" if there are none. */
rsi_phrase rsi_hash_inputs(const rsi_scenario_inputs *inputs);

/* NULL if all its tensors have been asked for. */
const char *rsi_unused_name(const rsi_safetensors *file);

/* Whether two paths, which need not exist, lead to one file. */
bool rsi_are_one_place(const char *a, const char *b);

/* Refuses an output, unless NULL, that is one of the files in a folder or an index of --load. But
 * one that `trains_on` may replace a model in a single file. */
bool rsi_spares_loaded(const rsi_loaded_files *loaded, const char *output, bool trains_on,
                       rsi_problem *problem);

#endif
