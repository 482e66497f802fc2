#include "loading.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "arithmetic.h"
#include "json_text.h"

static const char WEIGHTS[] = "model.safetensors", INDEX[] = "model.safetensors.index.json";

/* For free(): the first `length` bytes of `folder`, and `name` within it. NULL after a problem. */
static char *path_in(const char *folder, size_t length, const char *name, rsi_problem *problem)
{
    char *path;
    const char *slash = length && folder[length - 1] != '/' ? "/" : "";
    if (asprintf(&path, "%.*s%s%s", (int)length, folder, slash, name) >= 0)
        return path;
    rsi_out_of_memory(problem);
    return NULL;
}

static char *path_beside(const char *path, const char *name, rsi_problem *problem)
{
    return path_in(path, (size_t)(rsi_file_name(path) - path), name, problem);
}

/* For free(): the path itself, or a folder's weights or index. NULL after a problem. */
static char *first_path(const char *path, rsi_problem *problem)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode))
        return path_in("", 0, path, problem);
    for (int i = 0; i < 2 && !problem->status; i++) {
        char *found = path_in(path, strlen(path), i ? INDEX : WEIGHTS, problem);
        if (found && access(found, F_OK) == 0)
            return found;
        free(found);
    }
    rsi_reject(problem, "cannot read %s: it is not a regular file, nor a folder with %s or %s",
               path, WEIGHTS, INDEX);
    return NULL;
}

static void close_file(rsi_loaded_file *file)
{
    rsi_safetensors_free(file->tensors);
    rsi_input_close(&file->input);
    free(file->path);
}

static bool parse_tensors(rsi_loaded_file *file, rsi_problem *problem)
{
    file->tensors = rsi_safetensors_parse(file->path, file->input.bytes, file->input.size, problem);
    return file->tensors != NULL;
}

static json_t *parse_json(const rsi_loaded_file *file, rsi_problem *problem)
{
    size_t size = (size_t)file->input.size;
    size_t mark = size >= 3 && memcmp(file->input.bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_error_t error;
    errno = 0;
    json_t *value = json_loadb(file->input.bytes + mark, size - mark, 0, &error);
    if (!value && errno == ENOMEM)
        rsi_out_of_memory(problem);
    else if (!value)
        rsi_reject(problem, "%s is not valid JSON: line %d: %s", file->path, error.line,
                   error.text);
    return value;
}

/* ---- An index ---- */

/* A safetensors file begins with a length, which has bytes of zero. */
static bool is_index(const rsi_input *input)
{
    static const char key[] = "\"weight_map\"";
    return input->size > 8 && !memchr(input->bytes, 0, 8) &&
           memmem(input->bytes, (size_t)rsi_min(input->size, 1 << 16), key, strlen(key));
}

/* Opens it unless it is open. NULL after a problem. */
static const rsi_loaded_file *shard_named(rsi_loaded_files *loaded, const char *index,
                                          const char *name, rsi_problem *problem)
{
    for (int i = 0; i < loaded->count; i++)
        if (strcmp(rsi_file_name(loaded->files[i].path), name) == 0)
            return &loaded->files[i];
    char *path = path_beside(index, name, problem);
    if (!path)
        return NULL;
    rsi_loaded_file *file = &loaded->files[loaded->count++];
    file->path = path;
    return rsi_input_open(&file->input, file->path, problem) && parse_tensors(file, problem) ? file
                                                                                             : NULL;
}

static bool has_tensor(const rsi_safetensors *file, const char *name)
{
    const rsi_stored *tensor;
    for (int64_t i = 0; (tensor = rsi_safetensors_at(file, i)); i++)
        if (strcmp(tensor->name, name) == 0)
            return true;
    return false;
}

/* A tensor that the index leaves out is welcome, but not a second one of a name that it lists. */
static void refuse_copies(const rsi_loaded_files *loaded, const json_t *map, rsi_problem *problem)
{
    const rsi_stored *tensor;
    for (const rsi_loaded_file *file = loaded->files; file < loaded->files + loaded->count;
         file++) {
        for (int64_t i = 0; (tensor = rsi_safetensors_at(file->tensors, i)); i++) {
            const char *home = json_string_value(json_object_get(map, tensor->name));
            if (home && strcmp(home, rsi_file_name(file->path)) != 0)
                rsi_reject(problem, "%s has %s, but so has %s", file->path, tensor->name, home);
        }
    }
}

static void open_shards(rsi_loaded_files *loaded, const rsi_loaded_file *index,
                        rsi_problem *problem)
{
    json_t *root = parse_json(index, problem), *map = json_object_get(root, "weight_map"), *value;
    loaded->count = 0;
    loaded->files = calloc(json_object_size(map) + 1, sizeof *loaded->files);
    if (!loaded->files)
        rsi_out_of_memory(problem);
    if (json_object_size(map) == 0)
        rsi_reject(problem, "%s: its weight_map lists no tensors", index->path);
    const char *tensor;
    json_object_foreach (map, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || !*name || strchr(name, '/'))
            rsi_reject(problem, "%s: the entry of %s is not the name of a file beside the index",
                       index->path, tensor);
        if (problem->status || !name || !loaded->files)
            break;
        const rsi_loaded_file *shard = shard_named(loaded, index->path, name, problem);
        if (shard && !has_tensor(shard->tensors, tensor))
            rsi_reject(problem, "%s lists %s in %s, which has no such tensor", index->path, tensor,
                       name);
    }
    if (!problem->status)
        refuse_copies(loaded, map, problem);
    json_decref(root);
}

