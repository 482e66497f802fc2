/* Rows of a query as aligned text, CSV or JSON. Whatever users have typed stays text in each. */
#ifndef RSI_TABLE_H
#define RSI_TABLE_H

#include "json_rows.h"

typedef enum { RSI_AS_TEXT, RSI_AS_CSV, RSI_AS_JSON } rsi_table_format;

/* Where output goes, and whether it may be coloured. */
typedef struct {
    FILE *out;
    bool color;
} rsi_screen;

typedef enum { RSI_BOLD = 1, RSI_DIM = 2, RSI_RED = 31, RSI_GREEN = 32, RSI_YELLOW = 33 } rsi_style;

void rsi_print_styled(rsi_screen screen, rsi_style style, const char *text);
void rsi_print_in_capitals(rsi_screen screen, rsi_style style, const char *word);

/* "1 step", "2 steps" */
rsi_phrase rsi_counted(int64_t count, const char *noun);

/* Control characters, which could drive a terminal, become '?'. With `indent`, line breaks stay and
 * each is followed by it. */
void rsi_print_text(FILE *out, const char *text, const char *indent);

/* Prints and finalizes `rows`. As text, a table without rows prints nothing, and a column whose
 * name ends in "_bytes" is shown in KiB and so on, without that ending. Returns the row count. */
int64_t rsi_print_table(rsi_db *db, rsi_screen screen, sqlite3_stmt *rows, rsi_table_format format,
                        const char *title);

/* The same text for an array of objects, with the first one's keys as columns. */
void rsi_print_objects(rsi_screen screen, json_t *all, const char *title);

/* Enough digits to read back as the same number. */
rsi_phrase rsi_exact_text(double value);

#endif
