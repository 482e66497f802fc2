/* Options as JSON and as a command line. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "json_text.h"
#include "options.h"

json_t *rsi_option_json(const rsi_option *option)
{
    char path[PATH_MAX];
    if (option->unset)
        return json_null();
    switch (option->type) {
    case RSI_INT: return json_integer(option->integer);
    case RSI_REAL: return json_real(option->real);
    case RSI_SWITCH: return json_boolean(option->integer);
    case RSI_TEXT: return rsi_json_text(option->text);
    case RSI_FILE: return rsi_json_text(realpath(option->text, path) ? path : option->text);
    default: return json_string(rsi_option_text(option).text);
    }
}

char *rsi_options_json(const rsi_options *options)
{
    json_t *object = json_object();
    bool built = object != NULL;
    for (const rsi_option *option = options->at; built && option < options->at + options->count;
         option++)
        if (option->scope != RSI_OF_COMMAND)
            built = json_object_set_new(object, option->name, rsi_option_json(option)) == 0;
    char *text = built ? rsi_json_dump(object, JSON_COMPACT) : NULL;
    json_decref(object);
    return text;
}

bool rsi_options_from_json(rsi_options *options, json_t *object, rsi_problem *problem)
{
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        rsi_option *option = rsi_option_find(options, name);
        if (!option || option->scope == RSI_OF_COMMAND)
            return rsi_reject(problem,
                              "the run has the option %s, which the scenario no longer has", name);
        rsi_phrase number = json_is_integer(value) ? rsi_format("%lld", json_integer_value(value))
                            : json_is_real(value)  ? rsi_format("%.17g", json_real_value(value))
                                                   : rsi_format("%d", json_is_true(value));
        bool keeps_text = option->type == RSI_TEXT || option->type == RSI_FILE;
        if (json_is_null(value) || (keeps_text && !json_is_string(value)))
            continue;
        if (!rsi_option_set(option, json_is_string(value) ? json_string_value(value) : number.text,
                            problem))
            return false;
    }
    return true;
}

void rsi_print_quoted(FILE *out, const char *word)
{
    static const char safe[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./,:=";
    if (*word && !word[strspn(word, safe)]) {
        fputs(word, out);
        return;
    }
    fputc('\'', out);
    for (; *word; word++)
        fprintf(out, *word == '\'' ? "'\\'%c" : "%c", *word);
    fputc('\'', out);
}

void rsi_print_arguments(FILE *out, const rsi_options *options, const rsi_options *defaults)
{
    for (const rsi_option *option = options->at; option < options->at + options->count; option++) {
        const rsi_option *usual = rsi_option_find(defaults, option->name);
        rsi_phrase value = rsi_option_text(option);
        if (option->scope == RSI_OF_COMMAND || option->unset ||
            (usual && strcmp(value.text, rsi_option_text(usual).text) == 0))
            continue;
        if (option->type == RSI_SWITCH) {
            fprintf(out, " --%s%s", option->integer ? "" : "no-", option->name);
        } else {
            fprintf(out, " --%s ", option->name);
            rsi_print_quoted(out, option->text ? option->text : value.text);
        }
    }
}