/* ---- All of it ---- */

static void open_config(rsi_loaded_file *config, const char *beside, rsi_problem *problem)
{
    char *path = path_beside(beside, "config.json", problem);
    if (path && access(path, F_OK) == 0 && rsi_input_open(&config->input, path, problem))
        config->path = path;
    else
        free(path);
}

bool rsi_open_loaded(rsi_loaded_files *loaded, const rsi_option *option, rsi_problem *problem)
{
    loaded->path = option->text;
    rsi_loaded_file first = {first_path(option->text, problem)};
    if (first.path && option->piped)
        first.input = *option->piped;
    else if (!first.path || !rsi_input_open(&first.input, first.path, problem)) {
        close_file(&first);
        return false;
    }
    bool indexed = !option->piped && is_index(&first.input);
    if (indexed || strcmp(rsi_file_name(first.path), WEIGHTS) == 0)
        open_config(&loaded->config, first.path, problem);
    if (indexed) {
        loaded->index = first;
        open_shards(loaded, &first, problem);
        return !problem->status;
    }
    loaded->files = malloc(sizeof first);
    if (!loaded->files) {
        close_file(&first);
        return rsi_out_of_memory(problem);
    }
    loaded->files[loaded->count++] = first;
    return parse_tensors(loaded->files, problem) && !problem->status;
}

void rsi_close_loaded(rsi_loaded_files *loaded)
{
    for (int i = 0; i < loaded->count; i++)
        close_file(&loaded->files[i]);
    close_file(&loaded->index);
    close_file(&loaded->config);
    free(loaded->files);
}

const rsi_stored *rsi_claim_loaded(const rsi_loaded_files *loaded, const char *name)
{
    const rsi_stored *found = NULL;
    for (int i = 0; !found && i < loaded->count; i++)
        found = rsi_safetensors_claim(loaded->files[i].tensors, name);
    return found;
}

/* ---- The config ---- */

/* The member "a", or within it "a.b"; NULL if that is absent or null. */
static const json_t *member_at(const json_t *object, const char *key)
{
    size_t length = strcspn(key, ".");
    const json_t *member = json_object_getn(object, key, length);
    if (key[length])
        return member_at(member, key + length + 1);
    return json_is_null(member) ? NULL : member;
}

static rsi_phrase value_text(const json_t *value, rsi_problem *problem)
{
    if (json_is_string(value))
        return rsi_format("%s", json_string_value(value));
    char *dumped = rsi_json_dump(value, JSON_COMPACT | JSON_ENCODE_ANY);
    if (!dumped)
        rsi_out_of_memory(problem);
    rsi_phrase text = rsi_format("%s", dumped ? dumped : "");
    free(dumped);
    return text;
}

static bool is_among(const char *value, const char *choices)
{
    size_t length = strcspn(choices, "|");
    return (strlen(value) == length && strncmp(value, choices, length) == 0) ||
           (choices[length] && is_among(value, choices + length + 1));
}

static void apply_key(const char *path, const char *key, const char *value, const char *meaning,
                      rsi_options *options, rsi_problem *problem)
{
    rsi_option *option =
        strncmp(meaning, "--", 2) == 0 ? rsi_option_find(options, meaning + 2) : NULL;
    if (!option) {
        if (!is_among(value, meaning))
            rsi_reject(problem, "%s has %s %s, but the scenario can only do %s", path, key, value,
                       meaning);
        return;
    }
    rsi_option configured = *option;
    rsi_problem fault = {0};
    if (option->type == RSI_TEXT || option->type == RSI_FILE ||
        !rsi_option_set(&configured, value, &fault))
        rsi_reject(problem, "%s has %s %s, which %s cannot be", path, key, value, meaning);
    else if (option->given &&
             strcmp(rsi_option_text(option).text, rsi_option_text(&configured).text) != 0)
        rsi_reject(problem, "%s has %s %s, but %s is %s; leave the option out", path, key, value,
                   meaning, rsi_option_text(option).text);
    else
        *option = configured;
}

bool rsi_apply_config(const rsi_loaded_files *loaded, const char *keys, rsi_options *options,
                      rsi_problem *problem)
{
    json_t *config = keys && loaded->config.path ? parse_json(&loaded->config, problem) : NULL;
    for (const char *at = config ? keys + strspn(keys, " ") : ""; *at && !problem->status;
         at += strspn(at, " ")) {
        int length = (int)strcspn(at, " ");
        rsi_phrase key = rsi_format("%.*s", length, at);
        at += length;
        char *meaning = key.text + strcspn(key.text, "=");
        if (*meaning)
            *meaning++ = '\0';
        const json_t *value = member_at(config, key.text);
        if (value)
            apply_key(loaded->config.path, key.text, value_text(value, problem).text, meaning,
                      options, problem);
    }
    json_decref(config);
    return !problem->status;
}
