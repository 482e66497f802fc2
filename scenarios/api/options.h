/* Typed options: their values, how users may spell them, and their forms as text and JSON. */
#ifndef RSI_OPTIONS_H
#define RSI_OPTIONS_H

#include <jansson.h>
#include <stdio.h>

#include "files.h"
#include "problem.h"
#include "region.h"

enum { RSI_MAX_OPTIONS = 80, RSI_MAX_OPTION_NAME = 40 };

typedef enum {
    RSI_INT,
    RSI_REAL,
    RSI_SWITCH,
    RSI_CHOICE,
    RSI_SHAPE,
    RSI_TEXT,
    RSI_FILE
} rsi_option_type;

typedef enum {
    RSI_OF_SCENARIO,
    RSI_OF_EVERY_RUN, /* like the scenario's, stored with the run */
    RSI_OF_COMMAND,   /* says only what to do with a run */
} rsi_option_scope;

typedef struct {
    const char *name, *help;
    rsi_option_type type;
    rsi_option_scope scope;
    const char *choices; /* "a|b/other spelling of b|c" */
    double least, most;
    const char *fuzz;                                        /* ends at a space */
    char letter;                                             /* of the short form, if any */
    bool (*accepts)(const char *text, rsi_problem *problem); /* a further rule for a text, if any */
    bool in_gib;          /* a real that may be written with a unit, as 512M */
    bool holds_arguments; /* a text for another program, which may well begin with -- */

    bool unset, given;
    int64_t integer; /* also a switch's state and a choice's position */
    double real;
    int ndim;
    int64_t dims[RSI_MAX_DIMS];
    const char *text;
    const rsi_input *piped; /* what a file gave, if it is a pipe */
} rsi_option;

typedef struct {
    int count;
    rsi_option at[RSI_MAX_OPTIONS];
} rsi_options;

/* Limits that are both 0 mean "at least 0". NULL after a problem. */
rsi_option *rsi_option_add(rsi_options *options, rsi_option option, rsi_problem *problem);

/* NULL if there is none. */
rsi_option *rsi_option_find(const rsi_options *options, const char *name);

/* For a command's own options: 0 or NULL where it has none of that name. The text of an unset one
 * is NULL. */
int64_t rsi_integer_of(const rsi_options *options, const char *name);
const char *rsi_text_of(const rsi_options *options, const char *name);

/* Text and file options keep the pointer. */
bool rsi_option_set(rsi_option *option, const char *text, rsi_problem *problem);

/* Refuses a list of numbers in which a comma seems to be part of one, as in 0,001 or 1,000. */
bool rsi_check_commas(const rsi_option *option, const char *list, rsi_problem *problem);

/* A switch, or a choice that begins "off|", for which "on" means its second alternative. Either
 * may go without a value, and has a --no- form. */
bool rsi_works_as_switch(const rsi_option *option);

/* Reads a word for on or off. */
bool rsi_read_switch(const char *text, size_t length, bool *on);

/* The value as rsi_option_set reads it; for text and files, its beginning. */
rsi_phrase rsi_option_text(const rsi_option *option);

/* The name of a choice, by position; "" past the last. */
rsi_phrase rsi_choice_name(const char *choices, int position);

/* Calls `apply` for each of "name=value name=value"; `value` points into `settings`. */
typedef bool rsi_setting_fn(rsi_option *option, const char *value, int length,
                            rsi_problem *problem);
bool rsi_each_setting(rsi_options *options, const char *settings, rsi_setting_fn *apply,
                      rsi_problem *problem);
bool rsi_apply_settings(rsi_options *options, const char *settings, rsi_problem *problem);

/* Whether two names are the same but for letter case, hyphens and underscores. */
bool rsi_same_name(const char *a, size_t a_length, const char *b);

/* ---- forms.c; each leaves out the options of the command ---- */

json_t *rsi_option_json(const rsi_option *option);

/* For free(); NULL when out of memory. Files get absolute paths. */
char *rsi_options_json(const rsi_options *options);

/* `object` must outlive the options. */
bool rsi_options_from_json(rsi_options *options, json_t *object, rsi_problem *problem);

/* " --name value" for each option that differs from `defaults`, quoted for a shell. */
void rsi_print_arguments(FILE *out, const rsi_options *options, const rsi_options *defaults);
void rsi_print_quoted(FILE *out, const char *word);

#endif
