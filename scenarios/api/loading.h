/* What --load names: a safetensors file, or a model as Transformers saves it. That is a folder with
 * model.safetensors, or with several files and an index of them, and with config.json. */
#ifndef RSI_LOADING_H
#define RSI_LOADING_H

#include "options.h"
#include "safetensors.h"

typedef struct {
    char *path;
    rsi_input input;
    rsi_safetensors *tensors;
} rsi_loaded_file;

/* Begin with zeros. */
typedef struct {
    const char *path; /* as the user gave it */
    int count;
    rsi_loaded_file *files;
    rsi_loaded_file index, config; /* without tensors; a path is NULL if there is no such file */
} rsi_loaded_files;

/* rsi_close_loaded must follow, whatever comes of it. */
bool rsi_open_loaded(rsi_loaded_files *loaded, const rsi_option *option, rsi_problem *problem);
void rsi_close_loaded(rsi_loaded_files *loaded);

/* As rsi_safetensors_claim, in all the files. */
const rsi_stored *rsi_claim_loaded(const rsi_loaded_files *loaded, const char *name);

/* Sets options from the config, by the `keys` of rs_config_keys. */
bool rsi_apply_config(const rsi_loaded_files *loaded, const char *keys, rsi_options *options,
                      rsi_problem *problem);

#endif
