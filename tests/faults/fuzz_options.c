/* An input is a scenario's name and its arguments, one a line. They are either refused with a
 * reason, or give options that survive being printed as a command and being stored as JSON, and
 * that the scenario can judge. Nothing runs, and no file is opened. */
#include <string.h>

#include "arguments.h"
#include "builtins.h"
#include "fuzz_target.h"
#include "scenario_run.h"
#include "storing.h"

enum { MOST_WORDS = 256 };

/* Cuts `text` at each of the separators. */
static int split(char *text, const char *separators, char **words)
{
    int count = 0;
    while (text && count < MOST_WORDS)
        words[count++] = strsep(&text, separators);
    words[count] = NULL;
    return count;
}

static void require_same_values(const rsi_options *a, const rsi_options *b)
{
    for (int i = 0; i < a->count; i++)
        REQUIRE(a->at[i].scope == RSI_OF_COMMAND ||
                strcmp(rsi_option_text(&a->at[i]).text, rsi_option_text(&b->at[i]).text) == 0);
}

/* Without files, no word needs quoting. */
static void require_the_command_to_repeat(const rs_scenario *s)
{
    char *command, *words[MOST_WORDS + 1];
    size_t size;
    FILE *out = open_memstream(&command, &size);
    REQUIRE(out);
    rsi_print_arguments(out, &s->options, &s->defaults);
    REQUIRE(fclose(out) == 0);

    rsi_options again = s->defaults;
    rsi_arguments arguments = {0};
    REQUIRE(rsi_parse_arguments(&again, split(command, " ", words), words, &arguments,
                                &(rsi_problem){0}));
    REQUIRE(arguments.word_count == 0);
    require_same_values(&s->options, &again);
    free(command);
}

static void require_json_to_repeat(const rs_scenario *s)
{
    char *text = rsi_options_json(&s->options);
    json_t *stored = json_loads(text, 0, NULL);
    rsi_options again = s->defaults;
    REQUIRE(stored && rsi_options_from_json(&again, stored, &(rsi_problem){0}));
    require_same_values(&s->options, &again);
    json_decref(stored);
    free(text);
}

static bool reads_a_file(const rsi_options *options)
{
    for (const rsi_option *option = options->at; option < options->at + options->count; option++)
        if (option->type == RSI_FILE && option->scope != RSI_OF_COMMAND && !option->unset)
            return true;
    return false;
}

static void parse(const rs_scenario_entry *entry, int count, char **words)
{
    rsi_problem problem = {0};
    rs_scenario *s = rsi_declare(entry, &problem);
    REQUIRE(s);
    rsi_add_storing_options(&s->options, &problem);
    rsi_option output = {"output", .type = RSI_FILE, .scope = RSI_OF_COMMAND, .letter = 'o'};
    REQUIRE(rsi_option_add(&s->options, output, &problem));

    if (rsi_parse_arguments(&s->options, count, words, &(rsi_arguments){0}, &problem) &&
        !reads_a_file(&s->options)) {
        require_the_command_to_repeat(s);
        require_json_to_repeat(s);
        if (s->prepare)
            rsi_check_options(s, (rsi_monitor){0}, &problem);
    }
    REQUIRE(!problem.status || (problem.status == RS_ERR_INVALID && *problem.text));
    free(s);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size -= size > 0 && data[size - 1] == '\n';
    char *text = strndup((const char *)data, size), *words[MOST_WORDS + 1];
    REQUIRE(text);
    int count = split(text, "\n", words);
    for (int i = 0; i < builtin_count; i++) {
        if (rsi_same_name(words[0], strlen(words[0]), builtins[i]->name)) {
            parse(builtins[i], count, words);
            break;
        }
    }
    free(text);
    return 0;
}
