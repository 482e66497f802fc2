#include "arguments.h"

#include <ctype.h>
#include <getopt.h>
#include <string.h>

#include "arithmetic.h"

/* Edits, with a swap of neighbours as one. */
static int edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 63 };
    int rows = (int)strnlen(a, LONGEST), columns = (int)strnlen(b, LONGEST),
        cost[LONGEST + 1][LONGEST + 1];
    for (int i = 0; i <= rows; i++) {
        for (int j = 0; j <= columns; j++) {
            cost[i][j] = i + j;
            if (i > 0 && j > 0)
                cost[i][j] = (int)rsi_min(rsi_min(cost[i - 1][j], cost[i][j - 1]) + 1,
                                          cost[i - 1][j - 1] +
                                              (tolower((unsigned char)a[i - 1]) != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = (int)rsi_min(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[rows][columns];
}

void rsi_offer(rsi_guess *guess, const char *name)
{
    int distance = edit_distance(guess->typed, name);
    if (strlen(guess->typed) >= 3 && strstr(name, guess->typed))
        distance = (int)rsi_min(distance, 2);
    if (!*guess->best || distance < guess->distance) {
        snprintf(guess->best, sizeof guess->best, "%s", name);
        guess->distance = distance;
    }
}

rsi_phrase rsi_suggestion(const rsi_guess *guess, const char *prefix, const char *otherwise)
{
    bool near = *guess->best && guess->distance <= rsi_max(2, (int64_t)strlen(guess->typed) / 2);
    return near ? rsi_format("; did you mean %s%s?", prefix, guess->best)
                : rsi_format("; %s", otherwise);
}

enum { WORD = 1, FIRST_OPTION = 256, FIRST_NEGATION = FIRST_OPTION + RSI_MAX_OPTIONS };

typedef struct {
    struct option entries[2 * RSI_MAX_OPTIONS + 2];
    char negations[RSI_MAX_OPTIONS][RSI_MAX_OPTION_NAME + sizeof "no-"];
    char letters[16];
} getopt_table;

static void build_table(getopt_table *table, const rsi_options *options, bool stop_at_word)
{
    struct option *entry = table->entries;
    snprintf(table->letters, sizeof table->letters, "%c:h", stop_at_word ? '+' : '-');
    for (int i = 0; i < options->count; i++) {
        const rsi_option *option = &options->at[i];
        bool is_switch = rsi_works_as_switch(option);
        *entry++ = (struct option){option->name, is_switch ? optional_argument : required_argument,
                                   NULL, FIRST_OPTION + i};
        if (is_switch) {
            snprintf(table->negations[i], sizeof table->negations[i], "no-%s", option->name);
            *entry++ =
                (struct option){table->negations[i], optional_argument, NULL, FIRST_NEGATION + i};
        }
        if (option->letter)
            rsi_append(table->letters, sizeof table->letters, "%c:", option->letter);
    }
    *entry++ = (struct option){"help", no_argument, NULL, 'h'};
    *entry = (struct option){0};
}

/* Rewrites --Check_Every as --check-every. False if there was nothing to change. */
static bool respell(char *word)
{
    bool changed = false;
    for (char *c = word + 2; strncmp(word, "--", 2) == 0 && *c && *c != '='; c++) {
        char plain = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
        changed |= plain != *c;
        *c = plain;
    }
    return changed;
}

static bool refuse_unknown(const getopt_table *table, const char *word, rsi_problem *problem)
{
    rsi_phrase name = rsi_format("%.*s", (int)strcspn(word, "="), word);
    rsi_guess guess = {name.text + strspn(name.text, "-")};
    for (const struct option *entry = table->entries; entry->name; entry++)
        rsi_offer(&guess, entry->name);
    return rsi_reject(problem, "unknown option %s%s", name.text,
                      rsi_suggestion(&guess, "--", "--help lists them").text);
}

/* Whether the word after an option that may go without a value is meant as one. */
static bool is_value_for(const rsi_option *option, const char *word)
{
    if (option->type == RSI_CHOICE)
        return *word != '-';
    bool on;
    for (size_t length; length = strcspn(word, ","), rsi_read_switch(word, length, &on);
         word += length + 1)
        if (!word[length])
            return true;
    return false;
}

static bool take_value(rsi_options *options, int code, const char *word, int argc, char **argv,
                       rsi_arguments *arguments, rsi_problem *problem)
{
    int index = (code - FIRST_OPTION) % RSI_MAX_OPTIONS;
    rsi_option *option = &options->at[index];
    const char *value = optarg;
    if (code >= FIRST_NEGATION && value)
        return rsi_reject(problem, "--no-%s takes no value", option->name);
    if (code >= FIRST_NEGATION)
        value = "off";
    else if (!value)
        value = optind < argc && is_value_for(option, argv[optind]) ? argv[optind++] : "on";
    else if (!strchr(word, '=') && strncmp(value, "--", 2) == 0 && !option->holds_arguments)
        return rsi_reject(problem, "--%s needs a value", option->name);

    option->given = true;
    bool listed = arguments->raw && option->scope != RSI_OF_COMMAND && strchr(value, ',');
    if (arguments->raw)
        arguments->raw[index] = listed ? value : NULL;
    return listed || rsi_option_set(option, value, problem);
}

static int code_of_letter(const rsi_options *options, int letter)
{
    for (int i = 0; i < options->count; i++)
        if (options->at[i].letter == letter)
            return FIRST_OPTION + i;
    return letter;
}

bool rsi_parse_arguments(rsi_options *options, int argc, char **argv, rsi_arguments *arguments,
                         rsi_problem *problem)
{
    getopt_table table;
    build_table(&table, options, arguments->stop_at_word);
    arguments->words = argv + 1; /* over arguments that have been read */
    optind = opterr = 0;
    while (!problem->status) {
        int at = (int)rsi_max(optind, 1), found = -1;
        int code = getopt_long(argc, argv, table.letters, table.entries, &found);
        if (code == -1)
            break;
        char *word = argv[at];
        /* getopt takes abbreviations, but one would stop working when a new option shares it. */
        bool abbreviated =
            found >= 0 && strcspn(word + 2, "=") != strlen(table.entries[found].name);
        if (code == '?' && respell(word))
            optind = at;
        else if (code == '?' || abbreviated)
            refuse_unknown(&table, word, problem);
        else if (code == ':')
            rsi_reject(problem, "%s needs a value", word);
        else if (code == WORD)
            arguments->words[arguments->word_count++] = optarg;
        else if (code == 'h')
            arguments->help = true;
        else
            take_value(options, code_of_letter(options, code), word, argc, argv, arguments,
                       problem);
    }
    while (!problem->status && optind < argc)
        arguments->words[arguments->word_count++] = argv[optind++];
    return !problem->status;
}
