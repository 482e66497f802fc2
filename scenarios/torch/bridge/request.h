/* What torchrun or exec was asked, as the command hands it to the Python process that replaces it.
 * The options have been read by then, and cross as typed values. */
#ifndef RSI_REQUEST_H
#define RSI_REQUEST_H

#include <jansson.h>
#include <stdio.h>

#include "config.h"

typedef struct {
    bool is_exec, as_json;
    rsi_run_settings settings;
    json_t *options; /* all of them by name, for Python alone */

    /* Any bytes, which JSON could not hold. `tag` is "" for none. */
    const char *program, *script, *database, *tag, *command, *stored_options;
} rsi_script_request;

enum { RSI_REQUEST_WORDS = 7 };

/* Writes its words, each ended by a NUL; the first is JSON. False when out of memory. */
bool rsi_request_write(FILE *out, const rsi_script_request *request);

/* Its strings point into the words. */
bool rsi_request_read(rsi_script_request *request, char *const *words, rsi_problem *problem);

#endif
