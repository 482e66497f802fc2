#include "checkpoint_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "json_rows.h"
#include "save.h"

/* A new version needs a way to read each earlier one, and a sample in tests/scenarios/api. */
enum { VERSION = 1 };

/* The run passes over the restored steps one by one, which must not take for ever. */
static const int64_t MOST_STEPS = 100000000;

/* The next of the model's options from `*at` on, or NULL. */
static const rsi_option *next_model_option(const rs_scenario *s, const char **at)
{
    *at += strspn(*at, " ,");
    int length = (int)strcspn(*at, " ,");
    *at += length;
    return length ? rsi_option_find(&s->options, rsi_format("%.*s", length, *at - length).text)
                  : NULL;
}

static rsi_phrase key_of(const rsi_option *option)
{
    return rsi_format("option.%s", option->name);
}

/* ---- Reading ---- */

/* -1 unless it is a whole number. */
static int64_t number_in(const json_t *metadata, const char *key)
{
    const char *text = rsi_text_in(metadata, key);
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 18 && !text[digits] ? strtoll(text, NULL, 10) : -1;
}

static bool check_model(const json_t *metadata, const rs_scenario *s, const char *path,
                        rsi_problem *problem)
{
    if (strcmp(rsi_text_in(metadata, "scenario"), s->name) != 0)
        return rsi_reject(problem, "%s is of another model: the scenario %.64s made it, not %s",
                          path, rsi_text_in(metadata, "scenario"), s->name);
    const rsi_option *option;
    for (const char *at = s->model_options; (option = next_model_option(s, &at));) {
        const char *stored = rsi_text_in(metadata, key_of(option).text);
        if (*stored && strcmp(stored, rsi_option_text(option).text) != 0)
            return rsi_reject(problem, "%s is of another model: it has --%s %.64s, and this run %s",
                              path, option->name, stored, rsi_option_text(option).text);
    }
    return true;
}

static bool check_metadata(const json_t *metadata, const rs_scenario *s, const char *path,
                           rsi_problem *problem)
{
    const char *version = rsi_text_in(metadata, "checkpoint_version");
    int64_t step = number_in(metadata, "step"), steps = s->options.at[RSI_STEPS_OPTION].integer;
    if (!*version)
        return rsi_reject(
            problem,
            "%s is not a checkpoint, since it has no format version; --load takes weights alone",
            path);
    if (number_in(metadata, "checkpoint_version") != VERSION)
        return rsi_reject(
            problem,
            "%s is a checkpoint of format version %.20s, and this ranksim reads version %d", path,
            version, VERSION);
    if (step < 1 || step > MOST_STEPS)
        return rsi_reject(problem, "%s: its step is \"%.20s\", not a number from 1 to %" PRId64,
                          path, rsi_text_in(metadata, "step"), MOST_STEPS);
    return check_model(metadata, s, path, problem) &&
           (steps > step ||
            rsi_reject(problem,
                       "%s has reached step %" PRId64
                       ", so --steps, the step to end with, must be above that, not %" PRId64,
                       path, step, steps));
}

bool rsi_open_checkpoint(rsi_checkpoints *checkpoints, const rs_scenario *s, const char *path,
                         const rsi_input *input, rsi_problem *problem)
{
    checkpoints->restored = rsi_safetensors_parse(path, input->bytes, input->size, problem);
    if (!checkpoints->restored)
        return false;
    json_t *header =
        json_loadb(input->bytes + sizeof(uint64_t), (size_t)input->size - sizeof(uint64_t),
                   JSON_DISABLE_EOF_CHECK, NULL);
    const json_t *metadata = json_object_get(header, "__metadata__");
    if (!header) /* it has been parsed once */
        rsi_out_of_memory(problem);
    else if (check_metadata(metadata, s, path, problem))
        checkpoints->restored_step = number_in(metadata, "step");
    json_decref(header);
    return !problem->status;
}

/* ---- Writing ---- */

/* NULL when out of memory. */
static json_t *metadata_of(const rs_scenario *s, int64_t step)
{
    json_t *metadata = json_pack("{ss ss ss}", "checkpoint_version", rsi_format("%d", VERSION).text,
                                 "scenario", s->name, "step", rsi_format("%" PRId64, step).text);
    const rsi_option *option;
    for (const char *at = s->model_options; metadata && (option = next_model_option(s, &at));) {
        if (json_object_set_new(metadata, key_of(option).text,
                                json_string(rsi_option_text(option).text)) != 0) {
            json_decref(metadata);
            return NULL;
        }
    }
    return metadata;
}

void rsi_write_checkpoint(rsi_checkpoints *checkpoints, const rs_scenario *s,
                          const rsi_run_plan *plan, rsi_problem *problem)
{
    int64_t step = s->options.at[RSI_STEPS_OPTION].integer;
    rsi_step_records state = {0};
    json_t *metadata = metadata_of(s, step);
    if (!metadata || !rsi_take_step(&state, checkpoints->logs.all, checkpoints->logs.count, step))
        rsi_out_of_memory(problem);
    else if (state.count == 0)
        rsi_reject(problem,
                   "cannot write %s: %s persists no state, or left its loop before the last step",
                   checkpoints->path, plan->variants[plan->subject].name);
    else
        rsi_save_checkpoint(checkpoints->path, plan, &state, metadata, problem);
    rsi_step_records_clear(&state);
    json_decref(metadata);
}
