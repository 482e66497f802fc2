#include "run_files.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

bool rsi_open_inputs(rsi_scenario_inputs *inputs, rs_scenario *s, rsi_checkpoints *checkpoints,
                     rsi_problem *problem)
{
    rsi_options *options = &s->options;
    for (int i = 0; i < options->count && !problem->status; i++) {
        const rsi_option *option = &options->at[i];
        rsi_input *file = &inputs->files[i];
        if (option->type != RSI_FILE || option->scope == RSI_OF_COMMAND || option->unset)
            continue;
        if (i == RSI_LOAD_OPTION)
            rsi_open_loaded(&inputs->loaded, option, problem);
        else if (option->piped)
            *file = *option->piped;
        else
            rsi_input_open(file, option->text, problem);
    }
    if (problem->status || !rsi_apply_config(&inputs->loaded, s->config_keys, options, problem))
        return false;
    const rsi_option *restore = s->model_options ? rsi_option_find(options, "restore") : NULL;
    if (restore && !restore->unset)
        rsi_open_checkpoint(checkpoints, s, restore->text, &inputs->files[restore - options->at],
                            problem);
    return !problem->status;
}

void rsi_close_inputs(rsi_scenario_inputs *inputs)
{
    rsi_close_loaded(&inputs->loaded);
    for (int i = 0; i < RSI_MAX_OPTIONS; i++)
        rsi_input_close(&inputs->files[i]);
}

rsi_phrase rsi_hash_inputs(const rsi_scenario_inputs *inputs)
{
    uint64_t hash = 0;
    for (int i = 0; i < inputs->loaded.count + RSI_MAX_OPTIONS; i++) {
        int option = i - inputs->loaded.count;
        const rsi_input *file =
            option < 0 ? &inputs->loaded.files[i].input : &inputs->files[option];
        if (file->bytes)
            hash = XXH3_64bits_withSeed(file->bytes, (size_t)file->size, hash);
    }
    return hash ? rsi_format("%016" PRIx64, hash) : rsi_format("%s", "");
}

const char *rsi_unused_name(const rsi_safetensors *file)
{
    const rsi_stored *tensor;
    for (int64_t i = 0; (tensor = rsi_safetensors_at(file, i)); i++)
        if (!tensor->claimed)
            return tensor->name;
    return NULL;
}

bool rsi_are_one_place(const char *a, const char *b)
{
    struct stat left, right;
    if (stat(a, &left) == 0 && stat(b, &right) == 0)
        return S_ISREG(left.st_mode) && rsi_same_file(&left, &right);
    char a_folder[PATH_MAX], b_folder[PATH_MAX];
    snprintf(a_folder, sizeof a_folder, "%.*s.", (int)(rsi_file_name(a) - a), a);
    snprintf(b_folder, sizeof b_folder, "%.*s.", (int)(rsi_file_name(b) - b), b);
    return strcmp(rsi_file_name(a), rsi_file_name(b)) == 0 && stat(a_folder, &left) == 0 &&
           stat(b_folder, &right) == 0 && rsi_same_file(&left, &right);
}

bool rsi_spares_loaded(const rsi_loaded_files *loaded, const char *output, bool trains_on,
                       rsi_problem *problem)
{
    const char *index = loaded->index.path, *config = loaded->config.path;
    if (!output)
        return true;
    bool is_read = (index && rsi_are_one_place(output, index)) ||
                   (config && rsi_are_one_place(output, config));
    for (int i = 0; i < loaded->count && (index || !trains_on); i++)
        is_read |= rsi_are_one_place(output, loaded->files[i].path);
    return !is_read || rsi_reject(problem, "cannot write %s: --load reads it", output);
}
