/* Building and reading JSON that comes from a database. */
#ifndef RSI_JSON_ROWS_H
#define RSI_JSON_ROWS_H

#include <jansson.h>
#include <stdio.h>

#include "database.h"
#include "json_text.h"

/* A number, or one of the strings "NaN", "Infinity" and "-Infinity". */
json_t *rsi_json_number(double value);

/* An object for each row, or with `as_lists` an array. Finalizes `rows`. A column named "options"
 * holds JSON already. NULL after a problem. */
json_t *rsi_json_rows(rsi_db *db, sqlite3_stmt *rows, bool as_lists);

/* The first row as an object. */
json_t *rsi_json_row(rsi_db *db, sqlite3_stmt *rows);

/* A member of an object; "" or 0 if there is none of that type. */
const char *rsi_text_in(const json_t *object, const char *key);
int64_t rsi_integer_in(const json_t *object, const char *key);

/* Set a member or append an element, taking the value over. A failure is the database's problem. */
void rsi_json_put(rsi_db *db, json_t *object, const char *key, json_t *value);
void rsi_json_add(rsi_db *db, json_t *array, json_t *value);

/* Prints `value` on one line and releases it. */
void rsi_print_json(rsi_db *db, FILE *out, json_t *value);

#endif
