/* Reading options from a command line, and describing them in help. */
#ifndef RSI_ARGUMENTS_H
#define RSI_ARGUMENTS_H

#include "options.h"

typedef struct {
    /* Asked */
    bool stop_at_word; /* leave what follows the first word that is no option */
    const char **raw;  /* if set, receives by option the values that have commas, unread */

    /* Found */
    char **words; /* point into argv, which is reordered */
    int word_count;
    bool help;
} rsi_arguments;

/* argv[0] is skipped. */
bool rsi_parse_arguments(rsi_options *options, int argc, char **argv, rsi_arguments *arguments,
                         rsi_problem *problem);

/* Finds the nearest of several names: offer each, then append rsi_suggestion to the message. */
typedef struct {
    const char *typed;
    char best[64];
    int distance;
} rsi_guess;

void rsi_offer(rsi_guess *guess, const char *name);
rsi_phrase rsi_suggestion(const rsi_guess *guess, const char *prefix, const char *otherwise);

/* help.c */
void rsi_print_option_help(FILE *out, const rsi_options *options, rsi_option_scope scope,
                           const char *title);

#endif
