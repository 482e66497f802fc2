#include "table.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"

enum { MOST_COLUMNS = 80 };

void rsi_print_styled(rsi_screen screen, rsi_style style, const char *text)
{
    if (screen.color)
        fprintf(screen.out, "\033[%dm", style);
    rsi_print_text(screen.out, text, NULL);
    if (screen.color)
        fputs("\033[0m", screen.out);
}

void rsi_print_in_capitals(rsi_screen screen, rsi_style style, const char *word)
{
    rsi_phrase capitals = rsi_format("%s", word);
    for (char *c = capitals.text; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    rsi_print_styled(screen, style, capitals.text);
}

rsi_phrase rsi_counted(int64_t count, const char *noun)
{
    return rsi_format("%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

void rsi_print_text(FILE *out, const char *text, const char *indent)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool wide_control = c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0;
        if (*c == '\n' && indent)
            fprintf(out, "\n%s", indent);
        else
            fputc(*c < ' ' || *c == 0x7F || wide_control ? '?' : *c, out);
        c += wide_control;
    }
}

/* ---- CSV ---- */

static void print_csv_text(FILE *out, const char *text)
{
    bool formula = *text && strchr("=+-@\t\r", *text); /* a spreadsheet would run it */
    if (!formula && !strpbrk(text, ",\"\r\n")) {
        fputs(text, out);
        return;
    }
    fputs(formula ? "\"'" : "\"", out);
    for (const char *c = text; *c; c++)
        fprintf(out, *c == '"' ? "\"%c" : "%c", *c);
    fputc('"', out);
}

rsi_phrase rsi_exact_text(double value)
{
    if (isinf(value))
        return rsi_format("%sInfinity", value < 0 ? "-" : "");
    rsi_phrase text = rsi_format("%.15g", value);
    return strtod(text.text, NULL) == value ? text : rsi_format("%.17g", value);
}

static int64_t print_csv(rsi_db *db, FILE *out, sqlite3_stmt *rows)
{
    int columns = sqlite3_column_count(rows);
    for (int i = 0; i < columns; i++) {
        const char *name = sqlite3_column_name(rows, i);
        if (name)
            print_csv_text(out, name);
        else
            rsi_out_of_memory(db->problem);
        fputc(i + 1 < columns ? ',' : '\n', out);
    }
    int64_t count = 0;
    for (; rsi_db_next(db, rows); count++) {
        for (int i = 0; i < columns; i++) {
            int type = sqlite3_column_type(rows, i);
            if (type == SQLITE_FLOAT)
                fputs(rsi_exact_text(sqlite3_column_double(rows, i)).text, out);
            else if (type == SQLITE_INTEGER)
                fputs(rsi_text_at(rows, i), out);
            else
                print_csv_text(out, rsi_text_at(rows, i));
            fputc(i + 1 < columns ? ',' : '\n', out);
        }
    }
    return count;
}

/* ---- Text ---- */

typedef struct {
    const char *key;
    rsi_phrase heading;
    int width;
    bool numeric, in_bytes, used;
} column;

static int width_of(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xC0) != 0x80;
    return width;
}

static const char *cell_text(const json_t *cell, const column *in, rsi_phrase *buffer)
{
    if (json_is_string(cell))
        return json_string_value(cell);
    if (json_is_boolean(cell))
        return json_is_true(cell) ? "on" : "off";
    if (!json_is_number(cell))
        return "";
    if (in->in_bytes)
        *buffer = rsi_bytes_text(json_number_value(cell));
    else if (json_is_integer(cell))
        *buffer = rsi_format("%lld", json_integer_value(cell));
    else
        *buffer = rsi_format("%.4g", json_real_value(cell));
    return buffer->text;
}

static void print_line(rsi_screen screen, const column *columns, int count, const json_t *row,
                       int indent)
{
    int owed = indent; /* spaces, printed only if something follows */
    for (int i = 0; i < count; i++) {
        if (!columns[i].used)
            continue;
        rsi_phrase buffer;
        const char *text =
            row ? cell_text(json_object_get(row, columns[i].key), &columns[i], &buffer)
                : columns[i].heading.text;
        int padding = columns[i].width - width_of(text);
        owed += columns[i].numeric ? padding : 0;
        if (*text) {
            fprintf(screen.out, "%*s", owed, "");
            rsi_print_styled((rsi_screen){screen.out, screen.color && !row}, RSI_DIM, text);
            owed = 0;
        }
        owed += (columns[i].numeric ? 0 : padding) + 2;
    }
    fputc('\n', screen.out);
}

static column column_named(const char *name)
{
    column named = {name, rsi_format("%s", name)};
    char *ending = strstr(named.heading.text, "_bytes");
    named.in_bytes = ending != NULL;
    if (ending)
        *ending = '\0';
    for (char *c = named.heading.text; (c = strchr(c, '_'));)
        *c = ' ';
    named.width = width_of(named.heading.text);
    return named;
}

void rsi_print_objects(rsi_screen screen, json_t *all, const char *title)
{
    column columns[MOST_COLUMNS];
    int count = 0;
    const char *key;
    json_t *row, *member;
    json_object_foreach (json_array_get(all, 0), key, member)
        if (count < MOST_COLUMNS)
            columns[count++] = column_named(key);
    size_t index, total = json_array_size(all);
    json_array_foreach (all, index, row) {
        for (int i = 0; i < count; i++) {
            rsi_phrase buffer;
            const json_t *cell = json_object_get(row, columns[i].key);
            int width = width_of(cell_text(cell, &columns[i], &buffer));
            columns[i].width = (int)rsi_max(columns[i].width, width);
            columns[i].numeric |= json_is_number(cell);
            columns[i].used |= width > 0;
        }
    }
    if (total > 0 && title) {
        fputc('\n', screen.out);
        rsi_print_styled(screen, RSI_BOLD, title);
        fputc('\n', screen.out);
    }
    for (size_t line = 0; total > 0 && line <= total; line++)
        print_line(screen, columns, count, line ? json_array_get(all, line - 1) : NULL,
                   title ? 2 : 0);
}

int64_t rsi_print_table(rsi_db *db, rsi_screen screen, sqlite3_stmt *rows, rsi_table_format format,
                        const char *title)
{
    if (!rows)
        return 0;
    if (format == RSI_AS_CSV)
        return print_csv(db, screen.out, rows);
    json_t *all = rsi_json_rows(db, rows, false);
    int64_t count = (int64_t)json_array_size(all);
    if (format == RSI_AS_JSON)
        rsi_print_json(db, screen.out, json_incref(all));
    else
        rsi_print_objects(screen, all, title);
    json_decref(all);
    return count;
}
