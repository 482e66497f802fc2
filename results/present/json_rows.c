#include "json_rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *rsi_json_number(double value)
{
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

static json_t *json_cell(sqlite3_stmt *row, int column)
{
    switch (sqlite3_column_type(row, column)) {
    case SQLITE_NULL: return json_null();
    case SQLITE_INTEGER: return json_integer(sqlite3_column_int64(row, column));
    case SQLITE_FLOAT: return rsi_json_number(sqlite3_column_double(row, column));
    default: break;
    }
    const char *name = sqlite3_column_name(row, column), *text = rsi_text_at(row, column);
    bool is_json = name && strcmp(name, "options") == 0 && *text == '{';
    return is_json ? json_loads(text, 0, NULL) : rsi_json_text(text);
}

void rsi_json_put(rsi_db *db, json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) != 0)
        rsi_out_of_memory(db->problem);
}

void rsi_json_add(rsi_db *db, json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) != 0)
        rsi_out_of_memory(db->problem);
}

const char *rsi_text_in(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t rsi_integer_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

json_t *rsi_json_rows(rsi_db *db, sqlite3_stmt *rows, bool as_lists)
{
    json_t *all = json_array();
    bool built = all != NULL;
    while (rsi_db_next(db, rows)) {
        json_t *row = as_lists ? json_array() : json_object();
        for (int i = 0; i < sqlite3_column_count(rows); i++)
            built &= 0 == (as_lists ? json_array_append_new(row, json_cell(rows, i))
                                    : json_object_set_new(row, sqlite3_column_name(rows, i),
                                                          json_cell(rows, i)));
        built &= json_array_append_new(all, row) == 0;
    }
    if (!built)
        rsi_out_of_memory(db->problem);
    if (!db->problem->status)
        return all;
    json_decref(all);
    return NULL;
}

json_t *rsi_json_row(rsi_db *db, sqlite3_stmt *rows)
{
    json_t *all = rsi_json_rows(db, rows, false), *first = json_incref(json_array_get(all, 0));
    json_decref(all);
    return first;
}

void rsi_print_json(rsi_db *db, FILE *out, json_t *value)
{
    char *text = db->problem->status ? NULL : rsi_json_dump(value, 0);
    if (text)
        fprintf(out, "%s\n", text);
    else
        rsi_out_of_memory(db->problem);
    free(text);
    json_decref(value);
}
