/* JSON as text, for everything that writes it. */
#ifndef RSI_JSON_TEXT_H
#define RSI_JSON_TEXT_H

#include <jansson.h>

/* A string, with '?' for bytes that are not UTF-8. */
json_t *rsi_json_text(const char *text);

/* For free(); NULL when out of memory. Unlike json_dumps, which may then drop part of a key. */
char *rsi_json_dump(const json_t *value, size_t flags);

#endif
